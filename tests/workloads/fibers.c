/* Two fibers on one thread, and an allocator of its own that yields to the other in each call, as
 * one with a fiber's lock does. Calls therefore end in another order than they began.
 *
 * With -DIN_LOCKS it is for jemalloc, and yields where that takes a lock. */
#include "workload.h"

#include <ucontext.h>

#define ROUNDS 2000

static ucontext_t scheduler, fibers[2];
static int current;
static bool switching;
static long allocations;

static void yield(void) {
    if (switching) {
        current ^= 1;
        swapcontext(&fibers[current ^ 1], &fibers[current]);
    }
}

#ifdef IN_LOCKS
/* A block of this size comes from no thread's cache. */
#define BYTES (64 * KIB)

/* There is one thread, and no fiber yields with a lock held. */
static int locks_held;

int pthread_mutex_lock(pthread_mutex_t *lock) {
    if (keep(lock) && locks_held == 0) yield();
    locks_held++;
    return 0;
}

int pthread_mutex_trylock(pthread_mutex_t *lock) {
    return pthread_mutex_lock(lock);
}

int pthread_mutex_unlock(pthread_mutex_t *lock) {
    locks_held -= keep(lock) != NULL;
    return 0;
}
#else
#define BYTES 64

void *__libc_malloc(size_t bytes);
void __libc_free(void *block);

FRAME void *malloc(size_t bytes) {
    yield();
    return keep(__libc_malloc(bytes));
}

FRAME void free(void *block) {
    __libc_free(block);
}
#endif

static void work(void) {
    for (; allocations < ROUNDS; allocations++) free(touch(malloc(BYTES), 64));
}

FRAME static void prepare(ucontext_t *fiber) {
    getcontext(fiber);
    fiber->uc_stack = (stack_t){.ss_sp = map_anonymous(MIB), .ss_size = MIB};
    fiber->uc_link = &scheduler;
    makecontext(fiber, work, 0);
}

int main(void) {
    say("ready");
    while (hear()) {
        prepare(&fibers[0]);
        prepare(&fibers[1]);
        current = allocations = 0;
        switching = true;
        swapcontext(&scheduler, &fibers[0]);
        switching = false;
        say("allocations=%ld", allocations);
    }
}
