//! A ring of the guest's, as the card's registers describe it.

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, NotGuestMemory, Registers};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::regs::{self, Descriptor, ReceiveControl, TransmitCommand};
use crate::net::tenant::{ANNOUNCEMENTS, Borrowed, FRAME_BYTES, announcement};
use crate::register::Block;

const SLOT_BYTES: u32 = size_of::<Descriptor>() as u32;

/// Linux's longest ring, of packet-split descriptors, which take two each.
pub const MAX_SLOTS: u32 = 8192;

/// The card owns the slots from the head up to the tail.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ring {
    base: u64,
    bytes: u32,
    pub head: u16,
    pub tail: u16,
}

/// The registers of the ring at `base`.
pub fn registers<R: Clone>(card: &Block<R>, base: usize) -> Block<R> {
    let registers = card.registers.clone();
    Block { registers, base }
}

/// The sizes of the buffers that the two halves of a receive slot name, for even slots and for odd.
pub fn buffer_bytes(card: &Block<impl Registers>) -> [[u32; 2]; 2] {
    let control = card.get(regs::RECEIVE_CONTROL);
    if control.contains(ReceiveControl::PACKET_SPLIT) {
        let sizes = card.read(regs::SPLIT_SIZES).to_le_bytes();
        let [header, a, b, c] = sizes.map(u32::from);
        return [[header << 7, a << 10], [b << 10, c << 10]];
    }
    let field = |of: ReceiveControl| (control & of).bits() >> of.bits().trailing_zeros();
    let largest = match control.contains(ReceiveControl::LARGE_BUFFERS) {
        true => 32 << 10,
        false => 2 << 10,
    };
    let bytes = match field(ReceiveControl::FLEXIBLE_SIZE) {
        0 => largest >> field(ReceiveControl::BUFFER_SIZE),
        kibibytes => kibibytes << 10,
    };
    [[bytes, 0]; 2]
}

impl Ring {
    pub fn read(ring: &Block<impl Registers>) -> Self {
        Self {
            base: ring.read_address(regs::RING_BASE) & !0xF,
            bytes: ring.read(regs::RING_BYTES),
            head: ring.read(regs::RING_HEAD) as u16,
            tail: ring.read(regs::RING_TAIL) as u16,
        }
    }

    /// Its unit must be off.
    pub fn write(&self, ring: &Block<impl Registers>) {
        ring.write_address(regs::RING_BASE, self.base);
        ring.write(regs::RING_BYTES, self.bytes);
        ring.write(regs::RING_HEAD, self.head.into());
        ring.write(regs::RING_TAIL, self.tail.into());
    }

    /// The same ring, with nothing for the card to do at `slot`.
    pub fn empty_at(self, slot: u16) -> Self {
        let (head, tail) = (slot, slot);
        Self { head, tail, ..self }
    }

    pub fn place(&self) -> (u64, u32) {
        (self.base, self.bytes)
    }

    pub fn slots(&self) -> u32 {
        self.bytes / SLOT_BYTES
    }

    pub fn slot(&self, slot: u32) -> GuestPhys {
        GuestPhys(self.base).plus(u64::from(slot) * u64::from(SLOT_BYTES))
    }

    /// The slots from one up to another, around the end. None, if either is outside the ring.
    pub fn between(&self, from: u16, to: u16) -> impl Iterator<Item = u32> + use<> {
        let (count, from, slots) = (self.distance(from, to), u32::from(from), self.slots());
        (from..from + count).map(move |slot| slot % slots)
    }

    /// How many slots the card has.
    pub fn owned(&self) -> u32 {
        self.distance(self.head, self.tail)
    }

    /// Moves the head past so many slots, as the card would, and returns where the first is.
    pub fn take(&mut self, count: u16) -> Option<GuestPhys> {
        let (head, count) = (u32::from(self.head), u32::from(count));
        (self.owned() >= count).then(|| {
            self.head = ((head + count) % self.slots()) as u16;
            self.slot(head)
        })
    }

    fn distance(&self, from: u16, to: u16) -> u32 {
        let (from, to, slots) = (u32::from(from), u32::from(to), self.slots());
        match from.max(to) < slots {
            true => (to + slots - from) % slots,
            false => 0,
        }
    }

    /// The card writes each descriptor back.
    pub fn note(&self, log: &mut dyn DmaLog) {
        let bytes = self.slots().min(MAX_SLOTS) * SLOT_BYTES;
        log.note(GuestPhys(self.base), bytes.into());
    }

    /// Puts announcements in the slots before the tail of a drained transmit ring, and returns the
    /// first. A card that starts there ends where the guest expects it, and the head is written only
    /// once, as the manual demands (13.4.38).
    pub fn stage<M: GuestMemory>(&self, mac: [u8; 6], memory: &mut Borrowed<M>) -> Option<u16> {
        const FRAME_SLOTS: u32 = (FRAME_BYTES as u32).div_ceil(SLOT_BYTES);
        const NEEDED: u32 = ANNOUNCEMENTS as u32 + FRAME_SLOTS;
        let (slots, tail) = (self.slots(), u32::from(self.tail));
        if self.head != self.tail || tail >= slots || !(2 * NEEDED..=MAX_SLOTS).contains(&slots) {
            return None;
        }
        let first = ((tail + slots - ANNOUNCEMENTS as u32) % slots) as u16;
        // The frame goes in other idle slots, on whichever side they do not wrap.
        let frame = self.slot(tail.checked_sub(NEEDED).unwrap_or(tail));
        let descriptor = Descriptor {
            address: frame.0,
            length: FRAME_BYTES as u16,
            command: TransmitCommand::all().bits(),
            ..Descriptor::default()
        };
        let mut write = || -> Result<(), NotGuestMemory> {
            memory.overwrite(frame, &announcement(mac))?;
            let mut slots = self.between(first, self.tail);
            slots.try_for_each(|slot| memory.overwrite(self.slot(slot), descriptor.as_bytes()))
        };
        write().ok().map(|()| first)
    }
}
