//! Deciding whether the CPUs leave.
//!
//! Once one CPU has left, the hypervisor can keep nothing from the guest, so it must have said its
//! last word by then. For that word to be true, leaving is rehearsed first: each CPU waits for the
//! guest to stop where it could leave.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_wire::Stage;

use crate::crash::Lifeline;
use crate::exit::ports::TICK_PORTS;
use crate::guard::dma;
use crate::machine::apic::Apic;
use crate::machine::clock::{InstanceClock, Tsc};
use crate::machine::console;
use crate::platform::Platform;
use crate::residence::ticks;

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
    /// With no trap on the disk, until it is told to leave.
    Reside,
}

static ORDER: AtomicU8 = AtomicU8::new(Order::Mediate as u8);

impl Order {
    pub fn current() -> Self {
        [
            Self::Mediate,
            Self::Rehearse,
            Self::Leave,
            Self::Stay,
            Self::Reside,
        ][usize::from(ORDER.load(SeqCst))]
    }

    pub fn give(self) {
        ORDER.store(self as u8, SeqCst);
    }
}

/// The way from a release to the last word.
#[derive(Default)]
pub struct Departure {
    deadline: Option<Duration>,
    verdict: Option<Stage>,
}

impl Departure {
    /// Begins or goes on with the rehearsal. Yields what to tell the image service, once.
    pub fn rehearse(&mut self, service: &mut Lifeline) -> Option<Stage> {
        let (cpus, now) = (&Platform::get().cpus, Tsc.now());
        let deadline = *self.deadline.get_or_insert_with(|| {
            let was_resident = Order::current() == Order::Reside;
            Order::Rehearse.give();
            // An interrupt makes no CPU exit whose TLB still has the APIC's page as writable.
            if was_resident {
                cpus.kick_others();
            }
            Apic::current().wake_others();
            now + PATIENCE
        });
        self.verdict = match self.verdict {
            // Only the hypervisor keeps the clocks of an instance that has moved from jumping.
            None if InstanceClock::offset() != 0 => {
                log::info!(
                    "the instance has moved, so the hypervisor stays, idle, until the machine restarts"
                );
                console::drain(|line| service.log(line));
                Some(Stage::Stayed)
            }
            None if cpus.can_all_leave() => Some(Stage::Left),
            None if now >= deadline => {
                log::warn!(
                    "this guest gives the hypervisor no way out, so it stays, idle, until the \
                     machine restarts"
                );
                console::drain(|line| service.log(line));
                Some(Stage::Stayed)
            }
            _ => return None,
        };
        self.verdict
    }

    /// Acts on the verdict. Nothing may need mediating any more.
    pub fn conclude(self, service: Lifeline) {
        let Platform {
            controller,
            traps,
            cpus,
            ..
        } = Platform::get();
        let (is_leaving, apic) = (self.verdict == Some(Stage::Left), Apic::current());
        if is_leaving {
            log::info!("leaving");
        }
        service.close();
        controller.set_traps(traps, false);
        if is_leaving {
            dma::stop();
            TICK_PORTS
                .iter()
                .for_each(|&port| traps.set_port(port, false));
            Order::Leave.give();
            cpus.restart_parked(&apic);
            apic.wake_others();
        } else {
            Order::Stay.give();
            // Each has a stack to wipe.
            apic.wake_others();
            ticks::retire();
        }
    }
}
