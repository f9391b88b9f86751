/* A healthy service: a cache of 16 MiB, full from the start, that replaces 1 MiB of it a second.
 * To a profiler that attaches late, the new entries look like a leak for 16 seconds.
 * An argument gives a smaller count of entries. */
#include "workload.h"

#define ENTRIES (16 * 1024)

static long capacity = ENTRIES;

FRAME static void replace_oldest(void) {
    static void *entries[ENTRIES];
    static long next;
    free(entries[next]);
    entries[next] = touch(malloc(KIB), KIB);
    next = (next + 1) % capacity;
}

int main(int argc, char **argv) {
    if (argc > 1) capacity = atol(argv[1]);
    for (long index = 0; index < capacity; index++) replace_oldest();
    say("ready");
    pace(1024, replace_oldest);
}
