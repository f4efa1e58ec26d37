//! The management NIC's interrupt, as an NMI for one CPU.
//!
//! The guest owns every vector and may mask them all, so only an NMI will do. But a CPU holds one
//! at a time, and cannot tell whose. So the card is asked, and the alarm is off whenever an NMI of
//! the guest's may be waiting. One that comes in the microseconds while ours is held is lost.

use alloc::boxed::Box;
use core::mem;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_hal::PciFunction;
use lostwax_mediators::PciId;
use lostwax_mediators::net::{self, Message};
use lostwax_x86::ipi::ApicId;

use crate::machine::{apic, held};
use crate::smp::Cpu;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

static EXISTS: AtomicBool = AtomicBool::new(false);

/// Only the CPU that it [wakes](Self::wakes) may arm or reset it.
pub struct Alarm {
    card: Box<dyn net::Alarm>,
    cpu: ApicId,
    is_armed: bool,
}

impl Alarm {
    /// For the CPU that the firmware runs on, which is the one that an OS never takes offline.
    pub fn set_up(nic: &impl PciFunction, id: PciId) -> Option<Self> {
        let cpu = apic::id();
        let (address, data) = cpu.nmi_message();
        let card = net::alarm_for(id)?(nic, Message { address, data })?;
        EXISTS.store(true, Relaxed);
        Some(Self {
            card,
            cpu,
            is_armed: false,
        })
    }

    /// Whether the CPU's timer must wake a resident hypervisor, for want of one.
    pub fn is_replaced_by_timer() -> bool {
        Vendor::has_timer() && !EXISTS.load(Relaxed)
    }

    pub fn wakes(&self, cpu: &Cpu) -> bool {
        cpu.id == self.cpu
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// Forgets the frames that have come so far, which the caller is about to take.
    pub fn reset(&mut self) {
        self.card.disarm();
    }

    /// If an NMI of the guest's has come during this exit, that is left to bring the next turn.
    pub fn arm(&mut self) {
        match held::take_nmi() {
            true => Vendor::raise_nmi(),
            false => {
                self.card.arm();
                self.is_armed = true;
            }
        }
    }

    /// Takes the NMI that this CPU holds, if it is the alarm's. It is off afterwards either way.
    pub fn answer(&mut self, cpu: &Cpu) -> bool {
        let has_rung = self.wakes(cpu) && mem::take(&mut self.is_armed) && self.card.disarm();
        if has_rung {
            held::take_nmi();
        }
        has_rung
    }
}
