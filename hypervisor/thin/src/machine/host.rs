//! The hypervisor's own GDT and IDT.
//!
//! The host runs with interrupts off and keeps nothing in FS, GS, the task register or a vector
//! register. So nothing but the CPU's own extension need save those at an exit. Only
//! [`bulk`] data borrows the vector registers, within a call.

use core::arch::{asm, global_asm};

use lostwax_hal::{HostPhys, Width};
use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::{hlt, interrupts};
use x86_64::registers::control::{Cr2, Cr4, Cr4Flags};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::DescriptorFlags;
use x86_64::structures::idt::ExceptionVector;

use super::bulk;
use super::held::Held;
use super::msr::{self, Msr};
use super::ports::output;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

pub const CODE_64: u16 = 0x08;
pub const DATA: u16 = 0x10;
pub const CODE_32: u16 = 0x18;

pub static GDT: [u64; 4] = [
    0,
    DescriptorFlags::KERNEL_CODE64.bits(),
    DescriptorFlags::KERNEL_DATA.bits(),
    DescriptorFlags::KERNEL_CODE32.bits(),
];

const EXCEPTIONS: usize = 32;
const STUB_BYTES: usize = 16;
/// The vectors for which the CPU pushes an error code.
const WITH_ERROR_CODE: u32 = 1 << 8 | 0b1_1111 << 10 | 1 << 17 | 1 << 21 | 0b11 << 29;

const RESET_CONTROL: u16 = 0xCF9;
/// The kind of reset, and then the same with the bit that causes it.
const HARD_RESET: [u32; 2] = [0x02, 0x06];

const MACHINE_CHECK_STATUS: Msr = Msr(0x17A);
/// Whether the interrupted code can go on, and whether the error has to do with it.
const CAN_RESTART: u64 = 1 << 0;
const IS_AT_FAULT: u64 = 1 << 1;

static IDT: Once<[[u64; 2]; EXCEPTIONS]> = Once::new();

/// Moves this CPU onto our tables, for good.
///
/// # Safety
///
/// Interrupts must be off, and `root` must map all memory at its physical address.
pub unsafe fn enter(root: HostPhys) {
    let idt = IDT.call_once(|| {
        let stubs = &raw const lostwax_exception_stubs as u64;
        core::array::from_fn(|vector| interrupt_gate(stubs + (vector * STUB_BYTES) as u64))
    });
    // SAFETY: the tables are static, and the segments are flat like those that they replace.
    unsafe {
        asm!(
            "mov cr3, {root}",
            "lgdt [{gdt}]",
            "lidt [{idt}]",
            "mov ds, {data:e}",
            "mov es, {data:e}",
            "mov ss, {data:e}",
            "push {code}",
            "lea {root}, [rip + 2f]",
            "push {root}",
            "retfq",
            "2:",
            root = inout(reg) root.0 => _,
            gdt = in(reg) &pointer_to(&GDT),
            idt = in(reg) &pointer_to(idt),
            data = in(reg) u32::from(DATA),
            code = const CODE_64,
        );
        // Without this, a machine check shuts the CPU down with no word.
        Cr4::update(|flags| *flags |= Cr4Flags::MACHINE_CHECK_EXCEPTION);
    }
    bulk::enter();
}

pub fn halt() -> ! {
    interrupts::disable();
    loop {
        hlt();
        // With no guest to end it, the next one would shut the machine down.
        if Held::current().take_machine_check() {
            // SAFETY: it only says that none is in progress.
            let _ = unsafe { MACHINE_CHECK_STATUS.write(0) };
        }
    }
}

/// Resets the whole machine. A triple fault alone may only cause an INIT, which VT-x holds back.
pub fn reset() -> ! {
    // SAFETY: nothing more runs. With an empty IDT, the fault shuts the CPU down.
    unsafe {
        for value in HARD_RESET {
            output(RESET_CONTROL, Width::Byte, value);
        }
        asm!("lidt [{}]", "ud2", in(reg) &[0_u8; 10], options(noreturn))
    }
}

/// An NMI that has caused an exit blocks others, until an IRET.
pub fn unblock_nmis() {
    // SAFETY: it returns to the next instruction, on the same stack.
    unsafe {
        asm!(
            "mov {scratch}, rsp",
            "push {data}",
            "push {scratch}",
            "pushfq",
            "push {code}",
            "lea {scratch}, [rip + 2f]",
            "push {scratch}",
            "iretq",
            "2:",
            scratch = out(reg) _,
            data = const DATA,
            code = const CODE_64,
        );
    }
}

/// Sets CR2 and DR6, which only tell of earlier faults.
pub fn set_fault_status(cr2: u64, dr6: u64) {
    // SAFETY: the host reads neither, but in a crash.
    unsafe {
        asm!("mov cr2, {}", "mov dr6, {}", in(reg) cr2, in(reg) u64::from(dr6 as u32), options(nomem, nostack));
    }
}

pub fn write_back_caches() {
    // SAFETY: memory holds the same afterwards.
    unsafe { asm!("wbinvd", options(nostack, preserves_flags)) }
}

/// Zeros the unused part of this stack, where ciphers and moves have left copies of keys.
///
/// # Safety
///
/// The stack must reach down to `bottom`.
pub unsafe fn wipe_stack(bottom: u64) {
    // SAFETY: this target has no red zone, so nothing below the stack pointer is in use.
    unsafe {
        asm!(
            "mov rcx, rsp",
            "sub rcx, rdi",
            "rep stosb",
            inout("rdi") bottom => _,
            out("rcx") _,
            in("al") 0_u8,
        );
    }
}

fn pointer_to<T>(table: &'static T) -> DescriptorTablePointer {
    DescriptorTablePointer {
        limit: size_of::<T>() as u16 - 1,
        base: VirtAddr::from_ptr(table),
    }
}

/// APM 4.8.4.
fn interrupt_gate(handler: u64) -> [u64; 2] {
    const PRESENT_INTERRUPT_GATE: u64 = 0x8E << 40;
    let offset = handler & 0xFFFF | (handler >> 16 & 0xFFFF) << 48;
    let low = offset | u64::from(CODE_64) << 16 | PRESENT_INTERRUPT_GATE;
    [low, handler >> 32]
}

#[repr(C)]
struct Frame {
    vector: u64,
    error_code: u64,
    rip: u64,
}

extern "sysv64" fn exception(frame: &mut Frame) {
    let is = |vector: ExceptionVector| frame.vector == vector as u64;
    match msr::recovery(frame.rip) {
        Some(rip) if is(ExceptionVector::GeneralProtection) => frame.rip = rip,
        _ if is(ExceptionVector::NonMaskableInterrupt) => {
            Held::current().add_nmi();
            frame.rip = Vendor::recovery(frame.rip);
        }
        // Intel's CPUs all take one that any has met, and the OS waits for each of them.
        _ if is(ExceptionVector::MachineCheck)
            && MACHINE_CHECK_STATUS.get() & (CAN_RESTART | IS_AT_FAULT) == CAN_RESTART =>
        {
            Held::current().add_machine_check();
            frame.rip = Vendor::recovery(frame.rip);
        }
        _ => panic!(
            "exception {} (code {:#x}) at {:#x}, CR2 {:#x}",
            frame.vector,
            frame.error_code,
            frame.rip,
            Cr2::read_raw(),
        ),
    }
}

unsafe extern "C" {
    static lostwax_exception_stubs: u8;
}

global_asm!(
    ".globl lostwax_exception_stubs",
    ".balign {stub_bytes}",
    "lostwax_exception_stubs:",
    ".set .Lvector, 0",
    ".rept {exceptions}",
    "    .balign {stub_bytes}",
    "    .if (({with_error_code} >> .Lvector) & 1) == 0",
    "        pushq $0",
    "    .endif",
    "    pushq $.Lvector",
    "    jmp 2f",
    "    .set .Lvector, .Lvector + 1",
    ".endr",
    "2:",
    ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
    "    pushq %\\register",
    ".endr",
    "    leaq 9*8(%rsp), %rdi",
    "    call {exception}",
    ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
    "    popq %\\register",
    ".endr",
    "    addq $2*8, %rsp",
    "    iretq",
    stub_bytes = const STUB_BYTES,
    exceptions = const EXCEPTIONS,
    with_error_code = const WITH_ERROR_CODE,
    exception = sym exception,
    options(att_syntax),
);
