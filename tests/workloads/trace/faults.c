/* On each line of input, opens a missing file, is refused by the port in its first argument, and
 * waits for an answer from the one in its second. A file that is there is opened beside them. */
#include "../workload.h"

#include <arpa/inet.h>
#include <fcntl.h>

FRAME static int call(const char *port) {
    struct sockaddr_in peer = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (void *)&peer, sizeof peer) == 0) return connection; // # refused
    close(connection);
    return -1;
}

FRAME static void handle(char **ports) {
    char answer;
    close(open("/etc/passwd", O_RDONLY));
    CHECK(open("/nonexistent/shop.conf", O_RDONLY) < 0); // # missing
    CHECK(call(ports[0]) < 0);
    int connection = call(ports[1]);
    CHECK(recv(connection, &answer, 1, 0) == 1); // # slow
    close(connection);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    say("ready");
    while (hear()) {
        handle(argv + 1);
        say("done");
    }
}
