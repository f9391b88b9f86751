import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.zip.Deflater;

/**
 * A service that keeps 200 KB/s, beside a line that makes and drops fifty times as much.
 *
 * <p>The argument says what it keeps: orders in a map ("map"), in one with a limit ("bounded") or in a
 * queue that has no count ("queue"), plain arrays in a list ("arrays"), or native memory ("deflaters").
 */
public class Shop {
    static final int PER_SECOND = 800;
    static final int DRAFTS_FOR_EACH = 50;
    static final int LIMIT = 2 * PER_SECOND;

    static final Map<Integer, Order> ORDERS = new HashMap<>();
    static final Queue<Receipt> RECEIPTS = new ConcurrentLinkedQueue<>();
    static final List<byte[]> PAGES = new ArrayList<>();
    static final List<Deflater> DEFLATERS = new ArrayList<>();
    static volatile Object draft;

    static class Order {
        final long[] items = new long[20];
    }

    static class Receipt {
        final long[] items = new long[25];
    }

    static void place(int id) {
        Order order = new Order(); // made here
        ORDERS.put(id, order); // kept here
    }

    static void quote(int id) {
        draft = id % 2 == 0 ? new byte[464] : new Order();
    }

    static void confirm() {
        RECEIPTS.add(new Receipt()); // queued here
    }

    static void render() {
        PAGES.add(new byte[232]); // listed here
    }

    static void compress() {
        DEFLATERS.add(new Deflater()); // deflates here
    }

    static void serve(String mode, int id) {
        if (mode.equals("map") || mode.equals("bounded")) {
            place(id);
        }
        if (mode.equals("bounded")) {
            ORDERS.remove(id - LIMIT);
        } else if (mode.equals("queue")) {
            confirm();
        } else if (mode.equals("arrays")) {
            render();
        } else if (mode.equals("deflaters") && id % 100 == 0) {
            compress();
        }
        for (int count = 0; count < DRAFTS_FOR_EACH; count++) {
            quote(count);
        }
    }

    public static void main(String[] arguments) throws InterruptedException {
        // The compilers have had their turn before anything is watched.
        int id = 0;
        for (; id < 40 * LIMIT; id++) {
            serve(arguments[0].equals("deflaters") ? "" : arguments[0], id);
            if (id % LIMIT == 0) {
                ORDERS.clear();
                RECEIPTS.clear();
                PAGES.clear();
            }
        }
        System.out.println("ready");
        for (long began = System.nanoTime(); ; Thread.sleep(10)) {
            // It catches up after a delay, so that its rate does not depend on the host's load.
            for (long due = 40 * LIMIT + (System.nanoTime() - began) / (1_000_000_000 / PER_SECOND); id < due; id++) {
                serve(arguments[0], id);
            }
        }
    }
}
