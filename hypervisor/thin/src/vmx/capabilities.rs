//! What this CPU's VT-x can do (SDM appendix A), and the controls that follow from it.

use alloc::vec;
use alloc::vec::Vec;

use lostwax_x86::memory_types::MemoryTypes;
use lostwax_x86::vmx::Allowed;

use crate::machine::msr::Msr;
use crate::vcpu::Requirement;

pub const FEATURE_CONTROL: Msr = Msr(0x3A);
pub const LOCKED: u64 = 1 << 0;
pub const VMX_ALLOWED: u64 = 1 << 2;

/// Its low 31 bits begin each control structure.
pub const BASIC: Msr = Msr(0x480);
const HAS_TRUE_CONTROLS: u64 = 1 << 55;

/// The bits that must be set while VT-x is on.
pub const CR0_FIXED: Msr = Msr(0x486);
pub const CR4_FIXED: Msr = Msr(0x488);

const MISCELLANEOUS: Msr = Msr(0x485);
const TIMER_SHIFT: u64 = 0x1F;
const HAS_STARTUP_WAIT: u64 = 1 << 8;

const TABLE_FEATURES: Msr = Msr(0x48C);
/// Four levels, write-back tables, and INVEPT of all contexts.
const BASIC_TABLES: u64 = 1 << 6 | 1 << 14 | 1 << 20 | 1 << 26;
const LARGE_PAGES: u64 = 0b11 << 16;
const DIRTY_BITS: u64 = 1 << 21;

pub mod pin {
    /// NMIs exit, and the guest's blocking of them is virtual.
    pub const NMIS: u32 = 1 << 3 | 1 << 5;
    pub const TIMER: u32 = 1 << 6;
}

pub mod primary {
    pub const TIME_OFFSET: u32 = 1 << 3;
    /// HLT and MWAIT.
    pub const SLEEP: u32 = 1 << 7 | 1 << 10;
    pub const TIMESTAMP: u32 = 1 << 12;
    pub const CR3: u32 = 0b11 << 15;
    pub const NMI_WINDOW: u32 = 1 << 22;
    /// Of ports and of MSRs.
    pub const MAPS: u32 = 1 << 25 | 1 << 28;
    pub const SECONDARY: u32 = 1 << 31;
}

mod secondary {
    pub const EPT: u32 = 1 << 1;
    pub const VPID: u32 = 1 << 5;
    pub const UNRESTRICTED: u32 = 1 << 7;
    /// RDTSCP, INVPCID, XSAVES, the user's waits and PCONFIG, which fault unless they are allowed.
    pub const INSTRUCTIONS: u32 = 1 << 3 | 1 << 12 | 1 << 20 | 1 << 26 | 1 << 27;
}

mod exit {
    /// Saves DR7, the PAT and EFER, and loads a 64-bit host with its own.
    pub const SWITCHES: u32 = 1 << 2 | 1 << 9 | 0b1111 << 18;
    pub const SHADOW_STACK: u32 = 1 << 28;
}

pub mod entry {
    pub const SWITCHES: u32 = 1 << 2 | 0b11 << 14;
    pub const LONG_MODE: u32 = 1 << 9;
    pub const SHADOW_STACK: u32 = 1 << 20;
}

/// One for each word of controls.
#[derive(Clone, Copy)]
pub struct Controls<T = u32> {
    pub pin: T,
    pub primary: T,
    pub secondary: T,
    pub exit: T,
    pub entry: T,
}

impl Controls<Allowed> {
    fn read() -> Self {
        let first = match BASIC.get() & HAS_TRUE_CONTROLS {
            0 => 0x481,
            _ => 0x48D,
        };
        let [pin, primary, exit, entry] =
            core::array::from_fn(|n| Allowed(Msr(first + n as u32).get()));
        let has_secondary = primary.has(primary::SECONDARY);
        Self {
            pin,
            primary,
            secondary: Allowed(if has_secondary { Msr(0x48B).get() } else { 0 }),
            exit,
            entry,
        }
    }
}

impl Controls {
    /// Those that never change. All else that [`requirements`] names may be added.
    pub fn fixed() -> Self {
        use secondary::{EPT, INSTRUCTIONS, UNRESTRICTED, VPID};
        let allowed = Controls::read();
        let primary = primary::TIME_OFFSET | primary::MAPS | primary::SECONDARY;
        Self {
            pin: allowed.pin.settle(0),
            primary: allowed.primary.settle(primary),
            secondary: (allowed.secondary).settle(EPT | VPID | UNRESTRICTED | INSTRUCTIONS),
            exit: allowed.exit.settle(exit::SWITCHES | exit::SHADOW_STACK),
            entry: allowed.entry.settle(entry::SWITCHES | entry::SHADOW_STACK),
        }
    }

    pub fn has_shadow_stack(&self) -> bool {
        self.entry & entry::SHADOW_STACK != 0
    }
}

/// The timer counts the changes of this bit of the time-stamp counter.
pub fn timer_shift() -> u32 {
    (MISCELLANEOUS.get() & TIMER_SHIFT) as u32
}

pub fn memory_types(address_bits: u32) -> MemoryTypes {
    MemoryTypes::read(|msr| Msr(msr).get(), address_bits)
}

/// Of a CPU that has VT-x. It reads no register that the CPU may lack.
pub fn requirements() -> Vec<Requirement> {
    if FEATURE_CONTROL.get() & (LOCKED | VMX_ALLOWED) == LOCKED {
        let cure = "VT-x is turned off; enable Intel virtualization in the firmware's settings";
        return vec![Requirement::new("VT-x", false, cure)];
    }
    let can = Controls::read();
    let has_ept = can.secondary.has(secondary::EPT);
    let tables = if has_ept { TABLE_FEATURES.get() } else { 0 };
    let exits = primary::TIME_OFFSET | primary::SLEEP | primary::TIMESTAMP | primary::MAPS;

    macro_rules! features {
        ($($name:literal: $is_there:expr,)*) => {
            [$(Requirement::new($name, $is_there, concat!("this CPU's VT-x has no ", $name))),*]
        };
    }
    let features = features! {
        "EPT": tables & BASIC_TABLES == BASIC_TABLES,
        "1 GiB pages in EPT": tables & LARGE_PAGES == LARGE_PAGES,
        "dirty bits in EPT": tables & DIRTY_BITS != 0,
        "unrestricted guest": can.secondary.has(secondary::UNRESTRICTED),
        "VPID": can.secondary.has(secondary::VPID),
        "preemption timer": can.pin.has(pin::TIMER),
        "virtual NMIs": can.pin.has(pin::NMIS) && can.primary.has(primary::NMI_WINDOW),
        "wait-for-SIPI state": MISCELLANEOUS.get() & HAS_STARTUP_WAIT != 0,
        "MSR and I/O bitmaps": can.primary.has(exits) && can.primary.can_clear(primary::CR3),
        "switching of EFER and PAT": can.exit.has(exit::SWITCHES) && can.entry.has(entry::SWITCHES),
    };
    let ranges = Requirement::new(
        "memory types",
        memory_types(crate::boot::address_bits()).ranges().is_some(),
        "the firmware has set an MTRR that covers several ranges; update the firmware",
    );
    let present = Requirement::new("VT-x", true, "");
    [present]
        .into_iter()
        .chain(features)
        .chain([ranges])
        .collect()
}
