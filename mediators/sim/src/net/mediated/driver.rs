//! A guest's driver. Like Linux's, it looks at its rings only after an interrupt.

use lostwax_hal::Width;

use super::Bench;
use crate::net::{Card, MAC};
use crate::number;

pub const CTRL: usize = 0x0000;
pub const VET: usize = 0x0038;
pub const ICR: usize = 0x00C0;
pub const IMS: usize = 0x00D0;
pub const RCTL: usize = 0x0100;
pub const TCTL: usize = 0x0400;
pub const RDBAL: usize = 0x2800;
pub const RDT: usize = 0x2818;
pub const TDBAL: usize = 0x3800;
pub const TDT: usize = 0x3818;

pub const CTRL_RST: u32 = 1 << 26;
pub const CTRL_VME: u32 = 1 << 30;

// A transmit descriptor's commands.
pub const EOP: u64 = 1 << 24;
pub const IC: u64 = 1 << 26;
pub const TSE: u64 = 1 << 26;
pub const DEXT: u64 = 1 << 29;
pub const VLE: u64 = 1 << 30;
const IFCS_RS: u64 = 1 << 25 | 1 << 27;
/// DEXT, with the type of a data descriptor.
pub const DATA: u64 = DEXT | 1 << 20;
// Its options.
pub const IXSM: u64 = 1 << 40;
pub const TXSM: u64 = 1 << 41;

pub const SLOTS: u64 = 16;
pub const RECEIVE_RING: u64 = 0x1000;
pub const TRANSMIT_RING: u64 = 0x2000;
const INCOMING: u64 = 0x3000;
pub const OUTGOING: u64 = 0xB000;
const BUFFER_BYTES: u64 = 2048;
const HEADER_BYTES: u64 = 128;

/// Of the receive descriptors. The 82540EM has only the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Legacy,
    Extended,
    Split,
}

pub struct Driver {
    pub bench: Bench,
    format: Format,
    /// In descriptors.
    received: u64,
    sent: u64,
    outgoing: u64,
    partial: Vec<u8>,
    /// The tag that the card has stripped from the last frame.
    pub tag: Option<u16>,
}

impl Driver {
    pub fn load(bench: Bench, format: Format) -> Self {
        let mut driver = Self {
            bench,
            format,
            received: 0,
            sent: 0,
            outgoing: 0,
            partial: Vec::new(),
            tag: None,
        };
        driver.reset();
        driver
    }

    pub fn reset(&mut self) {
        (self.received, self.sent) = (0, 0);
        (0..self.descriptors()).for_each(|n| self.refill(n));
        let (format, bench) = (self.format, &mut self.bench);
        bench.mediator.guest_configures(4, Width::Word, 0b110);
        bench.write(CTRL, CTRL_RST);
        assert_eq!(bench.read(CTRL) & CTRL_RST, 0);
        assert_eq!(bench.read(0x5400).to_le_bytes(), MAC[..4]);
        let (bytes, is_split) = (16 * SLOTS as u32, u32::from(format == Format::Split));
        #[rustfmt::skip]
        let writes = [
            (VET, 0x8100), (0x5008, u32::from(format != Format::Legacy) << 15), (0x2170, 0x0301),
            (RDBAL, RECEIVE_RING as u32), (0x2808, bytes), (RDT, SLOTS as u32 - 1 - is_split),
            (TDBAL, TRANSMIT_RING as u32), (0x3808, bytes), (TCTL, 2), (IMS, 0x81),
            // SECRC, BAM, DTYP, LPE and EN.
            (RCTL, 1 << 26 | 1 << 15 | is_split << 10 | 1 << 5 | 2),
        ];
        for (register, value) in writes {
            bench.write(register, value);
        }
    }

    pub fn set_bits(&mut self, register: usize, bits: u32) {
        let value = self.bench.read(register);
        self.bench.write(register, value | bits);
    }

    /// Queues a descriptor, by its two halves.
    pub fn post(&mut self, low: u64, high: u64) {
        let bytes = [low, high].map(u64::to_le_bytes);
        let at = TRANSMIT_RING + 16 * (self.sent % SLOTS);
        self.bench.ram.put(at, bytes.as_flattened());
        self.sent += 1;
    }

    /// Queues a buffer, with these bits in its descriptor's second half.
    pub fn post_buffer(&mut self, bytes: &[u8], bits: u64) {
        if self.outgoing + bytes.len() as u64 > 1 << 16 {
            self.outgoing = 0;
        }
        let at = OUTGOING + self.outgoing;
        self.outgoing += bytes.len() as u64;
        self.bench.ram.put(at, bytes);
        self.post(at, bits | IFCS_RS | bytes.len() as u64);
    }

    pub fn ring(&mut self) {
        self.bench.write(TDT, (self.sent % SLOTS) as u32);
    }

    /// Rings, and returns what reaches the wire until the card is at rest.
    pub fn flush(&mut self) -> Vec<Vec<u8>> {
        self.ring();
        let mut wire = self.bench.card.send();
        while self.acknowledge() {
            wire.extend(self.bench.card.send());
        }
        let last = TRANSMIT_RING + 16 * ((self.sent - 1) % SLOTS);
        assert_eq!(
            self.bench.ram.get(last + 12, 1),
            [1],
            "it was not completed"
        );
        wire
    }

    pub fn send(&mut self, frame: &[u8]) -> Vec<Vec<u8>> {
        self.post_buffer(frame, EOP);
        self.flush()
    }

    /// Handles interrupts until there is none, and returns the frames that have come.
    pub fn handle(&mut self) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        while self.acknowledge() {
            while let Some(is_last) = self.take_descriptor() {
                frames.extend(is_last.then(|| std::mem::take(&mut self.partial)));
            }
        }
        frames
    }

    pub fn receive(&mut self, frame: &[u8]) -> Vec<Vec<u8>> {
        self.bench.card.arrive(frame, false);
        self.handle()
    }

    fn acknowledge(&mut self) -> bool {
        let is_interrupting = self.bench.card.is_interrupting();
        if is_interrupting {
            let causes = self.bench.read(ICR);
            self.bench.write(ICR, causes);
        }
        is_interrupting
    }

    fn descriptors(&self) -> u64 {
        SLOTS / self.stride()
    }

    fn stride(&self) -> u64 {
        1 + u64::from(self.format == Format::Split)
    }

    /// Says whether it ends a frame.
    fn take_descriptor(&mut self) -> Option<bool> {
        let (n, ram) = (self.received % self.descriptors(), &self.bench.ram);
        let descriptor = ram.get(RECEIVE_RING + 16 * self.stride() * n, 32);
        let word = |at: usize| number(&descriptor[at..at + 2]) as usize;
        let (status, length) = match self.format {
            Format::Legacy => (word(12), word(8)),
            _ => (word(8), word(12)),
        };
        if status & 1 == 0 {
            return None;
        }
        let buffer = INCOMING + n * self.stride() * BUFFER_BYTES;
        self.partial.extend(ram.get(buffer, length));
        if self.format == Format::Split {
            self.partial
                .extend(ram.get(buffer + HEADER_BYTES, word(18)));
        }
        self.tag = (status & 8 != 0).then_some(word(14) as u16);
        self.received += 1;
        self.refill(n);
        self.bench.write(RDT, (n * self.stride()) as u32);
        Some(status & 2 != 0)
    }

    fn refill(&self, n: u64) {
        let (stride, is_split) = (self.stride(), self.format == Format::Split);
        let buffer = INCOMING + n * stride * BUFFER_BYTES;
        let page = if is_split { buffer + HEADER_BYTES } else { 0 };
        let bytes = [buffer, page, 0, 0].map(u64::to_le_bytes);
        let bytes = &bytes.as_flattened()[..16 * stride as usize];
        self.bench.ram.put(RECEIVE_RING + 16 * stride * n, bytes);
    }
}
