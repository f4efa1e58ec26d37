/*
 * memcheck FILE MIB RATE [spin]: keeps checking and rewriting a mapping of FILE, RATE pages a second
 * (0 for no limit), and watches the clocks. It prints a line for each pass, and ends with status 1
 * at the first wrong word or step back in time. After SIGTERM it checks every page once more.
 *
 * It naps between batches of pages. With `spin` it waits busily after each page, and so slows in
 * step with a CPU that is held.
 *
 * A page's content follows from its number and the pass, so a stale page is as wrong as a torn one.
 */

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, WORDS = PAGE / sizeof(uint64_t), MIB = 1 << 20, NAPS_PER_SECOND = 50 };
static const uint64_t SECOND = 1000000000;

static volatile uint64_t (*memory)[WORDS];
static volatile sig_atomic_t stopping;

static void stop(int signal)
{
    (void)signal;
    stopping = 1;
}

/* Marsaglia's xorshift, whose output does not compress. */
static uint64_t next(uint64_t word)
{
    word ^= word << 13;
    word ^= word >> 7;
    return word ^ word << 17;
}

static uint64_t seed(size_t page, uint64_t pass)
{
    return (pass << 32 | (page + 1)) * 0x9e3779b97f4a7c15;
}

static void fill(size_t page, uint64_t pass)
{
    uint64_t word = seed(page, pass);
    for (size_t at = 0; at < WORDS; at++)
        memory[page][at] = word = next(word);
}

static void check(size_t page, uint64_t pass)
{
    uint64_t word = seed(page, pass);
    for (size_t at = 0; at < WORDS; at++) {
        word = next(word);
        if (memory[page][at] != word)
            errx(1, "page %zu, word %zu of pass %" PRIu64 " is %016" PRIx64 ", not %016" PRIx64,
                 page, at, pass, memory[page][at], word);
    }
}

static void advance(const char *clock, uint64_t *before, uint64_t now)
{
    if (now < *before)
        errx(1, "%s went back from %" PRIu64 " to %" PRIu64, clock, *before, now);
    *before = now;
}

/* Returns the time, in nanoseconds. */
static uint64_t check_clocks(void)
{
    static uint64_t nanoseconds, ticks;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    advance("the monotonic clock", &nanoseconds, now.tv_sec * SECOND + now.tv_nsec);
    advance("the TSC", &ticks, __rdtsc());
    return nanoseconds;
}

int main(int argc, char **argv)
{
    int spins = argc == 5 && !strcmp(argv[4], "spin");
    if (argc != 4 + spins || atoi(argv[2]) < 1 || atoi(argv[3]) < spins)
        errx(2, "usage: memcheck FILE MIB RATE [spin]");
    size_t bytes = (size_t)atoi(argv[2]) * MIB, pages = bytes / PAGE, rate = atoi(argv[3]);

    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, bytes) < 0)
        err(2, "%s", argv[1]);
    memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        err(2, "mmap");
    signal(SIGTERM, stop);
    setlinebuf(stdout);

    for (size_t page = 0; page < pages; page++)
        fill(page, 0);

    /* The pages below `page` have been rewritten since `pass`. */
    uint64_t pass = 0;
    size_t page = 0, owed = 0;
    puts("pass 0");
    while (!stopping) {
        uint64_t began = check_clocks();
        check(page, pass);
        fill(page, pass + 1);
        if (++page == pages) {
            page = 0;
            printf("pass %" PRIu64 "\n", ++pass);
        }
        if (spins)
            while (check_clocks() < began + SECOND / rate)
                ;
        else if (rate)
            for (owed += NAPS_PER_SECOND; owed >= rate; owed -= rate)
                usleep(1000000 / NAPS_PER_SECOND);
    }

    for (size_t each = 0; each < pages; each++)
        check(each, pass + (each < page));
    puts("whole");
    return 0;
}
