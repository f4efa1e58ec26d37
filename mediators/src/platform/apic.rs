//! A CPU's local APIC (Intel SDM, volume 3, chapter 11), which only that CPU can reach.
//!
//! Registers go by their xAPIC offsets in either mode. The mode, the id and the TSC deadline are the
//! CPU's state, and not saved here.

use alloc::string::String;

use lostwax_hal::{Part, Registers};
use serde::{Deserialize, Serialize};

use crate::state::{StateError, decode, encode};

pub const VERSION: u16 = 1;

const FEATURES: usize = 0x030;
const TASK_PRIORITY: usize = 0x080;
const END_OF_INTERRUPT: usize = 0x0B0;
const LOGICAL_ID: usize = 0x0D0;
const LOGICAL_MODEL: usize = 0x0E0;
const SPURIOUS: usize = 0x0F0;
const IN_SERVICE: usize = 0x100;
const LEVEL_TRIGGERED: usize = 0x180;
const REQUESTED: usize = 0x200;
const ERRORS: usize = 0x280;
const COMMAND: usize = 0x300;
const COMMAND_TARGET: usize = 0x310;
const TIMER: usize = 0x320;
const INITIAL_COUNT: usize = 0x380;
const DIVIDER: usize = 0x3E0;
const SELF_INTERRUPT: usize = 0x3F0;

/// The local vector table, in the order in which APICs gained its entries, with the bits that can be
/// written. In x2APIC mode any other bit faults.
const LOCAL_VECTORS: [(usize, u32); 7] = [
    (TIMER, 0x7_00FF),
    (0x350, 0x1_A7FF), // LINT0
    (0x360, 0x1_A7FF), // LINT1
    (0x370, 0x1_00FF), // errors
    (0x340, 0x1_07FF), // performance counters
    (0x330, 0x1_07FF), // the thermal sensor
    (0x2F0, 0x1_07FF), // corrected machine checks
];

const CAN_WITHHOLD_EOI: u32 = 1 << 24;

// In the spurious interrupt's register.
const VECTOR: u32 = 0xFF;
const ENABLED: u32 = 1 << 8;
const NO_FOCUS: u32 = 1 << 9;
const WITHHOLD_EOI: u32 = 1 << 12;

// In a command.
const SENDING: u32 = 1 << 12;
const TO_SELF: u32 = 1 << 18 | 1 << 14;

const MASKED: u32 = 1 << 16;
const TIMER_MODE: u32 = 0b11 << 17;
const ONE_SHOT: u32 = 0;
const PERIODIC: u32 = 1 << 17;
const DIVIDER_BITS: u32 = 0b1011;

const FIRST_VECTOR: u32 = 16;
const VECTORS: u32 = 256;
const MAX_POLLS: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct State {
    task_priority: u8,
    spurious: u32,
    /// None in x2APIC mode.
    addressing: Option<Addressing>,
    local_vectors: [Option<u32>; LOCAL_VECTORS.len()],
    divider: u32,
    initial_count: u32,
    pending_edges: [u32; 8],
}

#[derive(Serialize, Deserialize)]
struct Addressing {
    logical_id: u32,
    logical_model: u32,
    /// The guest may have been stopped between the two halves of a command.
    target: u32,
}

/// Whether no interrupt is in service, which is a state that cannot be written.
pub fn is_quiet(apic: &impl Registers) -> bool {
    bitmap(apic, IN_SERVICE) == [0; 8]
}

/// Changes nothing. It comes after the devices are saved, so that it has their last interrupts.
pub fn save(name: String, apic: &impl Registers, x2apic: bool) -> Result<Part, StateError> {
    if !is_quiet(apic) {
        return Err(StateError::Unmovable {
            device: name,
            reason: "an interrupt is in service".into(),
        });
    }
    let (requested, level) = (bitmap(apic, REQUESTED), bitmap(apic, LEVEL_TRIGGERED));
    let mut entries = local_vectors(apic).map(|(offset, _)| apic.read(offset));
    let state = State {
        task_priority: apic.read(TASK_PRIORITY) as u8,
        spurious: apic.read(SPURIOUS),
        addressing: (!x2apic).then(|| Addressing {
            logical_id: apic.read(LOGICAL_ID),
            logical_model: apic.read(LOGICAL_MODEL),
            target: apic.read(COMMAND_TARGET),
        }),
        local_vectors: core::array::from_fn(|_| entries.next()),
        divider: apic.read(DIVIDER),
        initial_count: apic.read(INITIAL_COUNT),
        pending_edges: core::array::from_fn(|n| requested[n] & !level[n]),
    };
    Ok(encode(name, VERSION, &state))
}

pub fn check(part: &Part) -> Result<(), StateError> {
    decode::<State>(part, VERSION).map(drop)
}

/// Takes an APIC as INIT or the firmware left it, on a CPU that has interrupts off. Pending level
/// interrupts are left for their devices to raise again.
pub fn restore(part: &Part, apic: &impl Registers, x2apic: bool) -> Result<(), StateError> {
    let state: State = decode(part, VERSION)?;
    let addressing = state.addressing.as_ref().filter(|_| !x2apic);
    let mut writable = VECTOR | ENABLED | if x2apic { 0 } else { NO_FOCUS };
    if apic.read(FEATURES) & CAN_WITHHOLD_EOI != 0 {
        writable |= WITHHOLD_EOI;
    }
    // A disabled APIC keeps its local vectors masked, and takes no interrupt.
    apic.write(SPURIOUS, state.spurious & writable | ENABLED);
    apic.write(INITIAL_COUNT, 0);
    end_interrupts(apic);
    apic.write(TASK_PRIORITY, state.task_priority.into());
    if let Some(addressing) = addressing {
        apic.write(LOGICAL_MODEL, addressing.logical_model);
        apic.write(LOGICAL_ID, addressing.logical_id);
    }
    for ((offset, writable), entry) in local_vectors(apic).zip(state.local_vectors) {
        if let Some(entry) = entry {
            apic.write(offset, entry & writable);
        }
    }
    apic.write(ERRORS, 0);
    let is_pending = |n: &u32| state.pending_edges[*n as usize / 32] >> (n % 32) & 1 != 0;
    for vector in (FIRST_VECTOR..VECTORS).filter(is_pending) {
        interrupt_self(apic, vector, x2apic);
    }
    if let Some(addressing) = addressing {
        apic.write(COMMAND_TARGET, addressing.target);
    }
    apic.write(DIVIDER, state.divider & DIVIDER_BITS);
    match apic.read(TIMER) & TIMER_MODE {
        PERIODIC => apic.write(INITIAL_COUNT, state.initial_count),
        // Even one that had run out, since its interrupt may have been on its way. An OS that is
        // woken early sets the timer again.
        ONE_SHOT => apic.write(INITIAL_COUNT, state.initial_count.min(1)),
        _ => {}
    }
    apic.write(SPURIOUS, state.spurious & writable);
    Ok(())
}

/// Does to it what an INIT does, but for the interrupts that are pending (11.4.7.3).
pub fn reset(apic: &impl Registers, x2apic: bool) {
    apic.write(INITIAL_COUNT, 0);
    apic.write(DIVIDER, 0);
    for (offset, _) in local_vectors(apic) {
        apic.write(offset, MASKED);
    }
    end_interrupts(apic);
    apic.write(TASK_PRIORITY, 0);
    if !x2apic {
        apic.write(LOGICAL_MODEL, u32::MAX);
        apic.write(LOGICAL_ID, 0);
    }
    apic.write(SPURIOUS, VECTOR);
}

fn end_interrupts(apic: &impl Registers) {
    for _ in (0..VECTORS).take_while(|_| !is_quiet(apic)) {
        apic.write(END_OF_INTERRUPT, 0);
    }
}

fn interrupt_self(apic: &impl Registers, vector: u32, x2apic: bool) {
    if x2apic {
        return apic.write(SELF_INTERRUPT, vector);
    }
    apic.write(COMMAND, TO_SELF | vector);
    for _ in (0..MAX_POLLS).take_while(|_| apic.read(COMMAND) & SENDING != 0) {
        core::hint::spin_loop();
    }
}

fn local_vectors(apic: &impl Registers) -> impl Iterator<Item = (usize, u32)> {
    let last = apic.read(FEATURES) >> 16 & 0xFF;
    LOCAL_VECTORS.into_iter().take(last as usize + 1)
}

fn bitmap(apic: &impl Registers, first: usize) -> [u32; 8] {
    core::array::from_fn(|n| apic.read(first + 0x10 * n))
}
