//! A SATA drive, and the commands that it is sent.

use std::collections::HashMap;

use crate::{number, pattern};

pub const READ_SECTORS_EXT: u8 = 0x24;
pub const READ_DMA_EXT: u8 = 0x25;
pub const WRITE_DMA_EXT: u8 = 0x35;
pub const READ_QUEUED: u8 = 0x60;
pub const WRITE_QUEUED: u8 = 0x61;
pub const FLUSH_EXT: u8 = 0xEA;
pub const IDENTIFY: u8 = 0xEC;
pub const SET_FEATURES: u8 = 0xEF;

/// More than 32 bits can count.
pub const SECTORS: u64 = 0x1_2345_6780;

/// A register FIS from host to device.
#[derive(Debug, Clone, Copy)]
pub struct Fis(pub [u8; 20]);

impl Fis {
    pub fn command(opcode: u8, lba: u64, count: u16) -> Self {
        let mut fis = [0; 20];
        fis[..3].copy_from_slice(&[0x27, 0x80, opcode]);
        fis[4..7].copy_from_slice(&lba.to_le_bytes()[..3]);
        fis[8..11].copy_from_slice(&lba.to_le_bytes()[3..6]);
        fis[12..14].copy_from_slice(&count.to_le_bytes());
        Self(fis).device(0x40)
    }

    pub fn queued(opcode: u8, tag: u8, lba: u64, sectors: u16) -> Self {
        Self::command(opcode, lba, u16::from(tag) << 3).features(sectors)
    }

    /// One half of a software reset.
    pub fn control(reset: bool) -> Self {
        let mut fis = [0; 20];
        (fis[0], fis[15]) = (0x27, u8::from(reset) << 2);
        Self(fis)
    }

    pub fn features(mut self, features: u16) -> Self {
        [self.0[3], self.0[11]] = features.to_le_bytes();
        self
    }

    pub fn device(mut self, device: u8) -> Self {
        self.0[7] = device;
        self
    }

    pub fn opcode(&self) -> u8 {
        self.0[2]
    }

    pub fn lba(&self) -> u64 {
        number(&self.0[4..7]) | number(&self.0[8..11]) << 24
    }

    pub fn tag(&self) -> Option<u8> {
        matches!(self.opcode(), 0x60..=0x65).then_some(self.0[12] >> 3)
    }

    pub fn is_write(&self) -> bool {
        matches!(self.opcode(), WRITE_DMA_EXT | WRITE_QUEUED)
    }

    fn sectors(&self) -> u64 {
        let count = match self.tag() {
            Some(_) => number(&[self.0[3], self.0[11]]),
            None => number(&self.0[12..14]),
        };
        if count == 0 { 1 << 16 } else { count }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The next command ends in an error.
    Abort,
    /// The drive stays busy until its link is reset.
    Hang,
}

pub struct Drive {
    pub signature: u32,
    pub identity: [u16; 256],
    pub fault: Option<Fault>,
    /// Every command that it has run.
    pub log: Vec<Fis>,
    sector_bytes: usize,
    written: HashMap<u64, Vec<u8>>,
}

impl Drive {
    /// A disk with its write cache on.
    pub fn disk(serial: &str, sector_bytes: usize) -> Self {
        let mut identity = [0; 256];
        put_text(&mut identity[10..20], serial);
        put_text(&mut identity[27..47], "Simulated disk");
        identity[82] = 1 << 5;
        identity[83] = 1 << 10;
        identity[85] = 1 << 5;
        identity[87] = 1 << 8;
        identity[100..103].copy_from_slice(&[0, 16, 32].map(|shift| (SECTORS >> shift) as u16));
        identity[106] = 1 << 14 | u16::from(sector_bytes > 512) << 12;
        identity[108..112].copy_from_slice(&[0x5000, 0xC500, 0x1234, 0xABCD]);
        identity[117] = sector_bytes as u16 / 2;
        Self {
            signature: 0x0000_0101,
            identity,
            fault: None,
            log: Vec::new(),
            sector_bytes,
            written: HashMap::new(),
        }
    }

    pub fn optical() -> Self {
        let signature = 0xEB14_0101;
        Self {
            signature,
            ..Self::disk("optical", 2048)
        }
    }

    pub fn with_word(mut self, word: usize, value: u16) -> Self {
        self.identity[word] = value;
        self
    }

    /// Sectors that were never written hold a pattern.
    pub fn contents(&self, lba: u64, sectors: u64) -> Vec<u8> {
        let sector = |lba| match self.written.get(&lba) {
            Some(bytes) => bytes.clone(),
            None => pattern(lba, self.sector_bytes),
        };
        let sectors: Vec<_> = (lba..lba + sectors).map(sector).collect();
        sectors.concat()
    }

    pub fn is_untouched(&self) -> bool {
        self.written.is_empty()
    }

    /// Runs a command on the bytes of its buffers. Returns how many it moved, or `None` to abort.
    pub fn run(&mut self, fis: Fis, data: &mut [u8]) -> Option<usize> {
        self.log.push(fis);
        if self.fault.take().is_some() {
            return None;
        }
        let (lba, sectors) = (fis.lba(), fis.sectors());
        let length = match fis.opcode() {
            IDENTIFY => 512,
            READ_SECTORS_EXT | READ_DMA_EXT | READ_QUEUED | WRITE_DMA_EXT | WRITE_QUEUED => {
                (lba + sectors <= SECTORS).then_some(sectors as usize * self.sector_bytes)?
            }
            _ => return Some(0),
        };
        let data = data.get_mut(..length)?;
        if fis.opcode() == IDENTIFY {
            data.copy_from_slice(self.identity.map(u16::to_le_bytes).as_flattened());
        } else if fis.is_write() {
            let sectors = data.chunks(self.sector_bytes).map(<[u8]>::to_vec);
            self.written.extend((lba..).zip(sectors));
        } else {
            data.copy_from_slice(&self.contents(lba, sectors));
        }
        Some(length)
    }
}

fn put_text(words: &mut [u16], text: &str) {
    let padded = format!("{text:width$}", width = 2 * words.len());
    for (word, pair) in words.iter_mut().zip(padded.as_bytes().chunks(2)) {
        *word = u16::from_be_bytes([pair[0], pair[1]]);
    }
}
