//! Where a queue's three parts are, and what is where in them.

use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};

use crate::{Area, Bytes, Fault, Memory};

pub const MAX_QUEUE_SIZE: u16 = 1024;

/// Offsets in the available and in the used ring.
pub(crate) const FLAGS: usize = 0;
pub(crate) const INDEX: usize = 2;
const ENTRIES: usize = 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Descriptor {
    pub address: u64,
    pub length: u32,
    pub flags: u16,
    pub next: u16,
}

impl Descriptor {
    pub const BYTES: usize = 16;
    pub const NEXT: u16 = VRING_DESC_F_NEXT as u16;
    pub const WRITE: u16 = VRING_DESC_F_WRITE as u16;
    pub const INDIRECT: u16 = VRING_DESC_F_INDIRECT as u16;

    #[inline]
    pub(crate) fn load(table: Bytes<'_>, number: u16) -> Result<Self, Fault> {
        let entry = table.part(usize::from(number) * Self::BYTES, Self::BYTES);
        let [address, rest] = entry.ok_or(Fault::Number)?.load_pair(0);
        Ok(Self {
            address,
            length: rest as u32,
            flags: (rest >> 32) as u16,
            next: (rest >> 48) as u16,
        })
    }

    #[inline]
    pub fn store(self, table: Bytes<'_>, number: u16) {
        let rest =
            u64::from(self.length) | u64::from(self.flags) << 32 | u64::from(self.next) << 48;
        let at = usize::from(number) * Self::BYTES;
        table.write(at, &self.address.to_le_bytes());
        table.write(at + 8, &rest.to_le_bytes());
    }
}

/// A queue's size, and the addresses of its parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Layout {
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
}

impl Layout {
    /// What [`at`](Self::at) takes, for a queue of any size.
    pub const BYTES: usize = 0x8000;

    /// The parts one after the other, each on pages of its own.
    pub const fn at(address: u64, size: u16) -> Self {
        Self {
            size,
            descriptors: address,
            available: address + 0x4000,
            used: address + 0x5000,
        }
    }
}

/// A [`Layout`] that has been checked.
#[derive(Clone)]
pub struct Rings {
    pub(crate) size: u16,
    pub(crate) descriptors: Area,
    pub(crate) available: Area,
    pub(crate) used: Area,
}

impl Rings {
    pub fn new(memory: &Memory, layout: Layout) -> Result<Self, Fault> {
        if !layout.size.is_power_of_two() || layout.size > MAX_QUEUE_SIZE {
            return Err(Fault::Ring);
        }
        let part = |address, bytes, alignment| {
            let area = memory.area(address, bytes).ok();
            let area = area.filter(|area| area.bytes().is_aligned(alignment));
            area.ok_or(Fault::Ring)
        };
        let size = usize::from(layout.size);
        Ok(Self {
            size: layout.size,
            descriptors: part(layout.descriptors, size * Descriptor::BYTES, 16)?,
            available: part(layout.available, ENTRIES + 2 * size + 2, 2)?,
            used: part(layout.used, ENTRIES + 8 * size + 2, 4)?,
        })
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    /// How many chains the device has given back, modulo 2¹⁶.
    #[inline]
    pub fn used_index(&self) -> u16 {
        self.used.bytes().load(INDEX)
    }

    #[inline]
    pub fn available_index(&self) -> u16 {
        self.available.bytes().load(INDEX)
    }

    #[inline]
    pub(crate) fn available_entry(&self, index: u16) -> usize {
        ENTRIES + 2 * usize::from(index & (self.size - 1))
    }

    #[inline]
    pub(crate) fn used_entry(&self, index: u16) -> usize {
        ENTRIES + 8 * usize::from(index & (self.size - 1))
    }

    /// In the available ring: the used index at which the driver wants an interrupt.
    pub(crate) fn used_event(&self) -> usize {
        ENTRIES + 2 * usize::from(self.size)
    }

    /// In the used ring: the available index at which the device wants a kick.
    pub(crate) fn available_event(&self) -> usize {
        ENTRIES + 8 * usize::from(self.size)
    }
}

/// Whether an index that went from `old` to `new` has passed `event` (section 2.7.7.2).
#[inline]
pub(crate) fn has_passed(event: u16, old: u16, new: u16) -> bool {
    new.wrapping_sub(event).wrapping_sub(1) < new.wrapping_sub(old)
}
