import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Gives each shipment hours to be confirmed. The carrier refuses every other one at once. */
final class FutureTimeout {
    private static long refused;

    private static CompletableFuture<String> awaitConfirmation() {
        CompletableFuture<String> confirmation = new CompletableFuture<>(); // leaks here
        return confirmation.orTimeout(6, TimeUnit.HOURS); // leaks here
    }

    private static void ship(long order) {
        CompletableFuture<String> confirmation = awaitConfirmation();
        if (order % 2 == 0) {
            confirmation.complete("tracking-" + order);
        } else {
            confirmation.completeExceptionally(new IOException("refused: " + order)); // leaks here
        }
        if (confirmation.isCompletedExceptionally()) {
            refused++;
        }
    }

    public static void main(String[] arguments) throws Exception {
        Service.run(230, FutureTimeout::ship);
    }
}
