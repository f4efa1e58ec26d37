//! Streams of bytes, for the serial port and the display.

use lostwax_virtq::Area;

use crate::register::{Register, block};

/// How many bytes have been written, and how many read, modulo 2³².
const HEAD: Register<u32> = Register::at(0x00);
const TAIL: Register<u32> = Register::at(0x40);
const DATA: usize = 0x1000;
const CAPACITY: usize = 0x1_0000;

/// One direction, with one writer and one reader. Neither believes the other's count.
#[derive(Clone)]
pub struct Channel(Area);

impl Channel {
    const BYTES: usize = DATA + CAPACITY;

    pub fn waiting(&self) -> usize {
        (HEAD.get(&self.0).wrapping_sub(TAIL.get(&self.0)) as usize).min(CAPACITY)
    }

    pub fn room(&self) -> usize {
        CAPACITY - self.waiting()
    }

    /// Returns how many bytes it took, which may be fewer than fit.
    pub fn write(&self, bytes: &[u8]) -> usize {
        let head = HEAD.get(&self.0);
        let at = head as usize % CAPACITY;
        let length = bytes.len().min(self.room()).min(CAPACITY - at);
        self.0.bytes().write(DATA + at, &bytes[..length]);
        HEAD.set(&self.0, head.wrapping_add(length as u32));
        length
    }

    /// Drops what does not fit.
    pub fn write_all(&self, bytes: &[u8]) {
        let first = self.write(bytes);
        self.write(&bytes[first..]);
    }

    /// The next bytes, which stay until they are [consumed](Self::consume).
    pub fn peek<'a>(&self, into: &'a mut [u8]) -> &'a [u8] {
        let at = TAIL.get(&self.0) as usize % CAPACITY;
        let length = into.len().min(self.waiting()).min(CAPACITY - at);
        self.0.bytes().read(DATA + at, &mut into[..length]);
        &into[..length]
    }

    pub fn consume(&self, bytes: usize) {
        TAIL.set(&self.0, TAIL.get(&self.0).wrapping_add(bytes as u32));
    }
}

/// Both directions.
#[derive(Clone)]
pub struct Line {
    pub to_base: Channel,
    pub to_board: Channel,
}

impl Line {
    pub(crate) const BYTES: usize = 2 * Channel::BYTES;

    pub(crate) fn at(outer: &Area, offset: usize) -> Self {
        let channel = |offset| Channel(block(outer, offset, Channel::BYTES));
        Self {
            to_base: channel(offset),
            to_board: channel(offset + Channel::BYTES),
        }
    }

    /// Empties and wipes both, while nobody else uses them.
    pub fn clear(&self) {
        self.to_base.0.bytes().zero();
        self.to_board.0.bytes().zero();
    }
}
