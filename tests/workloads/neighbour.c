/* A process that is hard to watch, in the way that each order names. Meanwhile it leaks 1 MiB a
 * second, so that it is watched closely. */
#include "workload.h"

#define GIB (1024 * MIB)

FRAME static void add_entry(void) {
    touch(malloc(KIB), KIB);
}

/* As a JVM, V8 or a sanitizer does. Counting their pages takes seconds. */
static void reserve(long count) {
    while (count-- > 0) {
        char *start = mmap(NULL, 8 * GIB, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        CHECK(start != MAP_FAILED);
        *start = 1;
    }
}

/* Each call makes a record. */
static void flood(long count) {
    while (count-- > 0) munmap(map_anonymous(PAGE), PAGE);
}

static void allocate_at_full_speed(void) {
    while (!spoken_to(0)) {
        for (int call = 0; call < 1000; call++) free(keep(malloc(64)));
    }
}

int main(void) {
    say("ready");
    for (const char *order; pace(1024, add_entry), (order = hear());) {
        long count;
        if (sscanf(order, "reserve %ld", &count) == 1) reserve(count);
        if (sscanf(order, "flood %ld", &count) == 1) flood(count);
        say("done");
        if (is(order, "storm")) allocate_at_full_speed();
    }
}
