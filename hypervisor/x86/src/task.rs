//! Hardware task switches, which VT-x leaves to the hypervisor (SDM 9.3, 26.4.2).
//!
//! 32-bit kernels handle a double fault in this way. The CPU has checked the gate and the new task's
//! descriptor before it exits.

use lostwax_hal::GuestMemory;
use x86_64::registers::control::Cr0Flags;
use x86_64::registers::rflags::RFlags;

use crate::paging;
use crate::snapshot::HiddenState;
use crate::state::{Gpr, GuestState, Segment};

/// A 32-bit task's state, by the index of each 32-bit word (SDM 9.2.1).
mod word {
    pub const LINK: usize = 0;
    pub const CR3: usize = 7;
    pub const EIP: usize = 8;
    pub const FLAGS: usize = 9;
    pub const GPRS: usize = 10;
    /// ES, CS, SS, DS, FS and GS.
    pub const SEGMENTS: usize = 18;
    pub const LDT: usize = 24;
    pub const COUNT: usize = 26;
}

const TYPE_BYTE: u64 = 5;
const IN_LDT: u16 = 1 << 2;
/// The flags that exist, and the one that is always set.
const FLAGS: (u64, u64) = (0x3F_7FD5, 0x2);
const LOCAL_BREAKPOINTS: u64 = 0x155;
const VIRTUAL_8086_DATA: u16 = 0xF3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Call,
    Return,
    Jump,
    /// An interrupt or an exception, through a task gate.
    Event {
        error_code: Option<u32>,
    },
}

/// Makes the task with this selector the running one. RIP must be where the old task is to go on.
///
/// `None` if a task is a 16-bit one, or its state or a descriptor cannot be reached. A descriptor
/// that is unfit for its register is loaded as it is, and the CPU then refuses to run the guest.
pub fn switch(
    state: &mut GuestState,
    hidden: &mut HiddenState,
    memory: &impl GuestMemory,
    selector: u16,
    cause: Cause,
) -> Option<()> {
    let (old, mut new) = (hidden.task, segment(state, hidden, memory, selector)?);
    new.attributes |= Segment::BUSY;
    let is_32_bit =
        |task: Segment| task.with_privilege(0).attributes as u8 == Segment::BUSY_TASK as u8;
    if !is_32_bit(old) || !is_32_bit(new) {
        return None;
    }
    let is_nested = !matches!(cause, Cause::Return | Cause::Jump);
    if cause == Cause::Return {
        state.rflags -= RFlags::NESTED_TASK;
    }
    save(state, hidden, memory)?;
    let mark = |task: Segment, busy| {
        let at = state.gdt.base + u64::from(task.selector & !7) + TYPE_BYTE;
        write(
            state,
            memory,
            at,
            &[(task.attributes & !Segment::BUSY | busy) as u8],
        )
    };
    if is_nested {
        let link = new.base + 4 * word::LINK as u64;
        write(state, memory, link, &old.selector.to_le_bytes())?;
    } else {
        mark(old, 0)?;
    }
    mark(new, Segment::BUSY)?;

    hidden.task = new;
    load(state, hidden, memory)?;
    if is_nested {
        state.rflags |= RFlags::NESTED_TASK;
    }
    state.cr0 |= Cr0Flags::TASK_SWITCHED;
    state.dr7 &= !LOCAL_BREAKPOINTS;
    if let Cause::Event {
        error_code: Some(code),
    } = cause
    {
        state[Gpr::RSP] = (state[Gpr::RSP] as u32).wrapping_sub(4).into();
        let top = state.linear(state.ss, state[Gpr::RSP]);
        write(state, memory, top, &code.to_le_bytes())?;
    }
    Some(())
}

fn save(state: &GuestState, hidden: &HiddenState, memory: &impl GuestMemory) -> Option<()> {
    let segments = [state.es, state.cs, state.ss, state.ds, hidden.fs, hidden.gs];
    let words = [state.rip, state.rflags.bits()].into_iter();
    let words = words.chain(state.gprs[..8].iter().copied());
    let words = words.chain(segments.map(|it| it.selector.into()));
    (word::EIP as u64..).zip(words).try_for_each(|(n, word)| {
        let bytes = (word as u32).to_le_bytes();
        write(state, memory, hidden.task.base + 4 * n, &bytes)
    })
}

fn load(state: &mut GuestState, hidden: &mut HiddenState, memory: &impl GuestMemory) -> Option<()> {
    let mut bytes = [[0; 4]; word::COUNT];
    paging::read(state, memory, hidden.task.base, bytes.as_flattened_mut())?;
    let words = bytes.map(|word| u64::from(u32::from_le_bytes(word)));
    if state.cr0.contains(Cr0Flags::PAGING) {
        state.cr3 = words[word::CR3];
    }
    state.rip = words[word::EIP];
    state.rflags = RFlags::from_bits_retain(words[word::FLAGS] & FLAGS.0 | FLAGS.1);
    state.gprs[..8].copy_from_slice(&words[word::GPRS..word::SEGMENTS]);
    hidden.ldt = segment(state, hidden, memory, words[word::LDT] as u16)?;
    hidden.interrupt_shadow = false;

    let is_8086 = state.rflags.contains(RFlags::VIRTUAL_8086_MODE);
    let [es, cs, ss, ds, fs, gs] = core::array::from_fn(|n| match words[word::SEGMENTS + n] {
        selector if is_8086 => Some(Segment::real_mode(selector as u16, VIRTUAL_8086_DATA)),
        selector => segment(state, hidden, memory, selector as u16),
    });
    (state.es, state.cs, state.ss, state.ds) = (es?, cs?, ss?, ds?);
    (hidden.fs, hidden.gs) = (fs?, gs?);
    state.cpl = state.ss.privilege();
    Some(())
}

fn segment(
    state: &GuestState,
    hidden: &HiddenState,
    memory: &impl GuestMemory,
    selector: u16,
) -> Option<Segment> {
    let (base, limit) = match selector & IN_LDT {
        0 => (state.gdt.base, state.gdt.limit.into()),
        _ => (hidden.ldt.base, hidden.ldt.limit),
    };
    let mut descriptor = [0; 8];
    if selector & !3 != 0 {
        (u32::from(selector | 7) <= limit).then_some(())?;
        let at = base.checked_add((selector & !7).into())?;
        paging::read(state, memory, at, &mut descriptor)?;
    }
    Some(Segment::from_descriptor(
        selector,
        u64::from_le_bytes(descriptor),
    ))
}

fn write(state: &GuestState, memory: &impl GuestMemory, linear: u64, bytes: &[u8]) -> Option<()> {
    let kernel = GuestState {
        cpl: 0,
        ..state.clone()
    };
    (linear..).zip(bytes).try_for_each(|(at, &byte)| {
        let at = paging::touch(&kernel, memory, at & 0xFFFF_FFFF, true).ok()?;
        memory.write(at, &[byte]).ok()
    })
}
