/* Two fibers on one thread, and an allocator of its own that yields to the other in each call, as
 * one with a fiber's lock does. Calls therefore end in another order than they began. */
#include "workload.h"

#include <ucontext.h>

#define ROUNDS 2000

static ucontext_t scheduler, fibers[2];
static int current;
static bool switching;
static long allocations;

void *__libc_malloc(size_t bytes);
void __libc_free(void *block);

FRAME void *malloc(size_t bytes) {
    if (switching) {
        current ^= 1;
        swapcontext(&fibers[current ^ 1], &fibers[current]);
    }
    return keep(__libc_malloc(bytes));
}

FRAME void free(void *block) {
    __libc_free(block);
}

static void work(void) {
    for (; allocations < ROUNDS; allocations++) free(touch(malloc(64), 64));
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
