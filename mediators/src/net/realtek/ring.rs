//! The rings of the guest's, which only a mark in their last descriptor brings to an end.

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, NotGuestMemory};

use super::regs::{Descriptor, Flags, MAX_DESCRIPTORS};
use crate::net::tenant::STRAY_RING;
use crate::state::Refusal;

const SLOT_BYTES: usize = size_of::<Descriptor>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ring {
    pub base: GuestPhys,
    /// At least one.
    pub slots: usize,
}

impl Ring {
    pub fn find(memory: &impl GuestMemory, base: u64) -> Result<Self, Refusal> {
        let base = GuestPhys(base);
        for slots in 1..=MAX_DESCRIPTORS {
            let ring = Self { base, slots };
            let last = ring.load(memory, slots - 1).map_err(|_| STRAY_RING)?;
            if last.flags & Flags::END_OF_RING.bits() != 0 {
                return Ok(ring);
            }
        }
        Err("its driver has given it a ring with no end within 64 descriptors")
    }

    pub fn bytes(&self) -> usize {
        self.slots * SLOT_BYTES
    }

    pub fn slot(&self, slot: usize) -> GuestPhys {
        self.base.plus((slot * SLOT_BYTES) as u64)
    }

    pub fn before(&self, slot: usize) -> usize {
        (slot + self.slots - 1) % self.slots
    }

    /// The slots that a write reaches.
    pub fn under(self, at: GuestPhys, bytes: u8) -> impl Iterator<Item = usize> {
        let index = |at: GuestPhys| at.0.saturating_sub(self.base.0).min(self.bytes() as u64);
        let (from, to) = (index(at) as usize, index(at.plus(bytes.into())) as usize);
        from / SLOT_BYTES..to.div_ceil(SLOT_BYTES)
    }

    pub fn load(
        &self,
        memory: &impl GuestMemory,
        slot: usize,
    ) -> Result<Descriptor, NotGuestMemory> {
        memory.load(self.slot(slot))
    }

    pub fn card_owns(&self, memory: &impl GuestMemory, slot: usize) -> bool {
        let descriptor = self.load(memory, slot);
        descriptor.is_ok_and(|it| it.flags & Flags::CARD_OWNS.bits() != 0)
    }

    /// Notes the buffer of a receive descriptor, if the card has filled it.
    pub fn note_filled(&self, memory: &impl GuestMemory, slot: usize, log: &mut dyn DmaLog) {
        if let Ok(descriptor) = self.load(memory, slot)
            && descriptor.flags & Flags::CARD_OWNS.bits() == 0
        {
            let bytes = descriptor.flags & Flags::LENGTH.bits();
            log.note(GuestPhys(descriptor.address), bytes.into());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rings {
    pub receive: Ring,
    pub transmit: Ring,
}
