/* Makes many processes.
 *
 *     stay COUNT BUSY    children that live on, of which BUSY make 300 syscalls a second
 *     rest COUNT BUSY    the same, with 3 syscalls a second
 *     pass COUNT         children that allocate, make a syscall and end, one after another */
#include "../../tests/workloads/workload.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* Ten kinds of call, one of which fails, and a resident size that keeps changing. */
static void serve(void) {
    char byte;
    struct stat status;
    int file = open("/dev/zero", O_RDWR);
    CHECK(read(file, &byte, 1) == 1 && write(file, &byte, 1) == 1);
    fstat(file, &status);
    fcntl(file, F_GETFL);
    lseek(file, 0, SEEK_SET);
    close(file);
    CHECK(access("/dev/zero/missing", F_OK) != 0);

    static char *previous;
    static size_t previous_size;
    if (previous) munmap(previous, previous_size);
    previous_size = PAGE * (1 + rand() % 3);
    previous = touch(map_anonymous(previous_size), previous_size);
}

static _Noreturn void stay(bool busy, bool slowly) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    srand(getpid());
    while (!busy) pause();
    for (;;) {
        usleep((50000 + rand() % 100000) * (slowly ? 33 : 1));
        for (int i = 0; i < (slowly ? 1 : 3); i++) serve();
    }
}

static _Noreturn void pass(void) {
    touch(malloc(KIB), KIB);
    syscall(SYS_getppid);
    _exit(0);
}

int main(void) {
    say("ready");
    for (const char *line; (line = hear());) {
        char verb[16];
        int count, busy = 0;
        CHECK(sscanf(line, "%15s %d %d", verb, &count, &busy) >= 2);
        for (int i = 0; i < count; i++) {
            pid_t child = fork();
            CHECK(child >= 0);
            if (child == 0 && !is(verb, "pass")) stay(i >= count - busy, is(verb, "rest"));
            if (child == 0) pass();
            if (is(verb, "pass")) CHECK(waitpid(child, NULL, 0) == child);
        }
        say("children=%d", count);
    }
    /* The children are reaped here, so that thousands are not left to init. */
    signal(SIGTERM, SIG_IGN);
    if (getpgrp() == getpid()) kill(0, SIGTERM);
    while (wait(NULL) > 0) {}
}
