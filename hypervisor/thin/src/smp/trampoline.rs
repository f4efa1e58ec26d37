//! From a start-up IPI, in real mode, to the exit loop.

use alloc::vec::Vec;
use core::arch::x86_64::__cpuid;
use core::arch::{global_asm, naked_asm};
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};

use lostwax_hal::HostPhys;
use lostwax_x86::ipi::ApicId;
use lostwax_x86::state::GuestState;
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};

use super::Cpus;
use crate::exit;
use crate::machine::apic::TOPOLOGY_LEAF;
use crate::machine::host;
use crate::machine::msr::Msr;
use crate::platform::Platform;

/// Where the page holds its [`Parameters`], after the code.
const PARAMETERS: usize = 0x800;

const CR0: Cr0Flags = Cr0Flags::PROTECTED_MODE_ENABLE
    .union(Cr0Flags::EXTENSION_TYPE)
    .union(Cr0Flags::NUMERIC_ERROR)
    .union(Cr0Flags::WRITE_PROTECT)
    .union(Cr0Flags::PAGING);

/// All of our memory is below 4 GiB, so that real mode can name it.
#[repr(C, packed)]
struct Parameters {
    gdt_limit: u16,
    gdt_base: u32,
    cr3: u32,
    entry: u32,
    entry_selector: u16,
}

#[repr(C)]
struct Stack {
    id: ApicId,
    top: u32,
}

/// Ends with one whose top is 0.
static STACKS: AtomicPtr<Stack> = AtomicPtr::new(ptr::null_mut());

/// # Safety
///
/// `page` must be ours, and below 1 MiB.
pub unsafe fn install(page: HostPhys, cpus: &Cpus, host_root: HostPhys) {
    let stacks = cpus.all.iter().map(|cpu| (cpu.id, cpu.stack_top() as u32));
    let stacks = stacks.chain([(ApicId::BROADCAST, 0)]);
    let stacks: Vec<_> = stacks.map(|(id, top)| Stack { id, top }).collect();
    STACKS.store(stacks.leak().as_mut_ptr(), Ordering::Release);

    let parameters = Parameters {
        gdt_limit: size_of_val(&host::GDT) as u16 - 1,
        gdt_base: host::GDT.as_ptr() as u32,
        cr3: host_root.0 as u32,
        entry: find_stack as *const () as u32,
        entry_selector: host::CODE_64,
    };
    let (start, end) = (
        &raw const lostwax_trampoline,
        &raw const lostwax_trampoline_end,
    );
    let page = page.0 as *mut u8;
    // SAFETY: the code is much shorter than `PARAMETERS`, and the page is ours.
    unsafe {
        page.copy_from(start, end as usize - start as usize);
        page.add(PARAMETERS).cast::<Parameters>().write(parameters);
    }
}

unsafe extern "C" {
    static lostwax_trampoline: u8;
    static lostwax_trampoline_end: u8;
}

global_asm!(
    ".globl lostwax_trampoline, lostwax_trampoline_end",
    ".code16",
    "lostwax_trampoline:",
    "    lgdtl %cs:{gdt}",
    "    movl ${cr4}, %eax",
    "    movl %eax, %cr4",
    "    movl %cs:{cr3}, %eax",
    "    movl %eax, %cr3",
    "    movl ${efer}, %ecx",
    "    movl ${long_mode}, %eax",
    "    xorl %edx, %edx",
    "    wrmsr",
    "    movl ${cr0}, %eax",
    "    movl %eax, %cr0",
    "    ljmpl *%cs:{entry}",
    "lostwax_trampoline_end:",
    ".code64",
    gdt = const PARAMETERS + offset_of!(Parameters, gdt_limit),
    cr3 = const PARAMETERS + offset_of!(Parameters, cr3),
    entry = const PARAMETERS + offset_of!(Parameters, entry),
    cr0 = const CR0.bits(),
    cr4 = const Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.bits(),
    efer = const Msr::EFER.0,
    long_mode = const EferFlags::LONG_MODE_ENABLE.bits(),
    options(att_syntax),
);

/// Several CPUs may be here at once. One that the firmware's tables did not list goes no further.
#[unsafe(naked)]
unsafe extern "sysv64" fn find_stack() -> ! {
    naked_asm!(
        "    xor eax, eax",
        "    cpuid",
        "    cmp eax, {topology}",
        "    jb 2f",
        "    mov eax, {topology}",
        "    xor ecx, ecx",
        "    cpuid",
        "    mov edi, edx",
        "    test ebx, ebx",
        "    jnz 3f",
        "2:  mov eax, 1",
        "    cpuid",
        "    shr ebx, 24",
        "    mov edi, ebx",
        "3:  mov rsi, [rip + {stacks}]",
        "4:  mov esp, [rsi + {top}]",
        "    test esp, esp",
        "    jz 5f",
        "    add rsi, {stride}",
        "    cmp edi, [rsi - {stride}]",
        "    jne 4b",
        "    call {started}",
        "5:  hlt",
        "    jmp 5b",
        topology = const TOPOLOGY_LEAF,
        stacks = sym STACKS,
        top = const offset_of!(Stack, top),
        stride = const size_of::<Stack>(),
        started = sym started,
    )
}

extern "sysv64" fn started(id: ApicId) -> ! {
    let platform = Platform::get();
    // SAFETY: interrupts are off after an INIT, and the trampoline has loaded these tables.
    unsafe { host::enter(platform.host_tables.root()) };
    let cpu = platform.cpus.find(id).expect("it has a stack");
    let Some(vector) = cpu.startup_vector() else {
        cpu.wipe_stack();
        host::halt()
    };
    let state = GuestState::after_startup(vector, __cpuid(1).eax, Msr::PAT.get());
    // SAFETY: this is that CPU, on its own stack and our tables.
    unsafe { exit::run(cpu, state) }
}
