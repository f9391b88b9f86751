/* For each line of input, fills two tables with entries, and frees one table without its entries. glibc keeps that
 * table in its per-thread cache, with its pointers intact. The other table has been through that cache too. */
#include "workload.h"

#define ENTRIES 100

void **kept_table, **freed_table;

FRAME static void add_kept(int index) {
    kept_table[index] = keep(calloc(1, 200));
}

FRAME static void add_lost(int index) {
    freed_table[index] = keep(calloc(1, 300));
}

int main(void) {
    say("ready");
    while (hear()) {
        free(keep(malloc(ENTRIES * sizeof(void *))));
        kept_table = keep(malloc(ENTRIES * sizeof(void *)));
        freed_table = keep(malloc(ENTRIES * sizeof(void *)));
        for (int index = 0; index < ENTRIES; index++) add_kept(index), add_lost(index);
        free(keep(freed_table));
        say("done");
    }
}
