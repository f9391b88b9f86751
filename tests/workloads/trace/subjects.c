/* Makes calls whose subjects are hard to tell, each kind on its order. It runs in a folder that it
 * may write to, and has opened a file and a connection before it is ready. */
#include "../workload.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/un.h>

#define NAP_US 100000

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un unix_;
} Address;

static int early_file, listener, client, accepted;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

static int listen_on(Address *address, socklen_t length, int backlog) {
    int fd = socket(address->any.sa_family, SOCK_STREAM, 0);
    CHECK(bind(fd, &address->any, length) == 0 && listen(fd, backlog) == 0);
    CHECK(getsockname(fd, &address->any, &length) == 0);
    return fd;
}

static int connect_to(Address *address, socklen_t length, int flags) {
    int fd = socket(address->any.sa_family, SOCK_STREAM | flags, 0);
    CHECK(connect(fd, &address->any, length) == 0 || errno == EINPROGRESS);
    return fd;
}

static Address loopback(void) {
    return (Address){.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}}};
}

static void files(void) {
    struct stat status;
    CHECK(write(early_file, "hunterxtwo", 10) == 10 && fstat(early_file, &status) == 0);
    CHECK(mkdir("data", 0700) == 0 && chdir("data") == 0);
    int folder = open("..", O_DIRECTORY);
    close(openat(folder, "first", O_CREAT | O_WRONLY, 0600));
    CHECK(renameat(folder, "first", AT_FDCWD, "second") == 0);
    CHECK(access("\xff\x1b[2J\n=<b>\xe2\x80\xae", F_OK) < 0);
    CHECK(syscall(SYS_unlink, 1) < 0);
    if (fork() == 0) {
        execle("/bin/true", "hunterxtwo", "hunterxtwo", NULL, (char *[]){"KEY=hunterxtwo", NULL});
    }
    wait(NULL);
    say("done");
}

static void sockets(void) {
    Address v6 = {.v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}};
    Address named = {.unix_ = {AF_UNIX, "shop.sock"}};
    listen_on(&v6, sizeof v6.v6, 1);
    listen_on(&named, sizeof named.unix_, 1);
    int others[] = {connect_to(&v6, sizeof v6.v6, 0), connect_to(&named, sizeof named.unix_, 0)};
    CHECK(write(client, "hunterxtwo", 10) == 10);
    for (int i = 0; i < 2; i++) CHECK(write(others[i], "x", 1) == 1 && close(others[i]) == 0);
    say("v6=%d", ntohs(v6.v6.sin6_port));
}

/* A listener whose queue is full does not answer. The second connection is refused only when it
 * tries again, a second later, and nothing ever asks it how it went. */
static void connects(void) {
    Address full = loopback();
    int deaf = listen_on(&full, sizeof full.v4, 0);
    connect_to(&full, sizeof full.v4, 0);
    CHECK(poll(&(struct pollfd){deaf, POLLIN, 0}, 1, -1) == 1);
    close(connect_to(&full, sizeof full.v4, SOCK_NONBLOCK));
    int waiting = connect_to(&full, sizeof full.v4, SOCK_NONBLOCK);
    close(deaf);
    CHECK(poll(&(struct pollfd){waiting, POLLOUT, 0}, 1, -1) == 1);
    say("port=%d", ntohs(full.v4.sin_port));
}

static void wait_until_main_is_in(long call) {
    char path[64], text[32];
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", getpid());
    do {
        int fd = open(path, O_RDONLY);
        CHECK(read(fd, text, sizeof text) > 0 && close(fd) == 0);
    } while (text[0] == 'r' || atol(text) != call);
}

static void *reuse_and_answer(void *unused) {
    wait_until_main_is_in(SYS_recvfrom);
    CHECK(dup2(early_file, client) == client && write(accepted, "x", 1) == 1);
    return unused;
}

static void reuse(void) {
    pthread_t other;
    char answer;
    pthread_create(&other, NULL, reuse_and_answer, NULL);
    CHECK(recv(client, &answer, 1, 0) == 1);
    pthread_join(other, NULL);
    say("done");
}

static void *hold_lock(void *taken) {
    pthread_mutex_lock(&lock);
    eventfd_write((long)taken, 1);
    wait_until_main_is_in(SYS_futex);
    usleep(NAP_US);
    pthread_mutex_unlock(&lock);
    return NULL;
}

FRAME static void wait_for_lock(void) {
    pthread_t holder;
    long taken = eventfd(0, 0);
    pthread_create(&holder, NULL, hold_lock, (void *)taken);
    eventfd_read(taken, &(eventfd_t){0});
    CHECK(pthread_mutex_lock(&lock) == 0);
}

static void time_out(int fd) {
    CHECK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, NAP_US}, 16) == 0);
}

FRAME static void wait_for_answer(void) {
    time_out(client);
    CHECK(read(client, &(char){0}, 1) < 0);
}

static void waits(void) {
    wait_for_lock();
    wait_for_answer();
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    pthread_cond_timedwait(&never, &lock, &until);
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, NAP_US / 1000);
    time_out(listener);
    time_out(accepted);
    CHECK(accept(listener, NULL, NULL) < 0 && recv(accepted, &(char){0}, 1, 0) < 0);
    poll(&(struct pollfd){listener, POLLIN, 0}, 1, NAP_US / 1000);
    say("done");
}

FRAME static void flood(long count) {
    char path[64];
    for (long number = 0; number < count; number++) {
        snprintf(path, sizeof path, "/proc/self/missing-%ld", number);
        CHECK(access(path, F_OK) < 0);
    }
    say("done");
}

int main(void) {
    Address own = loopback();
    early_file = open("early", O_CREAT | O_WRONLY, 0600);
    listener = listen_on(&own, sizeof own.v4, 8);
    client = connect_to(&own, sizeof own.v4, 0);
    accepted = accept(listener, NULL, NULL);
    say("ready");
    for (const char *order; (order = hear());) {
        if (is(order, "port")) say("port=%d", ntohs(own.v4.sin_port));
        if (is(order, "files")) files();
        if (is(order, "sockets")) sockets();
        if (is(order, "connects")) connects();
        if (is(order, "reuse")) reuse();
        if (is(order, "waits")) waits();
        if (strncmp(order, "flood ", 6) == 0) flood(atol(order + 6));
    }
}
