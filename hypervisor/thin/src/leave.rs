//! Taking the CPUs out of the hypervisor for good, with no help from the guest.
//!
//! Once the order is given, each CPU traps the guest's reads of the time-stamp counter. Kernels
//! make those all the time, often with interrupts off, and the CPU leaves at the first that suits
//! a [`Detour`].

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use lostwax_x86::detour::Detour;
use lostwax_x86::paging::PAGE;
use lostwax_x86::state::{Gpr, Table};
use x86_64::VirtAddr;
use x86_64::registers::control::{Cr0Flags, Cr4Flags};
use x86_64::structures::DescriptorTablePointer;

use crate::machine::host;
use crate::machine::memory::Ram;
use crate::machine::msr::Msr;
use crate::platform::Platform;
use crate::smp::Cpu;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

/// The kernel's settings for shadow stacks and branch tracking, and the table of its interrupts'.
const CONTROL_FLOW: [Msr; 2] = [Msr(0x6A2), Msr(0x6A8)];

/// Leaves a CPU that runs nothing halted, outside the hypervisor, until its next INIT.
pub fn stop() -> ! {
    // SAFETY: the guest is not run again.
    unsafe { Vendor::release() };
    host::halt()
}

/// Whether the guest has stopped at a good place. Its shadow stack would not let our code return.
pub fn is_possible(vcpu: &mut Vendor) -> bool {
    Detour::is_possible(vcpu.state()) && !vcpu.hidden_state().has_kernel_shadow_stack()
}

/// Goes on with the guest natively, if it has stopped at a good place.
///
/// The instruction there must overwrite RDX without reading it.
pub fn attempt(cpu: &Cpu, vcpu: &mut Vendor, detour: &mut Detour) {
    if !is_possible(vcpu) {
        return;
    }
    let built = detour.build(vcpu.state(), &Ram, &Platform::get().host_tables);
    let Some((root, state)) = built.filter(|_| vcpu.seal()) else {
        return;
    };
    let [settings, _, table] = vcpu.hidden_state().shadow_stack;
    let context = match state.cr4.contains(Cr4Flags::PCID) {
        true => state.cr3 % PAGE,
        false => 0,
    };
    let frame = Frame {
        root: root.0,
        root_in_context: root.0 | context,
        cr0: state.cr0.bits(),
        cr4: state.cr4.bits(),
        gdt: pointer(state.gdt),
        idt: pointer(state.idt),
        ds: state.ds.selector,
        es: state.es.selector,
        gprs: state.gprs,
        rip: state.rip,
        cs: state.cs.selector.into(),
        rflags: state.rflags.bits(),
        rsp: state[Gpr::RSP],
        ss: state.ss.selector.into(),
    };
    cpu.wipe_stack();
    cpu.depart();
    // SAFETY: the host needs none of these registers for the few instructions that it has left,
    // and both it and the guest are in long mode. The detour maps this code and this stack.
    unsafe {
        vcpu.hand_back();
        let pat = Msr::PAT.write(state.pat);
        pat.expect("the value that the guest was running with");
        // A CPU without these registers has them as zeros.
        for (msr, value) in CONTROL_FLOW.into_iter().zip([settings, table]) {
            if value != 0 {
                let _ = msr.write(value);
            }
        }
        host::set_fault_status(state.cr2, state.dr6);
        asm!("mov dr7, {}", in(reg) state.dr7, options(nomem, nostack));
        resume(&frame)
    }
}

fn pointer(table: Table) -> DescriptorTablePointer {
    DescriptorTablePointer {
        limit: table.limit,
        base: VirtAddr::new_truncate(table.base),
    }
}

/// From `gprs` on, it is popped as a stack.
#[repr(C)]
struct Frame {
    root: u64,
    root_in_context: u64,
    cr0: u64,
    cr4: u64,
    gdt: DescriptorTablePointer,
    idt: DescriptorTablePointer,
    ds: u16,
    es: u16,
    gprs: [u64; 16],
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
    ss: u64,
}

#[unsafe(naked)]
unsafe extern "sysv64" fn resume(frame: &Frame) -> ! {
    naked_asm!(
        // The number of paging levels can only change with paging off, in 32-bit code.
        "    lea rsi, [rip + 3f]",
        "    lea rax, [rip + 2f]",
        "    push {code_32}",
        "    push rax",
        "    retfq",
        ".code32",
        "2:  mov eax, cr0",
        "    xor eax, {paging}",
        "    mov cr0, eax",
        "    mov eax, [edi + {cr4}]",
        "    and eax, {paging_mode}",
        "    mov cr4, eax",
        "    mov eax, [edi + {root}]",
        "    mov cr3, eax",
        "    mov eax, [edi + {cr0}]",
        "    mov cr0, eax",
        "    push {code_64}",
        "    push esi",
        "    retf",
        ".code64",
        "3:  mov edi, edi",
        "    mov esp, esp",
        "    mov rax, [rdi + {cr4}]",
        "    mov cr4, rax",
        // Run in the guest's TLB context, with all others emptied, so that its CR3 drops all of us.
        "    mov rcx, [rdi + {root_in_context}]",
        "    mov cr3, rcx",
        "    mov rcx, rax",
        "    xor rcx, {global_pages}",
        "    mov cr4, rcx",
        "    mov cr4, rax",
        // Be on the guest's segments before an NMI can come, so that its handler can return here.
        // An IRET would let one in.
        "    lgdt [rdi + {gdt}]",
        "    lidt [rdi + {idt}]",
        "    mov ds, word ptr [rdi + {ds}]",
        "    mov es, word ptr [rdi + {es}]",
        "    mov ss, word ptr [rdi + {ss}]",
        "    push qword ptr [rdi + {cs}]",
        "    lea rax, [rip + 4f]",
        "    push rax",
        "    retfq",
        "4:  call {release}",
        "    lea rsp, [rdi + {gprs}]",
        // The first RBP skips RSP's place.
        ".irp register, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
        "    pop \\register",
        ".endr",
        "    iretq",
        code_32 = const host::CODE_32,
        code_64 = const host::CODE_64,
        paging = const Cr0Flags::PAGING.bits(),
        paging_mode = const Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.union(Cr4Flags::L5_PAGING).bits(),
        global_pages = const Cr4Flags::PAGE_GLOBAL.bits(),
        root = const offset_of!(Frame, root),
        root_in_context = const offset_of!(Frame, root_in_context),
        cr0 = const offset_of!(Frame, cr0),
        cr4 = const offset_of!(Frame, cr4),
        gdt = const offset_of!(Frame, gdt),
        idt = const offset_of!(Frame, idt),
        ds = const offset_of!(Frame, ds),
        es = const offset_of!(Frame, es),
        cs = const offset_of!(Frame, cs),
        ss = const offset_of!(Frame, ss),
        gprs = const offset_of!(Frame, gprs),
        release = sym <Vendor as Vcpu>::release,
    )
}
