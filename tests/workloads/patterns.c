/* Uses its heap in the pattern that its argument names. Only `lose_*` functions leak. */
#include "workload.h"

#define RATE 1024 /* steps a second */

static long steps;

static void *stamp(void *block, size_t bytes) {
    *(long *)touch(block, bytes) = steps;
    return block;
}

FRAME static void lose_entry(void) {
    keep(stamp(malloc(KIB), KIB));
}

/* Full from the start, so it never grows. Its entries live for 30 s. */
FRAME static void replace_oldest(void) {
    static void *entries[30 * RATE];
    static long next;
    free(entries[next]);
    entries[next] = stamp(malloc(3 * KIB), 3 * KIB);
    next = (next + 1) % (30 * RATE);
}

static void cache_beside_leak(void) {
    replace_oldest();
    lose_entry();
}

/* 8 MiB every 20 s. */
FRAME static void lose_batch(void) {
    if (steps % (20 * RATE) != RATE) return;
    for (int index = 0; index < 512; index++) keep(stamp(malloc(16 * KIB), 16 * KIB));
}

/* Gathers 4 MiB a second for this many seconds, and then gives it all back. */
FRAME static void gather(long seconds) {
    static void *held[64 * 60];
    static long count;
    if (steps % 16 == 0) held[count++] = stamp(malloc(64 * KIB), 64 * KIB);
    if (count < 64 * seconds) return;
    while (count > 0) free(held[--count]);
}

static void leak_under_sawtooth(void) {
    gather(7);
    if (steps % 4 == 0) lose_entry();
}

static void long_cycle(void) {
    gather(30);
}

/* Keys are drawn at random, so ever more of them are there already. */
FRAME static void look_up(void) {
    static void *entries[20 * RATE];
    void **entry = &entries[random() % (20 * RATE)];
    if (!*entry) *entry = stamp(malloc(2 * KIB), 2 * KIB);
}

/* 300,000 blocks a second from one line, of which one in 100 is lost. */
FRAME static void lose_some(void) {
    for (long index = 0; index < 300; index++) {
        long *block = touch(malloc(256), 256);
        *block = steps * 300 + index;
        if (index % 100 != 0) free(block);
    }
}

/* Its resident size grows, but the kernel may take those pages whenever it likes. */
static void free_lazily(void) {
    static char *next;
    if (!next) next = map_anonymous(2048 * MIB);
    if (steps % 64 != 0) return;
    CHECK(madvise(touch(next, 256 * KIB), 256 * KIB, MADV_FREE) == 0);
    next += 256 * KIB;
}

static const struct pattern {
    const char *name;
    void (*step)(void);
} patterns[] = {
    {"cache-beside-leak", cache_beside_leak},
    {"steps", lose_batch},
    {"sawtooth", leak_under_sawtooth},
    {"long-cycle", long_cycle},
    {"levelling-cache", look_up},
    {"storm", lose_some},
    {"lazy", free_lazily},
    {"workers", lose_entry},
    {NULL, NULL},
}, *pattern = patterns;

FRAME static void step(void) {
    pattern->step();
    steps++;
}

/* Keeps this many workers, and replaces each after `life` seconds. */
static void supervise(int count, unsigned life) {
    for (int running = 0; !spoken_to(10);) {
        running -= waitpid(-1, NULL, WNOHANG) > 0;
        if (running == count) continue;
        running++;
        if (fork() != 0) continue;
        alarm(life);
        pace(RATE, step);
        _exit(0);
    }
}

int main(int argc, char **argv) {
    while (pattern->name && !is(argv[1], pattern->name)) pattern++;
    CHECK(pattern->name);
    for (int index = 0; pattern->step == cache_beside_leak && index < 30 * RATE; index++)
        replace_oldest();
    say("ready");
    if (argc > 3) supervise(atoi(argv[2]), atoi(argv[3]));
    else pace(RATE, step);
}
