//! Reads and writes through the data register.
//!
//! The gate may need a write's data before it decides, and that only comes once a disk asks for
//! it. So we play the disk at the data register, where every access is trapped anyway, and keep a
//! piece of the transfer in memory. Each piece goes to the gate, and to or from the disk by DMA.
//! Each interrupt that the guest expects is that of a real command: the DMA, or a stand-in.

use alloc::vec;
use core::cell::RefCell;

use lostwax_hal::{DmaBuffer, Gate, NotGuestMemory, Payload, Span, Ticket, Verdict};

use crate::storage::ata::{Drive, Effect, Petition, Protocol, Taskfile, Transfer};

/// The longest piece, and the longest block that SET MULTIPLE MODE can choose.
pub const PIECE_SECTORS: u8 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The guest may read or write a block.
    Moving,
    /// The piece waits for the gate.
    Asking,
    /// The next block waits for its interrupt.
    Announcing,
    /// The disk has the command whose interrupt that will be.
    Running,
    /// The command waits for the interrupt that ends it in an error.
    Failing,
    Done,
}

pub struct Pio {
    pub taskfile: Taskfile,
    pub step: Step,
    /// Whether it is FUA, if it is a write.
    write: Option<bool>,
    /// The current piece, and all after it.
    rest: Span,
    piece_bytes: u64,
    block_bytes: usize,
    /// How much of the piece the guest has moved.
    moved: usize,
    petition: Option<Petition>,
}

impl Pio {
    /// Yields `None` unless it is a read or a write, in blocks of a size that a disk could have.
    pub fn new(taskfile: Taskfile, sector_bytes: u32, block_sectors: u8) -> Option<Self> {
        let (rest, write, step) = match taskfile.effect(sector_bytes) {
            Effect::Read(span) => (span, None, Step::Asking),
            // A write's first block has no interrupt.
            Effect::Write { span, fua } => (span, Some(fua), Step::Moving),
            _ => return None,
        };
        block_sectors.is_power_of_two().then_some(Self {
            taskfile,
            step,
            write,
            rest,
            piece_bytes: u64::from(PIECE_SECTORS) * u64::from(sector_bytes),
            block_bytes: usize::from(block_sectors) * sector_bytes as usize,
            moved: 0,
            petition: None,
        })
    }

    /// Moves a word of a read to the guest. Out of turn, the bus floats.
    pub fn read_word(&mut self, piece: &mut DmaBuffer) -> u16 {
        if self.step != Step::Moving || self.write.is_some() {
            return u16::MAX;
        }
        let word = piece.load(self.moved);
        self.count_word();
        word
    }

    pub fn write_word(&mut self, piece: &mut DmaBuffer, word: u16) {
        if self.step == Step::Moving && self.write.is_some() {
            piece.store(self.moved, word);
            self.count_word();
        }
    }

    pub fn judge(
        &mut self,
        drive: &Drive,
        ticket: Ticket,
        piece: &mut DmaBuffer,
        gate: &mut dyn Gate,
    ) -> Verdict {
        let span = self.piece();
        let effect = match self.write {
            Some(fua) => Effect::Write { span, fua },
            None => Effect::Read(span),
        };
        let payload = InMemory(RefCell::new(piece.bytes(0, span.length as usize)));
        let petition = self.petition.get_or_insert(Petition::new(effect));
        petition.judge(drive, ticket, &payload, gate)
    }

    /// The command that moves the piece between memory and the disk.
    pub fn transfer(&self, drive: &Drive, piece: &DmaBuffer) -> Transfer {
        let span = self.piece();
        let (lba, sectors) = drive.sectors(span);
        Transfer {
            taskfile: match self.write {
                Some(fua) => Taskfile::write(lba, sectors, fua),
                None => Taskfile::read(Protocol::Plain, lba, sectors),
            },
            to_disk: self.write.is_some(),
            regions: vec![(piece.address(0), span.length as usize)],
        }
    }

    /// The real command has succeeded.
    pub fn announced(&mut self) {
        self.step = Step::Moving;
        if self.moved as u64 == self.piece().length {
            self.next_piece(Step::Moving);
        }
    }

    fn count_word(&mut self) {
        self.moved += size_of::<u16>();
        match (self.moved as u64 == self.piece().length, self.write) {
            (true, Some(_)) => self.step = Step::Asking,
            (true, None) => self.next_piece(Step::Asking),
            (false, _) if self.moved.is_multiple_of(self.block_bytes) => {
                self.step = Step::Announcing
            }
            (false, _) => {}
        }
    }

    fn piece(&self) -> Span {
        Span::new(self.rest.offset, self.rest.length.min(self.piece_bytes))
    }

    fn next_piece(&mut self, step: Step) {
        let piece = self.piece();
        self.rest = Span::new(piece.end(), self.rest.length - piece.length);
        (self.moved, self.petition) = (0, None);
        self.step = if self.rest.length == 0 {
            Step::Done
        } else {
            step
        };
    }
}

struct InMemory<'a>(RefCell<&'a mut [u8]>);

impl InMemory<'_> {
    fn with(
        &self,
        at: u64,
        length: usize,
        copy: impl FnOnce(&mut [u8]),
    ) -> Result<(), NotGuestMemory> {
        let mut bytes = self.0.borrow_mut();
        let part = bytes
            .get_mut(at as usize..)
            .and_then(|tail| tail.get_mut(..length));
        part.map(copy).ok_or(NotGuestMemory)
    }
}

impl Payload for InMemory<'_> {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        self.with(at, into.len(), |part| into.copy_from_slice(part))
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.with(at, from.len(), |part| part.copy_from_slice(from))
    }
}
