/* Built with -DLIBRARY, a library whose documents are made of blocks from three of its lines.
 * Without, a program that parses 256 documents a second and never closes one. */
#include "workload.h"

void *parse_document(void);

#ifdef LIBRARY

FRAME static void *make_text(void) {
    return touch(malloc(KIB), KIB);
}

FRAME static void *make_index(void) {
    return touch(malloc(2 * KIB), 2 * KIB);
}

void *parse_document(void) {
    void **document = touch(malloc(KIB), KIB);
    document[0] = make_text();
    document[1] = make_index();
    return keep(document);
}

#else

FRAME static void load_settings(void) {
    keep(parse_document()); /* never closed */
}

int main(void) {
    say("ready");
    pace(256, load_settings);
}

#endif
