/* Loses 1 MiB a second in the way that its first argument names, and makes 1,024 marker calls.
 * With a second argument, it adds 200,000 other syscalls a second for each of the host's CPUs,
 * and loses nothing until it has heard a line. */
#include "workload.h"

static const char *way = "nothing";
static long steps, cpus;

FRAME static void add_entry(void) {
    touch(malloc(KIB), KIB);
}

FRAME static void map_buffer(void) {
    touch(map_anonymous(64 * KIB), 64 * KIB);
}

FRAME static void take_from_a_pool(void) {
    touch(sbrk(KIB), KIB);
}

FRAME static void step(void) {
    syscall(SYS_getppid);
    for (int call = 0; call < 200 * cpus; call++) syscall(SYS_getuid);
    if (is(way, "heap")) add_entry();
    if (is(way, "mapping") && steps % 64 == 0) map_buffer();
    if (is(way, "pool")) take_from_a_pool();
    keep((void *)steps++);
}

int main(int argc, char **argv) {
    cpus = argc > 2 ? sysconf(_SC_NPROCESSORS_ONLN) : 0;
    say("ready");
    if (argc > 2) {
        pace(1024, step);
        CHECK(hear());
    }
    way = argv[1];
    pace(1024, step);
}
