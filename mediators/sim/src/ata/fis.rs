//! ATA commands. An IDE channel hands them to its drives in this form too, as a SATA bridge does.

use crate::number;

pub const NOP: u8 = 0x00;
pub const DATA_SET_MANAGEMENT: u8 = 0x06;
pub const READ_SECTORS: u8 = 0x20;
pub const READ_SECTORS_EXT: u8 = 0x24;
pub const READ_DMA_EXT: u8 = 0x25;
pub const READ_MULTIPLE_EXT: u8 = 0x29;
pub const READ_LOG_EXT: u8 = 0x2F;
pub const WRITE_SECTORS: u8 = 0x30;
pub const WRITE_SECTORS_EXT: u8 = 0x34;
pub const WRITE_DMA_EXT: u8 = 0x35;
pub const WRITE_MULTIPLE_EXT: u8 = 0x39;
pub const WRITE_DMA_FUA_EXT: u8 = 0x3D;
pub const READ_QUEUED: u8 = 0x60;
pub const WRITE_QUEUED: u8 = 0x61;
pub const SEND_QUEUED: u8 = 0x64;
pub const PACKET: u8 = 0xA0;
pub const IDENTIFY_PACKET: u8 = 0xA1;
pub const READ_MULTIPLE: u8 = 0xC4;
pub const WRITE_MULTIPLE: u8 = 0xC5;
pub const SET_MULTIPLE: u8 = 0xC6;
pub const READ_DMA: u8 = 0xC8;
pub const WRITE_DMA: u8 = 0xCA;
pub const WRITE_MULTIPLE_FUA_EXT: u8 = 0xCE;
pub const STANDBY_IMMEDIATE: u8 = 0xE0;
pub const CHECK_POWER_MODE: u8 = 0xE5;
pub const FLUSH_EXT: u8 = 0xEA;
pub const IDENTIFY: u8 = 0xEC;
pub const SET_FEATURES: u8 = 0xEF;

/// The page of READ LOG EXT that tells which queued command failed.
pub const QUEUE_ERROR_LOG: u64 = 0x10;

/// How a command's data travels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Path {
    None,
    Dma,
    Pio,
    PioMultiple,
}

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

    /// A command with an address of 28 bits.
    pub fn short(opcode: u8, lba: u64, sectors: u8) -> Self {
        Self::command(opcode, lba & 0xFF_FFFF, sectors.into()).device(0xE0 | (lba >> 24) as u8)
    }

    pub fn trim(blocks: u16) -> Self {
        Self::command(DATA_SET_MANAGEMENT, 0, blocks).features(1)
    }

    pub fn set_write_cache(on: bool) -> Self {
        Self::command(SET_FEATURES, 0, 0).features(if on { 0x02 } else { 0x82 })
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
        let high = match self.is_short() {
            true => u64::from(self.0[7] & 0x0F),
            false => number(&self.0[8..11]),
        };
        number(&self.0[4..7]) | high << 24
    }

    pub fn tag(&self) -> Option<u8> {
        matches!(self.opcode(), 0x60..=0x65).then_some(self.0[12] >> 3)
    }

    pub fn is_command(&self) -> bool {
        self.0[1] & 0x80 != 0
    }

    /// Whether it reads sectors.
    pub fn is_read(&self) -> bool {
        matches!(
            self.opcode(),
            0x20 | 0x24 | 0x25 | 0x29 | 0x60 | 0xC4 | 0xC8
        )
    }

    /// Whether it writes sectors.
    pub fn is_write(&self) -> bool {
        matches!(
            self.opcode(),
            0x30 | 0x34 | 0x35 | 0x39 | 0x3D | 0x61 | 0xC5 | 0xCA | 0xCE
        )
    }

    pub fn is_trim(&self) -> bool {
        matches!(self.opcode(), DATA_SET_MANAGEMENT | SEND_QUEUED)
    }

    pub fn is_to_disk(&self) -> bool {
        self.is_write() || self.is_trim() || self.opcode() == PACKET
    }

    pub fn is_fua(&self) -> bool {
        match self.opcode() {
            WRITE_QUEUED => self.0[7] & 0x80 != 0,
            opcode => matches!(opcode, WRITE_DMA_FUA_EXT | WRITE_MULTIPLE_FUA_EXT),
        }
    }

    pub fn path(&self) -> Path {
        match self.opcode() {
            0x20 | 0x24 | 0x30 | 0x34 => Path::Pio,
            0x29 | 0x39 | 0xC4 | 0xC5 | 0xCE => Path::PioMultiple,
            IDENTIFY | IDENTIFY_PACKET | PACKET | READ_LOG_EXT => Path::Pio,
            _ if self.is_read() || self.is_to_disk() => Path::Dma,
            _ => Path::None,
        }
    }

    pub fn sectors(&self) -> u64 {
        let (count, most) = match self.tag() {
            Some(_) => (number(&[self.0[3], self.0[11]]), 1 << 16),
            None if self.is_short() => (self.0[12].into(), 1 << 8),
            None => (number(&self.0[12..14]), 1 << 16),
        };
        if count == 0 { most } else { count }
    }

    /// Whether its address has 28 bits.
    pub fn is_short(&self) -> bool {
        matches!(self.opcode(), 0x20 | 0x30 | 0xC4 | 0xC5 | 0xC8 | 0xCA)
    }
}

/// The data of a TRIM of these ranges, each an address and a number of sectors.
pub fn trim_list(ranges: &[(u64, u64)]) -> Vec<u8> {
    let mut list = Vec::new();
    for &(lba, sectors) in ranges {
        for done in (0..sectors).step_by(0xFFFF) {
            let count = (sectors - done).min(0xFFFF);
            list.extend(((lba + done) | count << 48).to_le_bytes());
        }
    }
    list.resize(list.len().max(1).next_multiple_of(512), 0);
    list
}
