//! An ATA drive: what its commands do, whichever controller brings them.

use lostwax_hal::Span;

use super::fis::*;
use crate::medium::Medium;
use crate::{number, pattern};

/// More than 32 bits can count.
pub const SECTORS: u64 = 0x1_2345_6780;

/// The first sectors of a [`Drive::disk`] hold a pattern.
const PATTERNED: u64 = 128;

const ATA_SIGNATURE: u32 = 0x0000_0101;
const ATAPI_SIGNATURE: u32 = 0xEB14_0101;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The next command ends in an error.
    Abort,
    /// The drive stays busy until it is reset.
    Hang,
}

pub struct Drive {
    pub signature: u32,
    pub identity: [u16; 256],
    pub medium: Medium,
    pub fault: Option<Fault>,
    /// Whether a reset turns the write cache back on, and READ MULTIPLE's block size back to 16.
    pub forgetful: bool,
    /// Every command that it has run.
    pub log: Vec<Fis>,
    /// The tag of a queued command that failed. Until the host has asked, all else is aborted.
    failed_tag: Option<u8>,
}

impl Drive {
    pub fn on(medium: Medium, serial: &str) -> Self {
        let sector_bytes = medium.sector_bytes();
        let sectors = medium.bytes() / u64::from(sector_bytes);
        let mut identity = [0; 256];
        put_text(&mut identity[10..20], serial);
        put_text(&mut identity[27..47], "Simulated disk");
        identity[59] = 1 << 8 | 16;
        identity[82] = 1 << 5;
        identity[83] = 1 << 10;
        identity[85] = u16::from(medium.is_caching()) << 5;
        identity[87] = 1 << 8;
        identity[100..103].copy_from_slice(&[0, 16, 32].map(|shift| (sectors >> shift) as u16));
        identity[106] = 1 << 14 | u16::from(sector_bytes > 512) << 12;
        identity[108..112].copy_from_slice(&[0x5000, 0xC500, 0x1234, 0xABCD]);
        identity[117] = sector_bytes as u16 / 2;
        Self {
            signature: ATA_SIGNATURE,
            identity,
            medium,
            fault: None,
            forgetful: false,
            log: Vec::new(),
            failed_tag: None,
        }
    }

    /// A disk of [`SECTORS`], with its write cache on.
    pub fn disk(serial: &str, sector_bytes: usize) -> Self {
        let medium = Medium::new(SECTORS * sector_bytes as u64, sector_bytes as u32, true);
        let start = pattern(0, PATTERNED as usize * sector_bytes);
        medium.write(0, &start, true).expect("a sound medium");
        Self::on(medium, serial)
    }

    pub fn optical() -> Self {
        Self {
            signature: ATAPI_SIGNATURE,
            ..Self::on(Medium::new(1 << 20, 2048, false), "optical")
        }
    }

    pub fn with_word(mut self, word: usize, value: u16) -> Self {
        self.identity[word] = value;
        self
    }

    pub fn contents(&self, lba: u64, sectors: u64) -> Vec<u8> {
        self.medium.peek(self.span(lba, sectors))
    }

    pub fn is_untouched(&self) -> bool {
        !self.log.iter().any(Fis::is_to_disk)
    }

    /// The opcode and address of each command that it has run.
    pub fn commands(&self) -> Vec<(u8, u64)> {
        self.log
            .iter()
            .map(|fis| (fis.opcode(), fis.lba()))
            .collect()
    }

    pub fn reset(&mut self) {
        self.fault = None;
        self.failed_tag = None;
        if self.forgetful {
            self.identity[59] = 1 << 8 | 16;
            self.set_caching(true);
        }
    }

    /// How many bytes a command would move.
    pub fn length(&self, fis: Fis) -> usize {
        match fis.path() {
            Path::None => 0,
            _ if fis.is_read() || fis.is_write() => self.span(0, fis.sectors()).length as usize,
            _ if fis.is_trim() => 512 * fis.sectors() as usize,
            _ if fis.opcode() == PACKET => 12,
            _ => 512,
        }
    }

    /// Runs a command on the bytes of its buffers. Returns how many it moved, or `None` to abort.
    pub fn run(&mut self, fis: Fis, data: &mut [u8]) -> Option<usize> {
        self.log.push(fis);
        if !fis.is_command() {
            self.reset();
            return Some(0);
        }
        let reads_log = fis.opcode() == READ_LOG_EXT && fis.lba() == QUEUE_ERROR_LOG;
        if self.failed_tag.is_some() && !reads_log {
            return None;
        }
        let length = self.length(fis);
        let data = data
            .get_mut(..length)
            .filter(|_| self.fault.take().is_none());
        let result = data.and_then(|data| self.carry_out(fis, data));
        if result.is_none() {
            self.failed_tag = self.failed_tag.or(fis.tag());
        }
        result.map(|()| length)
    }

    fn carry_out(&mut self, fis: Fis, data: &mut [u8]) -> Option<()> {
        let span = self.span(fis.lba(), fis.sectors());
        let for_packets = matches!(fis.opcode(), PACKET | IDENTIFY_PACKET);
        match (fis.opcode(), fis.0[3]) {
            _ if for_packets != (self.signature == ATAPI_SIGNATURE) => return None,
            _ if fis.is_read() => data.copy_from_slice(&self.medium.read(span).ok()?),
            _ if fis.is_write() => self.medium.write(span.offset, data, fis.is_fua()).ok()?,
            _ if fis.is_trim() => {
                for entry in data.chunks(8).filter(|entry| entry[6..] != [0, 0]) {
                    let range = self.span(number(&entry[..6]), number(&entry[6..]));
                    self.medium.zero(range, false).ok()?;
                }
            }
            (NOP, _) => return None,
            (IDENTIFY | IDENTIFY_PACKET, _) => {
                data.copy_from_slice(self.identity.map(u16::to_le_bytes).as_flattened());
            }
            // Bit 7 says that no queued command has failed.
            (READ_LOG_EXT, _) => data[0] = self.failed_tag.take().unwrap_or(0x80),
            (FLUSH_EXT | STANDBY_IMMEDIATE, _) => self.medium.flush().ok()?,
            (SET_FEATURES, 0x02) => self.set_caching(true)?,
            (SET_FEATURES, 0x82) => self.set_caching(false)?,
            (SET_MULTIPLE, _) if !fis.0[12].is_power_of_two() => return None,
            (SET_MULTIPLE, _) => self.identity[59] = 1 << 8 | u16::from(fis.0[12]),
            _ => {}
        }
        Some(())
    }

    fn set_caching(&mut self, on: bool) -> Option<()> {
        self.medium.set_caching(on).ok()?;
        self.identity[85] = u16::from(on) << 5;
        Some(())
    }

    fn span(&self, lba: u64, sectors: u64) -> Span {
        let sector_bytes = u64::from(self.medium.sector_bytes());
        Span::new(lba * sector_bytes, sectors * sector_bytes)
    }
}

fn put_text(words: &mut [u16], text: &str) {
    let padded = format!("{text:width$}", width = 2 * words.len());
    for (word, pair) in words.iter_mut().zip(padded.as_bytes().chunks(2)) {
        *word = u16::from_be_bytes([pair[0], pair[1]]);
    }
}
