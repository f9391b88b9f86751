/* Does one cheap thing as fast as it can, and says how much CPU time that took.
 *
 *     getppid THREADS MILLISECONDS
 *     lseek THREADS MILLISECONDS      the cheapest call on a descriptor
 *     access 1 MILLISECONDS           of a missing file, 1,000 a second, and by the wall clock
 *     malloc THREADS MILLISECONDS     allocates and frees blocks of 16 to 512 bytes
 *     hold BYTES                      frees what it held, and holds this much in such blocks */
#include "../../tests/workloads/workload.h"

#include <fcntl.h>
#include <stdatomic.h>

#define BATCH 32
#define MAX_THREADS 64

static atomic_bool stop;
static atomic_long operations, cpu_ns;
static void (*batch)(void);
static int null_file;

static size_t block_size(long index) { return 16 * (1 + index % BATCH); }

static void call_getppid(void) {
    for (int i = 0; i < BATCH; i++) syscall(SYS_getppid);
}

static void call_lseek(void) {
    for (int i = 0; i < BATCH; i++) lseek(null_file, 0, SEEK_CUR);
}

/* At this rate each call gets its stack. Under strace most of a call's time is spent stopped. */
static FRAME void miss_files(int milliseconds) {
    double seconds = 0;
    int done = 0;
    for (; done < milliseconds; done += BATCH) {
        double start = now();
        for (int i = 0; i < BATCH; i++) CHECK(access("/nonexistent/shop.conf", F_OK) < 0);
        seconds += now() - start;
        usleep(1000 * BATCH);
    }
    say("operations=%d cpu_ns=%.0f", done, seconds * 1e9);
}

static FRAME void allocate_and_free(void) {
    for (int i = 0; i < BATCH; i++) free(keep(malloc(block_size(i))));
}

/* Probes run on the thread that hits them, so its CPU time has their cost and nobody else's. */
static long thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *repeat(void *unused) {
    batch();
    long start = thread_cpu_ns(), done = 0;
    for (; !stop; done += BATCH) batch();
    cpu_ns += thread_cpu_ns() - start;
    operations += done;
    return unused;
}

static void measure(int count, int milliseconds) {
    pthread_t threads[MAX_THREADS];
    CHECK(count <= MAX_THREADS);
    stop = false;
    operations = cpu_ns = 0;
    for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, repeat, NULL) == 0);
    usleep(1000 * milliseconds);
    stop = true;
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    say("operations=%ld cpu_ns=%ld", operations, cpu_ns);
}

static FRAME void hold(long bytes) {
    static void **newest;
    for (void **block; (block = newest); free(block)) newest = *block;
    long held = 0;
    for (long i = 0; held < bytes; held += block_size(i++)) {
        void **block = malloc(block_size(i));
        *block = newest;
        newest = block;
    }
    say("bytes=%ld", held);
}

int main(void) {
    null_file = open("/dev/null", O_RDONLY);
    say("ready");
    for (const char *line; (line = hear());) {
        char verb[16];
        int first, second = 0;
        CHECK(sscanf(line, "%15s %d %d", verb, &first, &second) >= 2);
        batch = is(verb, "malloc") ? allocate_and_free : is(verb, "lseek") ? call_lseek : call_getppid;
        if (is(verb, "hold")) hold(first);
        else if (is(verb, "access")) miss_files(second);
        else measure(first, second);
    }
}
