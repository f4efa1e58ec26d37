// A boot loader that tries what a hypervisor must intercept, and prints what became of each try.

#include <cpuid.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum { DEBUG = 1, NMI = 2, INVALID_OPCODE = 6, PROTECTION = 13 };
enum { APIC_BASE = 0x1B, X2APIC_MODE = 1 << 10, X2APIC_ENABLED = 3 << 10 };
enum { TO_NMI = 0x4400, TO_INIT = 0x4500, TO_START = 0x4600, TO_OTHERS = 3 << 18 };
enum { HAS_X2APIC = 1 << 21, CR0_NE = 1 << 5, CR4_OSXSAVE = 1 << 18, TRAP_FLAG = 1 << 8 };
enum { SECOND_CPU_PAGE = 0x8000, PATIENCE = 1 << 24 };

struct frame { uint64_t rip, cs, rflags; };
struct report { uint32_t signature, task, link, apic_enabled, starts; };
extern char second_cpu[], second_cpu_report[], second_cpu_end[];

static volatile uint64_t fault, resume, steps, nmis, nested_nmis;

static void put(char letter) {
    uint8_t status;
    do __asm__ volatile("inb %w1, %0" : "=a"(status) : "d"(0x3FD)); while (!(status & 0x20));
    __asm__ volatile("outb %0, %w1" : : "a"(letter), "d"(0x3F8));
}

static void print(const char *text) { while (*text) put(*text++); }

static void say(const char *name, const char *more, uint32_t value) {
    print("probe: "), print(name), print(more), print(" = ");
    for (int shift = 28; shift >= 0; shift -= 4) put("0123456789abcdef"[value >> shift & 15]);
    print("\r\n");
}

static uint32_t read_msr(uint32_t msr) {
    uint32_t low;
    __asm__ volatile("rdmsr" : "=a"(low) : "c"(msr) : "rdx");
    return low;
}

static void write_msr(uint32_t msr, uint32_t low, uint32_t high) {
    __asm__ volatile("wrmsr" : : "c"(msr), "a"(low), "d"(high) : "memory");
}

static void send(uint32_t command, uint32_t cpu) {
    volatile uint32_t *apic = (uint32_t *)0xFEE00000;
    if (read_msr(APIC_BASE) & X2APIC_MODE) {
        write_msr(0x830, command, cpu);
    } else {
        apic[0x310 / 4] = cpu << 24;
        apic[0x300 / 4] = command;
    }
}

static void linger(void) { for (int n = 0; n < 20000; n++) __asm__ volatile("nop"); }

#define HANDLER __attribute__((interrupt)) static void
HANDLER on_debug(struct frame *frame) { steps += frame != 0; }
HANDLER on_invalid(struct frame *frame) { fault = INVALID_OPCODE, frame->rip = resume; }
HANDLER on_protection(struct frame *frame, uint64_t code) { fault = PROTECTION + code, frame->rip = resume; }

// The first sends a second, which must wait for its return.
HANDLER on_nmi(struct frame *frame) {
    if (frame && nmis++ % 2 == 0) {
        uint64_t before = nmis;
        send(TO_NMI, 0), linger();
        nested_nmis += nmis - before;
    }
}

static void set_handlers(void) {
    static uint64_t idt[32][2];
    uint64_t cs, handlers[32] = {0};
    handlers[DEBUG] = (uint64_t)on_debug, handlers[NMI] = (uint64_t)on_nmi;
    handlers[INVALID_OPCODE] = (uint64_t)on_invalid, handlers[PROTECTION] = (uint64_t)on_protection;
    __asm__("mov %%cs, %0" : "=r"(cs));
    for (int n = 0; n < 32; n++) {
        idt[n][0] = (handlers[n] & 0xFFFF) | cs << 16 | 0x8EULL << 40 | handlers[n] >> 16 << 48;
    }
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof idt - 1, idt};
    __asm__ volatile("cli; lidt %0" : : "m"(table) : "memory");
}

// Prints the vector of the instruction's fault, or 0.
#define TRY(name, instruction, rax, rcx) do { \
    uint64_t a = rax, c = rcx, d = 0; \
    fault = 0; \
    __asm__ volatile("lea 1f(%%rip), %%rbx; mov %%rbx, %0;" instruction "; 1:" \
        : "=m"(resume), "+a"(a), "+c"(c), "+d"(d) : : "rbx", "memory"); \
    say(name, "", fault); \
} while (0)

static void try_instructions(void) {
    uint64_t value;
    __asm__ volatile("mov %%cr4, %0; or %1, %0; mov %0, %%cr4" : "=r"(value) : "i"(CR4_OSXSAVE));
    TRY("xsetbv", "xsetbv", 7, 0);
    TRY("xsetbv without x87", "xsetbv", 2, 0);
    TRY("xsetbv of no register", "xsetbv", 3, 5);
    __asm__ volatile("xgetbv" : "=a"(value) : "c"(0) : "rdx");
    say("xcr0", "", value);
    TRY("invd", "wbinvd; invd", 0, 0);
    TRY("rdmsr of no register", "rdmsr", 0, 0x40001234);
    TRY("vmcall", "vmcall", 0, 0);
    TRY("vmxoff", "vmxoff", 0, 0);
    TRY("getsec", "getsec", 0, 0);

    for (int n = 0; n < 2; n++) {
        uint64_t found;
        __asm__ volatile("mov %%cr0, %0; xor %2, %0; mov %0, %%cr0; mov %%cr0, %1"
            : "=&r"(value), "=r"(found) : "i"(CR0_NE));
        say(n ? "cr0 restored" : "cr0 changed", "", found == value);
    }
    __asm__ volatile("pushfq; pushfq; orl %0, (%%rsp); popfq; xor %%eax, %%eax; cpuid; popfq"
        : : "i"(TRAP_FLAG) : "rax", "rbx", "rcx", "rdx", "memory");
    say("steps", "", steps);
}

static void try_apic(const char *mode) {
    volatile struct report *report = (void *)(SECOND_CPU_PAGE + (second_cpu_report - second_cpu));
    nmis = nested_nmis = 0;
    send(TO_NMI, 0), linger(), linger();
    say(mode, " nmis", nmis), say(mode, " nested nmis", nested_nmis);

    for (char *byte = second_cpu; byte < second_cpu_end; byte++) {
        ((volatile char *)SECOND_CPU_PAGE)[byte - second_cpu] = *byte;
    }
    for (uint32_t start = 1; start <= 4; start++) {
        uint32_t others = start % 2 ? 0 : TO_OTHERS;
        send(TO_INIT | others, 1), linger();
        send(TO_START | others | SECOND_CPU_PAGE >> 12, 1);
        for (int n = 0; n < PATIENCE && report->starts < start; n++) {}
    }
    say(mode, " starts", report->starts), say(mode, " apic left on", report->apic_enabled);
    say(mode, " task", report->task), say(mode, " task link", report->link);
    say(mode, " second cpu's signature", report->signature);
}

void start(void) {
    uint32_t eax, ebx, ecx, edx;
    set_handlers();
    try_instructions();
    if (!(read_msr(APIC_BASE) & X2APIC_MODE)) try_apic("xapic");
    __cpuid(1, eax, ebx, ecx, edx);
    if (ecx & HAS_X2APIC) {
        write_msr(APIC_BASE, read_msr(APIC_BASE) | X2APIC_ENABLED, 0);
        try_apic("x2apic");
    }
    say("done", "", 1);
    for (;;) __asm__ volatile("hlt");
}
