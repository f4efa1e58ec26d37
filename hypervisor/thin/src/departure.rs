//! Deciding whether the CPUs leave.
//!
//! Once one CPU has left, the hypervisor can keep nothing from the guest, so it must have said its
//! last word by then. For that word to be true, leaving is rehearsed first: each CPU waits for the
//! guest to stop where it could leave.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::{GuestPhys, HostPhys};
use lostwax_wire::Stage;

use crate::exit::msr;
use crate::exit::ports::TICK_PORTS;
use crate::machine::apic::{self, Apic};
use crate::machine::msr::Msr;
use crate::platform::Platform;
use crate::vcpu::{Permit, Traps};

/// Long enough for a kernel to get from its boot loader to its own address space.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Order {
    Mediate,
    Rehearse,
    Leave,
    /// With no NIC, no key and next to no traps, until the machine restarts.
    Stay,
}

static ORDER: AtomicU8 = AtomicU8::new(Order::Mediate as u8);

impl Order {
    pub fn current() -> Self {
        [Self::Mediate, Self::Rehearse, Self::Leave, Self::Stay][usize::from(ORDER.load(SeqCst))]
    }

    fn give(self) {
        ORDER.store(self as u8, SeqCst);
    }
}

pub struct Rehearsal {
    deadline: Duration,
}

impl Rehearsal {
    pub fn begin(now: Duration) -> Self {
        Order::Rehearse.give();
        Apic::current().wake_others();
        Self {
            deadline: now + PATIENCE,
        }
    }

    /// What to tell the image service, once that is known.
    pub fn verdict(&self, now: Duration) -> Option<Stage> {
        match Platform::get().cpus.can_all_leave() {
            true => Some(Stage::Left),
            false => (now >= self.deadline).then_some(Stage::Stayed),
        }
    }
}

/// Acts on a verdict. Nothing may need mediating any more.
pub fn conclude(verdict: Stage) {
    let Platform {
        controller,
        traps,
        cpus,
        ..
    } = Platform::get();
    controller.set_traps(traps, false);
    TICK_PORTS
        .iter()
        .for_each(|&port| traps.set_port(port, false));
    if verdict == Stage::Left {
        Order::Leave.give();
        let apic = Apic::current();
        cpus.restart_parked(&apic);
        apic.wake_others();
    } else {
        Order::Stay.give();
        // Each has a stack to wipe.
        Apic::current().wake_others();
        msr::of_apic().for_each(|msr| traps.set_msr_writes(msr, false));
        let apic = apic::page_of(Msr::APIC_BASE.get());
        traps.set_page(GuestPhys(apic), HostPhys(apic), Permit::Everything);
    }
}
