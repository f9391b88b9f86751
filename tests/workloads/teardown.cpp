// Keeps 1 MiB a second in a global, whose destructor frees it all as the program exits.
#include <list>
#include <string>

#include "workload.h"

static std::list<std::string> history;

FRAME static void remember() {
    history.emplace_back(4 * KIB, 'h');
    keep(&history);
}

int main() {
    say("ready");
    pace(256, remember);
}
