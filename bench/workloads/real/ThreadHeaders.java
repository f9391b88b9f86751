import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Serves each request on a virtual thread, with a client that remembers each thread's last response. */
final class ThreadHeaders {
    private static final String RESPONSE =
            "Content-Type: application/json\nCache-Control: no-store\nETag: \"%1$x\"\nX-Request-Id: %1$032d";

    private final Map<Long, Map<String, List<String>>> headersByThread = new ConcurrentHashMap<>();
    private final ThreadLocal<Map<String, List<String>>> ownHeaders = new ThreadLocal<>();
    private final boolean isFixed;
    private volatile String lastTag;

    private ThreadHeaders(boolean isFixed) {
        this.isFixed = isFixed;
    }

    private static Map<String, List<String>> parse(String response) {
        Map<String, List<String>> headers = new HashMap<>(); // leaks here
        for (String line : response.split("\n")) {
            int colon = line.indexOf(':');
            headers.put(line.substring(0, colon), List.of(line.substring(colon + 2))); // leaks here
        }
        return headers;
    }

    private void call(long request) {
        Map<String, List<String>> headers = parse(RESPONSE.formatted(request));
        if (isFixed) {
            ownHeaders.set(headers);
        } else {
            headersByThread.put(Thread.currentThread().threadId(), headers); // leaks here
        }
    }

    private Map<String, List<String>> lastHeaders() {
        return isFixed ? ownHeaders.get() : headersByThread.get(Thread.currentThread().threadId());
    }

    private void serve(long request) {
        call(request);
        lastTag = lastHeaders().get("ETag").get(0);
    }

    public static void main(String[] arguments) throws Exception {
        ThreadHeaders client = new ThreadHeaders(Service.isFixed(arguments));
        Service.run(120, request -> Thread.startVirtualThread(() -> client.serve(request)));
    }
}
