/* Allocates amid the kinds of control flow that a careless probe would break. For each line of
 * input, it performs the trick in its argument, and prints a sum of what it computed. */
#include "seccomp.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#define ROUNDS 2000

static unsigned long sum, allocations;

FRAME static void compute(void) {
    size_t bytes = 8 + sum % 5000;
    unsigned char *block = keep(memset(malloc(bytes), sum, bytes));
    sum = (sum * 31 + block[bytes - 1] + 7) % 1000003;
    allocations++;
    free(block);
}

static void plain(void) {
    for (int round = 0; round < ROUNDS; round++) compute();
}

static ucontext_t scheduler, coroutines[3];

static void coroutine(int index) {
    for (;;) {
        compute();
        swapcontext(&coroutines[index], &scheduler);
    }
}

/* Each stack ends at a hole, so a probe that copies a fixed amount of it faults. */
static void switch_stacks(void) {
    for (int index = 0; index < 3; index++) {
        char *stack = map_anonymous(17 * PAGE);
        mprotect(stack + 16 * PAGE, PAGE, PROT_NONE);
        getcontext(&coroutines[index]);
        coroutines[index].uc_stack = (stack_t){.ss_sp = stack, .ss_size = 16 * PAGE};
        makecontext(&coroutines[index], (void (*)(void))coroutine, 1, index);
    }
    for (int round = 0; round < ROUNDS; round++) swapcontext(&scheduler, &coroutines[round % 3]);
}

static sigjmp_buf landing;

static void jump_back(int signal) {
    siglongjmp(landing, signal);
}

/* posix_memalign faults as it stores its result, so the jump leaves a probed call unfinished. */
FRAME static void jump_out_of_the_allocator(void **unwritable) {
    if (sigsetjmp(landing, 1) == 0) CHECK(posix_memalign(unwritable, 64, 64) < 0);
}

static void jump(void) {
    void **unwritable = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, jump_back);
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 10 == 0) jump_out_of_the_allocator(unwritable);
        compute();
    }
}

static void ignore(int signal) {
    keep(&signal);
}

static void compute_in_a_handler(int signal) {
    keep(&signal);
    compute();
}

/* A timer interrupts the allocator's calls, a fault jumps out of some, and a handler makes its own.
 * All run on a stack that lies above the one that they interrupt. */
static void use_a_signal_stack(void) {
    char above[64 * KIB];
    CHECK(sigaltstack(&(stack_t){.ss_sp = above, .ss_size = sizeof above}, NULL) == 0);
    int flags = SA_ONSTACK | SA_RESTART;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = flags}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = jump_back, .sa_flags = flags}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = compute_in_a_handler, .sa_flags = flags}, NULL);
    void **unwritable = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ualarm(200, 200);
    for (int round = 0; round < ROUNDS; round++) {
        if (round % 10 == 0) jump_out_of_the_allocator(unwritable);
        if (round % 10 == 5) raise(SIGUSR1);
        compute();
    }
    ualarm(0, 0);
    CHECK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0);
}

static void *perform(void *trick) {
    say("ready");
    while (hear()) {
        if (is(trick, "swapcontext")) switch_stacks();
        else if (is(trick, "longjmp")) jump();
        else if (is(trick, "signal-stack")) use_a_signal_stack();
        else plain();
        say("sum=%lu allocations=%lu", sum, allocations);
    }
    _exit(0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    compute();
    allocations = 0;
    if (is(argv[1], "seccomp")) allow_only_the_basics(SECCOMP_RET_KILL_PROCESS);
    if (is(argv[1], "no-main-thread")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, perform, argv[1]) == 0);
        pthread_exit(NULL);
    }
    perform(argv[1]);
}
