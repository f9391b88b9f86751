import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;

/** The loop of the services in Java. Its ordinary requests make about 4 MB/s of garbage. */
final class Service {
    private static final int TICK_MILLISECONDS = 50;
    private static final int PAGES_PER_TICK = 8;
    private static final String ITEMS = " item".repeat(22);
    private static final String[] RECENT_PAGES = new String[64];

    interface Handler {
        void handle(long request) throws Exception;
    }

    private Service() {}

    /** Whether to apply the fix that the reporting application needed. */
    static boolean isFixed(String[] arguments) {
        return arguments.length > 0 && arguments[0].equals("fixed");
    }

    static void run(int requestsPerSecond, Handler handler) throws Exception {
        Executors.newSingleThreadScheduledExecutor()
                .scheduleAtFixedRate(Service::renderPages, 0, TICK_MILLISECONDS, TimeUnit.MILLISECONDS);
        System.out.println("ready");
        long began = System.nanoTime();
        try {
            for (long request = 0; ; Thread.sleep(TICK_MILLISECONDS)) {
                long due = (System.nanoTime() - began) / 1_000_000 * requestsPerSecond / 1000;
                while (request < due) {
                    handler.handle(request++);
                }
            }
        } catch (Exception | Error failure) {
            // The other thread would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void renderPages() {
        ThreadLocalRandom random = ThreadLocalRandom.current();
        for (int count = 0; count < PAGES_PER_TICK; count++) {
            StringBuilder page = new StringBuilder();
            for (int row = random.nextInt(100); row > 0; row--) {
                page.append("<li>").append(row).append(ITEMS).append("</li>");
            }
            RECENT_PAGES[random.nextInt(RECENT_PAGES.length)] = page.toString();
        }
    }
}
