// The loop of the services in C: ordinary requests, and a case's own handler, each at a fixed rate.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TICKS_PER_SECOND = 20, ORDINARY_PER_TICK = 5, RECENT_PAGES = 64 };

static char *recent_pages[RECENT_PAGES];

__attribute__((noinline)) static void render_page(long number) {
    size_t size = 200 + rand() % 8000;
    char *page = malloc(size);
    if (!page) abort();
    memset(page, ' ', size);
    snprintf(page, size, "page %ld", number);
    free(recent_pages[number % RECENT_PAGES]);
    recent_pages[number % RECENT_PAGES] = page;
}

static void serve(long per_second, void (*handle)(long number)) {
    puts("ready");
    fflush(stdout);
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (long tick = 1, pages = 0, handled = 0;; tick++) {
        while (pages < tick * ORDINARY_PER_TICK) render_page(pages++);
        while (handled < tick * per_second / TICKS_PER_SECOND) handle(handled++);
        due.tv_nsec += 1000000000 / TICKS_PER_SECOND;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
}
