/* Uses the allocator as each order says, and answers with its own counts so far.
 *
 * -DMALLOCX adds jemalloc's own interface, and -DMIMALLOC some of mimalloc's.
 * -DPREFIX=je_ calls an allocator by prefixed names. */
#include "prefix.h"

#include <malloc.h>
#include <stdatomic.h>
#ifdef MIMALLOC
#include <mimalloc.h>
#endif

#define THREADS 4
#define ROUNDS 500

static atomic_long malloc_count, malloc_bytes, free_count, live_bytes;
static pthread_barrier_t barrier;

static void *made(void *block, long bytes) {
    CHECK(keep(block));
    malloc_count++;
    malloc_bytes += bytes;
    live_bytes += bytes;
    return block;
}

static void *going(void *block, long bytes) {
    free_count++;
    live_bytes -= bytes;
    return keep(block);
}

static void use_every_function(long size) {
    void *block;
    free(going(made(malloc(size), size), size));
    free(going(made(calloc(3, size), 3 * size), 3 * size));
    free(going(made(aligned_alloc(64, 64 * size), 64 * size), 64 * size));
    free(going(made(memalign(128, size), size), size));
    free(going(made(valloc(size), size), size));
    CHECK(posix_memalign(&block, 256, size) == 0);
    free(going(made(block, size), size));
    free(keep(NULL));

    block = made(realloc(keep(NULL), size), size);
    block = made(realloc(going(block, size), 50 * size), 50 * size);
    made(realloc(going(block, 50 * size), 2 * size), 2 * size);
#ifndef PREFIX
    free(going(made(strdup(keep("seven b")), 8), 8));
    free(going(made(reallocarray(keep(NULL), 5, size), 5 * size), 5 * size));
#endif
#ifdef MIMALLOC
    free(going(made(mi_strdup("seven b"), 8), 8));
    free(going(made(mi_strndup("seven b", 4), 5), 5));
    made(mi_strndup("seven b", 99), 8);
#endif
#ifdef MALLOCX
    dallocx(going(made(mallocx(size, 0), size), size), 0);
    block = made(mallocx(size, 0), size);
    block = made(rallocx(going(block, size), 9 * size, 0), 9 * size);
    sdallocx(going(block, 9 * size), 9 * size, 0);
    made(mallocx(size, 0), size);
#endif
}

/* Threads start before `ready` and never end, because libc allocates for them at both points. */
static void *work(void *index) {
    static void *_Atomic parcel;
    free(keep(malloc(1)));
    pthread_barrier_wait(&barrier);
    for (;;) {
        pthread_barrier_wait(&barrier);
        for (long round = 0; round < ROUNDS; round++) {
            use_every_function(1 + (round * 37 + (long)index) % 3000);
            void *from_any_thread = atomic_exchange(&parcel, made(malloc(100), 100));
            if (from_any_thread) free(going(from_any_thread, 100));
        }
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

/* It ends with blocks in the allocator's cache for it. */
static void *work_briefly(void *unused) {
    for (long size = 1; size < 1000; size += 16) free(going(made(malloc(size), size), size));
    return unused;
}

static void fail_to_grow(void *block) {
    volatile size_t too_much = 1L << 60;
    void *unchanged = block;
    CHECK(!keep(realloc(keep(block), too_much)));
    CHECK(!keep(malloc(too_much)) && !keep(calloc(too_much, too_much)));
    CHECK(posix_memalign(&unchanged, 64, too_much) != 0);
}

/* A list through the blocks themselves. */
static void **retained;

FRAME static void retain_blocks(long count, long size) {
    while (count--) {
        void **block = made(malloc(size), size);
        block[0] = retained;
        block[1] = (void *)size;
        retained = block;
    }
}

static void release_retained(void) {
    while (retained) {
        void **block = retained;
        retained = block[0];
        free(going(block, (long)block[1]));
    }
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (long index = 0; index < THREADS; index++) {
        CHECK(pthread_create(&thread, NULL, work, (void *)index) == 0);
    }
    pthread_barrier_wait(&barrier);
    say("ready");
    for (const char *order; (order = hear());) {
        long count, size;
        if (is(order, "work")) {
            pthread_barrier_wait(&barrier);
            pthread_barrier_wait(&barrier);
        } else if (sscanf(order, "retain %ld of %ld", &count, &size) == 2) {
            retain_blocks(count, size);
        } else if (is(order, "pass-a-thread")) {
            CHECK(pthread_create(&thread, NULL, work_briefly, NULL) == 0);
            pthread_join(thread, NULL);
        } else if (is(order, "fail-to-grow")) {
            fail_to_grow(retained);
        } else {
            CHECK(is(order, "release"));
            release_retained();
        }
        say("malloc_count=%ld malloc_bytes=%ld free_count=%ld heap_live_bytes=%ld", malloc_count,
            malloc_bytes, free_count, live_bytes);
    }
}
