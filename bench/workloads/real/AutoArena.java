import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;

/** Builds each frame for a device in native memory, from an arena that lives as long as the service. */
final class AutoArena {
    private static final int FRAME_BYTES = 2048;
    private static final Arena ARENA = Arena.ofAuto();
    private static long checksum;

    private static void send(Arena arena, long number) {
        MemorySegment frame = arena.allocate(FRAME_BYTES); // leaks here
        frame.fill((byte) number);
        checksum += frame.get(ValueLayout.JAVA_LONG, 0);
    }

    private static void sendFromOwnArena(long number) {
        try (Arena arena = Arena.ofConfined()) {
            send(arena, number);
        }
    }

    public static void main(String[] arguments) throws Exception {
        Service.run(60, Service.isFixed(arguments) ? AutoArena::sendFromOwnArena : number -> send(ARENA, number));
    }
}
