/*
 * Keeps a pattern in every vector register and in MXCSR, while it reads the start of its standard
 * input round and round. It prints the registers' width after each round. It ends with 1 when a
 * bit has changed, and with 2 when a read fails.
 *
 * It is built with no library and -mgeneral-regs-only, so nothing else in it names such a register.
 */

#include <asm/unistd.h>
#include <linux/fcntl.h>

enum { BLOCK = 64 << 10, BLOCKS = 64, SPINS = 10000, PAUSE_NS = 5000000 };

/* Rounds towards zero and flushes to it, which nobody else does. */
static const unsigned CONTROL = 0xFF80;

static unsigned long pattern[32][8], found[32][8];
static char block[BLOCK] __attribute__((aligned(4096)));

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define HIGH "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define EACH(numbers, instruction, image) \
    __asm__ volatile(".irp n," numbers "\n" instruction "\n.endr" ::"r"(image) : "memory")

static long call(long number, long first, long second, long third, long fourth)
{
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
}

#define SAY(text) call(__NR_write, 1, (long)text "\n", sizeof text, 0)

static int width(void)
{
    unsigned a = 1, b, c = 0, d;
    __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
    if (!(c & 1 << 27))
        return 128;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return a & 1 << 7 ? 512 : a & 1 << 2 ? 256 : 128;
}

static void load(int bits)
{
    for (int n = 0; n < (bits == 512 ? 32 : 16); n++)
        for (int word = 0; word < bits / 64; word++)
            pattern[n][word] = (n * 8 + word + 1) * 0x9E3779B97F4A7C15;
    if (bits == 512)
        EACH(LOW "," HIGH, "vmovdqu64 64*\\n(%0), %%zmm\\n", pattern);
    else if (bits == 256)
        EACH(LOW, "vmovdqu 64*\\n(%0), %%ymm\\n", pattern);
    else
        EACH(LOW, "movdqu 64*\\n(%0), %%xmm\\n", pattern);
    __asm__ volatile("ldmxcsr %0" ::"m"(CONTROL));
}

static int is_intact(int bits)
{
    if (bits == 512)
        EACH(LOW "," HIGH, "vmovdqu64 %%zmm\\n, 64*\\n(%0)", found);
    else if (bits == 256)
        EACH(LOW, "vmovdqu %%ymm\\n, 64*\\n(%0)", found);
    else
        EACH(LOW, "movdqu %%xmm\\n, 64*\\n(%0)", found);
    for (int n = 0; n < 32; n++)
        for (int word = 0; word < 8; word++)
            if (found[n][word] != pattern[n][word])
                return 0;
    unsigned control;
    __asm__ volatile("stmxcsr %0" : "=m"(control));
    return control == CONTROL;
}

static int hold(int bits)
{
    const long pause[2] = {0, PAUSE_NS};
    load(bits);
    if (call(__NR_fcntl, 0, F_SETFL, O_DIRECT, 0))
        return 2;
    for (;;) {
        /* The hypervisor gets turns at the disk, at ticks and in idle time. */
        for (long at = 0; at < BLOCKS * BLOCK; at += BLOCK) {
            if (call(__NR_pread64, 0, (long)block, BLOCK, at) != BLOCK)
                return 2;
            for (volatile int spin = 0; spin < SPINS; spin++)
                ;
            call(__NR_nanosleep, (long)pause, 0, 0, 0);
            if (!is_intact(bits)) {
                SAY("a register has changed");
                return 1;
            }
        }
        bits == 512 ? SAY("512") : bits == 256 ? SAY("256") : SAY("128");
    }
}

void _start(void)
{
    call(__NR_exit, hold(width()), 0, 0, 0);
}
