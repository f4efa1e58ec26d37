//! Finds and sets the card's places in its two rings, which no register shows.
//!
//! The card tells them by which descriptors it uses, and they move only as it does so. So we borrow
//! the guest's rings, and have the card send frames to itself. This follows Fukai, Shinagawa and Kato,
//! "Live Migration in Bare-metal Clouds", 4.4 and 4.5, but in loopback, so that no peer is needed.

use lostwax_hal::{Board, GuestMemory, GuestPhys, Registers};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::WHOLE_FRAME;
use super::regs::{self, Descriptor, EepromMode, Flags, Poll, ReceiveConfig};
use super::ring::{Ring, Rings};
use crate::net::tenant::{ANNOUNCEMENTS, Borrowed, FRAME_BYTES, SEND, STRAY_RING, announcement};
use crate::register::Block;
use crate::state::{Refusal, within};

/// A local address that stands in for the guest's, so that no frame from the cable gets in.
const OURS: [u8; 6] = *b"\x02lostw";

// The frame that we send and the one that comes back share one of the guest's receive buffers.
const SINK_OFFSET: u64 = 64;
const SINK_BYTES: usize = 128;

const STUCK: Refusal = "it does not send or receive in loopback";

/// The slots that the card will use next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pointers {
    pub receive: u8,
    pub transmit: u8,
}

pub fn set_address(card: &Block<impl Registers>, [a, b, c, d, e, f]: [u8; 6]) {
    card.set(regs::EEPROM_COMMAND, EepromMode::UNLOCKED);
    card.write_address(regs::ADDRESS, u64::from_le_bytes([a, b, c, d, e, f, 0, 0]));
    card.set(regs::EEPROM_COMMAND, EepromMode::empty());
}

/// A running card in loopback. Its address and its two configurations are the caller's to put back.
pub struct Loop<'a, B: Board> {
    card: &'a Block<B::Registers>,
    memory: B::Memory,
    clock: B::Clock,
    rings: Rings,
    frame: GuestPhys,
    /// The card's place in the transmit ring, once that is known.
    next: usize,
    _borrowed: Borrowed<B::Memory>,
}

impl<'a, B: Board> Loop<'a, B> {
    /// The card must be letting no frame in, and have none to send.
    pub fn new(board: &B, card: &'a Block<B::Registers>, rings: Rings) -> Result<Self, Refusal> {
        let memory = board.memory();
        let first = rings.receive.load(&memory, 0).map_err(|_| STRAY_RING)?;
        let frame = GuestPhys(first.address);
        let mut borrowed = Borrowed::new(memory.clone());
        for ring in [rings.receive, rings.transmit] {
            let taken = borrowed.take(ring.base, ring.bytes());
            taken.map_err(|_| STRAY_RING)?;
        }
        let taken = borrowed.take(frame, SINK_OFFSET as usize + SINK_BYTES);
        taken.map_err(|_| "its driver has given it a buffer that is not in the guest's memory")?;
        let it = Self {
            card,
            memory,
            clock: board.clock(),
            rings,
            frame,
            next: 0,
            _borrowed: borrowed,
        };
        let mut dummy = announcement(OURS);
        dummy[..OURS.len()].copy_from_slice(&OURS);
        it.write(frame, &dummy);
        for slot in 0..rings.transmit.slots {
            it.describe(rings.transmit, slot, Flags::empty(), frame, 0);
        }
        set_address(card, OURS);
        let config = card.read(regs::TRANSMIT_CONFIG);
        card.write(regs::TRANSMIT_CONFIG, config | regs::LOOPBACK);
        Ok(it)
    }

    /// Leaves the card where it was, after a lap of each ring.
    pub fn find(mut self) -> Result<Pointers, Refusal> {
        // Given every slot but the last, the card sends from its place up to that one.
        let (ring, last) = (self.rings.transmit, self.rings.transmit.slots - 1);
        (0..last).for_each(|slot| self.give_frame(slot));
        self.card.set(regs::TRANSMIT_POLL, Poll::NORMAL_PRIORITY);
        self.awaits(ring, ring.before(last));
        let is_unused = |&slot: &usize| ring.card_owns(&self.memory, slot);
        let transmit = (0..last).take_while(is_unused).count();
        for slot in 0..last {
            self.describe(ring, slot, Flags::empty(), self.frame, 0);
        }
        self.next = last;
        let receive = self.receiving(|it| {
            // Given every slot, it puts one frame at its place.
            it.send()?;
            let ring = it.rings.receive;
            let is_filled = |slot| !ring.card_owns(&it.memory, slot);
            within(&it.clock, SEND, || (0..ring.slots).any(is_filled));
            let is_first = |&slot: &usize| is_filled(slot) && !is_filled(ring.before(slot));
            let place = (0..ring.slots).find(is_first).ok_or(STUCK)?;
            it.receive_up_to(place).map(|()| place)
        });
        self.send_up_to(transmit)?;
        Ok(Pointers {
            receive: receive? as u8,
            transmit: transmit as u8,
        })
    }

    /// Takes a card that is at the start of both rings. Its last steps are announcements on the cable.
    pub fn set(mut self, pointers: Pointers, mac: [u8; 6]) -> Result<(), Refusal> {
        let (receive, transmit) = (pointers.receive.into(), pointers.transmit.into());
        if receive >= self.rings.receive.slots || transmit >= self.rings.transmit.slots {
            return Err("its saved place is outside its ring");
        }
        self.receiving(|it| it.receive_up_to(receive))?;
        let ring = self.rings.transmit;
        self.send_up_to((0..ANNOUNCEMENTS).fold(transmit, |slot, _| ring.before(slot)))?;
        self.write(self.frame, &announcement(mac));
        let config = self.card.read(regs::TRANSMIT_CONFIG);
        self.card
            .write(regs::TRANSMIT_CONFIG, config & !regs::LOOPBACK);
        (0..ANNOUNCEMENTS).try_for_each(|_| self.send())
    }

    /// Gives the card the whole receive ring, and lets our frames in for a while.
    fn receiving<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (ring, sink) = (self.rings.receive, self.frame.plus(SINK_OFFSET));
        for slot in 0..ring.slots {
            self.describe(ring, slot, Flags::CARD_OWNS, sink, SINK_BYTES);
        }
        let closed = self.card.read(regs::RECEIVE_CONFIG) & !regs::ACCEPT_ANY;
        let open = closed | ReceiveConfig::ACCEPT_OURS.bits();
        self.card.write(regs::RECEIVE_CONFIG, open);
        let outcome = work(self);
        self.card.write(regs::RECEIVE_CONFIG, closed);
        outcome
    }

    /// One frame at a time, so that none is left in the card for the guest to find.
    fn receive_up_to(&mut self, place: usize) -> Result<(), Refusal> {
        let ring = self.rings.receive;
        let unfilled = |it: &Self| {
            let is_unfilled = |&slot: &usize| ring.card_owns(&it.memory, slot);
            (0..ring.slots).filter(is_unfilled).count()
        };
        for _ in 0..=ring.slots {
            if !ring.card_owns(&self.memory, ring.before(place)) {
                return Ok(());
            }
            let before = unfilled(self);
            self.send()?;
            if !within(&self.clock, SEND, || unfilled(self) < before) {
                break;
            }
        }
        Err(STUCK)
    }

    fn send_up_to(&mut self, place: usize) -> Result<(), Refusal> {
        let slots = self.rings.transmit.slots;
        (0..(place + slots - self.next) % slots).try_for_each(|_| self.send())
    }

    fn send(&mut self) -> Result<(), Refusal> {
        self.give_frame(self.next);
        self.card.set(regs::TRANSMIT_POLL, Poll::NORMAL_PRIORITY);
        if !self.awaits(self.rings.transmit, self.next) {
            return Err(STUCK);
        }
        self.next = (self.next + 1) % self.rings.transmit.slots;
        Ok(())
    }

    fn awaits(&self, ring: Ring, slot: usize) -> bool {
        within(&self.clock, SEND, || !ring.card_owns(&self.memory, slot))
    }

    fn give_frame(&self, slot: usize) {
        let flags = Flags::CARD_OWNS | WHOLE_FRAME;
        self.describe(self.rings.transmit, slot, flags, self.frame, FRAME_BYTES);
    }

    fn describe(&self, ring: Ring, slot: usize, mut flags: Flags, at: GuestPhys, bytes: usize) {
        flags.set(Flags::END_OF_RING, slot == ring.slots - 1);
        let descriptor = Descriptor {
            flags: flags.bits() | bytes as u32,
            vlan: 0,
            address: at.0,
        };
        // The flags last, since the card may act on them at once.
        let (flags, rest) = descriptor.as_bytes().split_at(size_of::<u32>());
        self.write(ring.slot(slot).plus(flags.len() as u64), rest);
        self.write(ring.slot(slot), flags);
    }

    /// All that we write was borrowed, and so is the guest's memory.
    fn write(&self, at: GuestPhys, bytes: &[u8]) {
        let _ = self.memory.write(at, bytes);
    }
}
