import java.io.File;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;

/** Does what each line of input says, and then prints the JVM's own figures. */
public class Errands {
    static final List<Object> KEPT = new ArrayList<>();
    static volatile long sum;

    static class Entry {
        final long[] numbers = new long[16];
    }

    static void keep() {
        for (int count = 0; count < 50_000; count++) {
            KEPT.add(new Entry());
        }
        System.gc();
    }

    static void load() {
        new File("/no/such/settings").exists(); // opens here
    }

    static long mix(long value) {
        for (long round = 0; round < 10_000; round++) {
            value = value * 31 + round;
        }
        return value;
    }

    static void spin() {
        for (long began = System.nanoTime(); System.nanoTime() - began < 2e9; ) {
            sum += mix(sum); // spins here
        }
    }

    public static void main(String[] arguments) {
        List<GarbageCollectorMXBean> collectors = ManagementFactory.getGarbageCollectorMXBeans();
        System.out.println("ready");
        for (Scanner lines = new Scanner(System.in); lines.hasNextLine(); ) {
            String order = lines.nextLine();
            if (order.equals("keep")) {
                keep();
            } else if (order.equals("load")) {
                load();
            } else if (order.equals("spin")) {
                spin();
            }
            long live = Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
            long collections = collectors.stream().mapToLong(it -> it.getCollectionCount()).sum();
            System.out.println("collections=" + collections + " live=" + live);
        }
    }
}
