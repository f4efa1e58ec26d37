/*
 * mmio-forms FILE: reaches an idle AHCI controller's registers, given as its resource5 in sysfs,
 * with many kinds of instruction. Plain 32-bit moves say what each should have done.
 * Prints one line for each kind.
 */

#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* In 32-bit words. The fifth port has no drive, so its interrupt mask does nothing. */
enum { CAP = 0, PI = 3, VS = 4, GLOBAL_WORDS = 8, PORT_4_IE = 0x314 / 4 };

static volatile uint32_t *registers;
static bool all_right = true;

static void report(const char *form, bool right)
{
    printf("%s: %s\n", form, right ? "right" : "WRONG");
    all_right &= right;
}

/* The code finds `from` in RSI and `to` in RDI, and may use RAX, RCX, YMM0 and YMM9. */
#define RUN(code, from, to)                                                                        \
    do {                                                                                           \
        volatile void *source = (from), *target = (to);                                            \
        __asm__ volatile(code : "+S"(source), "+D"(target)                                         \
                         : : "rax", "rcx", "xmm0", "xmm9", "cc", "memory");                        \
    } while (0)

/* From the registers to 32 bytes of ones. After the code come the words that it must leave. */
#define LOAD(form, code, ...)                                                                      \
    do {                                                                                           \
        uint32_t wanted[] = {__VA_ARGS__}, got[GLOBAL_WORDS];                                      \
        memset(got, 0xff, sizeof got);                                                             \
        RUN(code, registers, got);                                                                 \
        report(form, !memcmp(got, wanted, sizeof wanted));                                         \
    } while (0)

/* RSI points at four words, and RDI at the register. */
#define STORE(form, code, wanted)                                                                  \
    do {                                                                                           \
        uint32_t words[] = {0x00400011, 0x00800022, 0x01000044, 0x04000088};                       \
        registers[PORT_4_IE] = 0x2;                                                                \
        RUN(code, words, &registers[PORT_4_IE]);                                                   \
        report(form, registers[PORT_4_IE] == (wanted));                                            \
    } while (0)

#define ONES "vmovdqu (%%rdi), %%ymm0; vmovdqu (%%rdi), %%ymm9; mov $-1, %%rax;"
#define SAVE_RAX "; mov %%rax, (%%rdi)"
#define SAVE_YMM(n) "; vmovdqu %%ymm" #n ", (%%rdi)"

static void loads(void)
{
    uint32_t r[GLOBAL_WORDS];
    for (int word = 0; word < GLOBAL_WORDS; word++)
        r[word] = registers[word];
    if (r[VS] >> 16 != 1)
        errx(1, "the version register reads %#x: this is no AHCI controller", r[VS]);

    LOAD("movzx byte", ONES "movzbl 1(%%rsi), %%eax" SAVE_RAX, r[CAP] >> 8 & 0xff, 0);
    LOAD("movzx word", ONES "movzwl 2(%%rsi), %%eax" SAVE_RAX, r[CAP] >> 16, 0);
    LOAD("mov 64-bit", "mov (%%rsi), %%rax" SAVE_RAX, r[0], r[1]);
    LOAD("movbe", ONES "movbe (%%rsi), %%eax" SAVE_RAX, __builtin_bswap32(r[CAP]), 0);
    LOAD("movd", ONES "movd 16(%%rsi), %%xmm0" SAVE_YMM(0), r[VS], 0, 0, 0, ~0u);
    LOAD("movq", ONES "movq (%%rsi), %%xmm0" SAVE_YMM(0), r[0], r[1], 0, 0, ~0u);
    LOAD("movdqu", ONES "movdqu (%%rsi), %%xmm0" SAVE_YMM(0), r[0], r[1], r[2], r[3], ~0u);
    LOAD("movdqu xmm9", ONES "movdqu (%%rsi), %%xmm9" SAVE_YMM(9), r[0], r[1], r[2], r[3], ~0u);
    LOAD("vmovdqu xmm", ONES "vmovdqu (%%rsi), %%xmm9" SAVE_YMM(9), r[0], r[1], r[2], r[3], 0);
    LOAD("vmovdqu ymm", ONES "vmovdqu (%%rsi), %%ymm0" SAVE_YMM(0),
         r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7]);
    LOAD("pinsrd", ONES "pinsrd $2, 12(%%rsi), %%xmm0" SAVE_YMM(0), ~0u, ~0u, r[PI], ~0u, ~0u);
    LOAD("test", "testl $1, 12(%%rsi); setnz (%%rdi); testl $1 << 30, 12(%%rsi); setnz 4(%%rdi)",
         ~0xffu | (r[PI] & 1), ~0xffu | (r[PI] >> 30 & 1));
    LOAD("cmp", "mov 16(%%rsi), %%eax; cmp %%eax, 16(%%rsi); sete (%%rdi);"
                "inc %%eax; cmp %%eax, 16(%%rsi); sete 4(%%rdi); setb 8(%%rdi)",
         ~0xffu | 1, ~0xffu, ~0xffu | 1);
    LOAD("rep movsd", "mov $5, %%ecx; rep movsl", r[0], r[1], r[2], r[3], r[4], ~0u);
}

static void stores(void)
{
    STORE("movd store", "movdqu (%%rsi), %%xmm0; movd %%xmm0, (%%rdi)", words[0]);
    STORE("pextrd", "movdqu (%%rsi), %%xmm9; pextrd $2, %%xmm9, (%%rdi)", words[2]);
    STORE("stosd", "mov 4(%%rsi), %%eax; stosl", words[1]);
    STORE("or", "mov 12(%%rsi), %%eax; or %%eax, (%%rdi)", words[3] | 0x2);
    registers[PORT_4_IE] = 0;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: mmio-forms FILE");
    int file = open(argv[1], O_RDWR);
    if (file < 0)
        err(1, "%s", argv[1]);
    registers = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (registers == MAP_FAILED)
        err(1, "mmap");

    /* So that the last line before a fault says how far it came. */
    setlinebuf(stdout);
    loads();
    stores();
    return !all_right;
}
