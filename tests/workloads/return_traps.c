/* Counts the calls of malloc whose return address the kernel has replaced. It passes for glibc's,
 * and so has return probes, in a file that no other test's probes share. */
#include "workload.h"

#define CALLS 5000

extern char __executable_start, etext;
static long trapped;

FRAME void *malloc(size_t bytes) {
    static char pool[MIB];
    static size_t used;
    char *caller = __builtin_return_address(0);
    if (bytes == 16) {
        trapped += caller < &__executable_start || caller > &etext;
        return pool;
    }
    used += (bytes + 31) & ~15;
    return pool + sizeof pool - used;
}

FRAME void free(void *block) {
    keep(block);
}

void *__libc_malloc(size_t bytes) __attribute__((alias("malloc"), copy(malloc)));

int main(void) {
    say("ready");
    while (hear()) {
        trapped = 0;
        for (int call = 0; call < CALLS; call++) free(keep(malloc(16)));
        say("calls=%d trapped=%ld", CALLS, trapped);
    }
}
