// What the probe's second CPU runs from 0x8000, at each of its start-ups.

#define AT(label) (label - second_cpu + 0x8000)
#define REPORT(n) AT(second_cpu_report) + 4 * n
#define OWN_TASK 0x18
#define OTHER_TASK 0x20
#define TASK(state) .word 0x67, AT(state), 0x8900, 0

    .globl second_cpu, second_cpu_report, second_cpu_end
    .code16
second_cpu:
    lgdtl AT(table)
    mov %cr0, %eax
    or $1, %eax
    mov %eax, %cr0
    ljmpl $8, $AT(protected)

    .code32
protected:
    mov $16, %eax
    mov %eax, %ds
    mov %eax, %ss
    mov $0x4C570000, %eax
    xor %ecx, %ecx
    cpuid
    mov %ebx, REPORT(0)

    // An INIT turns the APIC off, which the last start left on.
    mov $0x1B, %ecx
    rdmsr
    test $1 << 10, %eax
    jnz 1f
    mov 0xFEE000F0, %ebx
    movl $0x1FF, 0xFEE000F0
    jmp 2f
1:  mov $0x80F, %ecx
    rdmsr
    mov %eax, %ebx
    mov $0x1FF, %eax
    wrmsr
2:  and $0x100, %ebx
    or %ebx, REPORT(3)

    movb $0x89, AT(gdt) + OWN_TASK + 5
    mov $OWN_TASK, %eax
    ltr %ax
    mov $1, %ebx
    lcall $OTHER_TASK, $0
    add %ebx, REPORT(4)
3:  hlt
    jmp 3b

other_task:
    mov %ebx, REPORT(1)
    mov AT(other_state), %eax
    mov %eax, REPORT(2)
    iret
    jmp other_task

    .balign 8
gdt:
    .quad 0, 0x00CF9B000000FFFF, 0x00CF93000000FFFF
    TASK(own_state)
    TASK(other_state)
table:
    .word 39
    .long AT(gdt)

    .balign 128
own_state:
    .fill 32, 4, 0
other_state:
    .fill 8, 4, 0
    .long AT(other_task), 2, 0, 0, 0, 0x7A5C, 0x9000, 0, 0, 0, 16, 8, 16, 16, 0, 0, 0, 0
second_cpu_report:
    .fill 5, 4, 0
second_cpu_end:
