// Strips a prefix from the fields of log records. Those that are not strings pass through.
#include <jq.h>

#include "service.h"

static jq_state *filter;

static void clean_record(long number) {
    char text[128];
    snprintf(text, sizeof text, "{\"path\": \"/api/orders\", \"status\": 200, \"id\": %ld}", number);
    jq_start(filter, jv_parse(text), 0);
    for (;;) {
        jv field = jq_next(filter); // leaks here
        int is_last = !jv_is_valid(field);
        jv_free(field);
        if (is_last) return;
    }
}

int main(void) {
    filter = jq_init();
    if (!jq_compile(filter, ".[] | try ltrimstr(\"/api\")")) return 1;
    serve(600, clean_record);
}
