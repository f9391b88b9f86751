import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpSession;
import java.io.IOException;
import java.io.OutputStreamWriter;
import java.io.Writer;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.connector.Connector;
import org.apache.catalina.startup.Tomcat;

/**
 * A healthy application in Tomcat, with a bounded cache, expiring sessions and compressed reports.
 *
 * <p>Its arguments are a port and a folder for Tomcat's files.
 */
final class Shop {
    private static final int CACHED_PRODUCTS = 1000;
    private static final int SESSION_SECONDS = 120;
    private static final Map<Integer, String> PRODUCTS = new LinkedHashMap<>(16, 0.75f, true);

    private interface Route {
        void serve(int number, HttpServletRequest request, HttpServletResponse response) throws IOException;
    }

    private static String render(int number) {
        return IntStream.range(0, number % 150)
                .mapToObj(row -> "{\"stars\":" + row % 5 + ",\"text\":\"review " + row + " of " + number + "\"}")
                .collect(Collectors.joining(",", "{\"id\":" + number + ",\"reviews\":[", "]}"));
    }

    private static synchronized String cachedPage(int number) {
        String page = PRODUCTS.computeIfAbsent(number, Shop::render);
        if (PRODUCTS.size() > CACHED_PRODUCTS) {
            PRODUCTS.remove(PRODUCTS.keySet().iterator().next());
        }
        return page;
    }

    private static void product(int number, HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        response.setContentType("application/json");
        response.getWriter().write(cachedPage(number));
    }

    private static void session(int number, HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        HttpSession session = request.getSession();
        session.setMaxInactiveInterval(SESSION_SECONDS);
        session.setAttribute("basket", ("item " + number + " ").repeat(100));
        response.getWriter().write(session.getId());
    }

    private static void report(int number, HttpServletRequest request, HttpServletResponse response)
            throws IOException {
        response.setContentType("text/html");
        response.setHeader("Content-Encoding", "gzip");
        try (Writer page = new OutputStreamWriter(new GZIPOutputStream(response.getOutputStream()))) {
            page.write("<table>");
            for (int row = 0; row < number % 3000; row++) {
                page.write("<tr><td>" + row + "<td>" + row * number);
            }
            page.write("</table>");
        }
    }

    private static void add(Context context, String name, Route route) {
        HttpServlet servlet = new HttpServlet() {
            private static final long serialVersionUID = 1;

            @Override
            protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
                route.serve(Integer.parseInt(request.getPathInfo().substring(1)), request, response);
            }
        };
        Tomcat.addServlet(context, name, servlet).addMapping("/" + name + "/*");
    }

    public static void main(String[] arguments) throws LifecycleException {
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(Integer.parseInt(arguments[0]));
        tomcat.setBaseDir(arguments[1]);
        Connector connector = tomcat.getConnector();
        connector.setProperty("address", "127.0.0.1");
        connector.setThrowOnFailure(true);

        Context context = tomcat.addContext("", null);
        add(context, "product", Shop::product);
        add(context, "session", Shop::session);
        add(context, "report", Shop::report);
        tomcat.start();
        System.out.println("ready");
        tomcat.getServer().await();
    }
}
