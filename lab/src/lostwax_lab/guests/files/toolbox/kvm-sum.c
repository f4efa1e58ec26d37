/* kvm-sum N: has a KVM virtual machine add up 1 to N, and prints the sum. N is 1 to 65535. */

#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define CHECK(call) check(#call, call)

enum { PAGE = 4096, RFLAGS_ALWAYS_SET = 2 };

/* The machine's memory, at address 0. It starts in real mode. */
static _Alignas(PAGE) unsigned char memory[PAGE] = {
    0x66, 0x01, 0xc8, /* again: add eax, ecx */
    0xe2, 0xfb,       /*        loop again   */
    0xf4,             /*        hlt          */
};

static int check(const char *call, int result)
{
    if (result < 0)
        err(1, "%s", call);
    return result;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: kvm-sum N");

    int kvm = CHECK(open("/dev/kvm", O_RDWR));
    int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
    struct kvm_userspace_memory_region region = {
        .memory_size = sizeof memory,
        .userspace_addr = (unsigned long)memory,
    };
    CHECK(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region));

    int cpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
    struct kvm_run *run = mmap(NULL, sizeof *run, PROT_READ, MAP_SHARED, cpu, 0);
    if (run == MAP_FAILED)
        err(1, "mmap");

    struct kvm_sregs segments;
    CHECK(ioctl(cpu, KVM_GET_SREGS, &segments));
    segments.cs.base = segments.cs.selector = 0;
    CHECK(ioctl(cpu, KVM_SET_SREGS, &segments));
    struct kvm_regs registers = {.rcx = atoi(argv[1]), .rflags = RFLAGS_ALWAYS_SET};
    CHECK(ioctl(cpu, KVM_SET_REGS, &registers));

    CHECK(ioctl(cpu, KVM_RUN, 0));
    if (run->exit_reason != KVM_EXIT_HLT)
        errx(1, "the machine stopped for reason %u, and not at its HLT", run->exit_reason);
    CHECK(ioctl(cpu, KVM_GET_REGS, &registers));
    printf("%llu\n", registers.rax);
    return 0;
}
