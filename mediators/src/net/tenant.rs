//! What the state modules of the guest's NICs have in common.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Board, GuestMemory, GuestPhys, NotGuestMemory, PAGE_BYTES, Registers};

use crate::pci;
use crate::register::Block;
use crate::state::{Function, Refusal};

/// For a card to store the frames that it has already taken in.
pub const DRAIN: Duration = Duration::from_millis(1);
/// For a card to send a ring of short frames, even at 10 Mbit/s.
pub const SEND: Duration = Duration::from_millis(10);

/// More than one, in case a switch drops it.
pub const ANNOUNCEMENTS: usize = 3;
pub const FRAME_BYTES: usize = 60;

pub const REARRANGED: Refusal = "its driver set it up anew during the copy; try again";
pub const STRAY_RING: Refusal = "its driver has given it a ring that is not in the guest's memory";

/// A card's registers as the guest has mapped them.
pub struct Mapped<R> {
    pub start: u64,
    pub card: Block<R>,
}

impl<R: Registers + Clone> Mapped<R> {
    /// None for a card that is asleep or does not decode, and so has no state worth moving.
    pub fn find<B>(board: &B, function: &Function, bar: u8, bytes: u64) -> Option<Self>
    where
        B: Board<Registers = R>,
    {
        let start = pci::memory_bar(&board.config(function.address), bar)?;
        let card = Block::new(board.mapped(start..start + bytes));
        Some(Self { start, card })
    }
}

pub fn page_of(address: u64) -> GuestPhys {
    GuestPhys(address & !(PAGE_BYTES as u64 - 1))
}

/// A broadcast that shows the switches where an address is now, and that hosts ignore: the request
/// of a station for its own IP address (RFC 903).
pub fn announcement(mac: [u8; 6]) -> [u8; FRAME_BYTES] {
    const REVERSE_REQUEST: [u8; 10] = [0x80, 0x35, 0, 1, 0x08, 0x00, 6, 4, 0, 3];
    let fields: [&[u8]; 6] = [&[0xFF; 6], &mac, &REVERSE_REQUEST, &mac, &[0; 4], &mac];
    let mut bytes = fields.into_iter().flatten().copied();
    core::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// Memory that we use while the guest is stopped, and that is as before once this is dropped.
///
/// Our own would not do: a card can only be moved along the guest's rings by using those rings.
pub struct Borrowed<M: GuestMemory> {
    memory: M,
    originals: Vec<(GuestPhys, Vec<u8>)>,
}

impl<M: GuestMemory> Borrowed<M> {
    pub fn new(memory: M) -> Self {
        let originals = Vec::new();
        Self { memory, originals }
    }

    /// Takes a range for us or the card to write.
    pub fn take(&mut self, at: GuestPhys, bytes: usize) -> Result<(), NotGuestMemory> {
        let mut original = vec![0; bytes];
        self.memory.read(at, &mut original)?;
        self.originals.push((at, original));
        Ok(())
    }

    pub fn overwrite(&mut self, at: GuestPhys, with: &[u8]) -> Result<(), NotGuestMemory> {
        self.take(at, with.len())?;
        self.memory.write(at, with)
    }
}

impl<M: GuestMemory> Drop for Borrowed<M> {
    fn drop(&mut self) {
        // Backwards, since ranges may overlap. What could not be written was not changed.
        for (at, original) in self.originals.iter().rev() {
            let _ = self.memory.write(*at, original);
        }
    }
}
