//! The ATA command set (ACS-3), whatever controller carries it.

use alloc::string::String;

use lostwax_hal::{Attachment, DiskInfo, Span};

pub const IDENTIFY_BYTES: usize = 512;

/// Bit 6 of the device field: the address is an LBA.
const LBA_MODE: u8 = 1 << 6;
/// Bit 7 of the device field, in a queued write.
const QUEUED_FUA: u8 = 1 << 7;

/// Table 206.
mod opcode {
    pub const DATA_SET_MANAGEMENT: u8 = 0x06;
    pub const READ_SECTORS: u8 = 0x20;
    pub const READ_SECTORS_EXT: u8 = 0x24;
    pub const READ_DMA_EXT: u8 = 0x25;
    pub const READ_MULTIPLE_EXT: u8 = 0x29;
    pub const WRITE_SECTORS: u8 = 0x30;
    pub const WRITE_SECTORS_EXT: u8 = 0x34;
    pub const WRITE_DMA_EXT: u8 = 0x35;
    pub const WRITE_MULTIPLE_EXT: u8 = 0x39;
    pub const WRITE_DMA_FUA_EXT: u8 = 0x3D;
    pub const READ_FPDMA_QUEUED: u8 = 0x60;
    pub const WRITE_FPDMA_QUEUED: u8 = 0x61;
    pub const SEND_FPDMA_QUEUED: u8 = 0x64;
    pub const RECEIVE_FPDMA_QUEUED: u8 = 0x65;
    pub const SMART: u8 = 0xB0;
    pub const READ_MULTIPLE: u8 = 0xC4;
    pub const WRITE_MULTIPLE: u8 = 0xC5;
    pub const READ_DMA: u8 = 0xC8;
    pub const WRITE_DMA: u8 = 0xCA;
    pub const WRITE_MULTIPLE_FUA_EXT: u8 = 0xCE;
    pub const STANDBY_IMMEDIATE: u8 = 0xE0;
    pub const STANDBY: u8 = 0xE2;
    pub const SLEEP: u8 = 0xE6;
    pub const FLUSH_CACHE: u8 = 0xE7;
    pub const FLUSH_CACHE_EXT: u8 = 0xEA;
    pub const IDENTIFY_DEVICE: u8 = 0xEC;
    pub const SET_FEATURES: u8 = 0xEF;

    /// Commands that neither return nor change user data.
    pub const HARMLESS: &[u8] = &[
        0x00, // NOP
        0x0B, // REQUEST SENSE DATA EXT
        0x10, // RECALIBRATE
        0x27, // READ NATIVE MAX ADDRESS EXT
        0x2F, // READ LOG EXT
        0x40, // READ VERIFY SECTORS
        0x42, // READ VERIFY SECTORS EXT
        0x47, // READ LOG DMA EXT
        0x5B, // TRUSTED NON-DATA
        0x5C, // TRUSTED RECEIVE
        0x5D, // TRUSTED RECEIVE DMA
        0x70, // SEEK
        0x90, // EXECUTE DEVICE DIAGNOSTIC
        0x91, // INITIALIZE DEVICE PARAMETERS
        0xA1, // IDENTIFY PACKET DEVICE
        0xC6, // SET MULTIPLE MODE
        0xE1, // IDLE IMMEDIATE
        0xE3, // IDLE
        0xE5, // CHECK POWER MODE
        0xF5, // SECURITY FREEZE LOCK
        0xF8, // READ NATIVE MAX ADDRESS
        IDENTIFY_DEVICE,
        RECEIVE_FPDMA_QUEUED,
    ];
}

const ENABLE_WRITE_CACHE: u8 = 0x02;
const DISABLE_WRITE_CACHE: u8 = 0x82;
/// It carries the SCT commands, one of which fills the disk.
const SMART_WRITE_LOG: u8 = 0xD6;

/// A sector's address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lba(pub u64);

/// How a command's completion is signalled. A stand-in must use the same protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Queued {
        tag: u8,
    },
    PioIn,
    /// Ends with a register FIS: DMA, PIO out and commands without data.
    Plain,
}

/// What a command would do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read(Span),
    Write {
        span: Span,
        fua: bool,
    },
    Flush,
    /// Flushes, and then stops the medium.
    SpinDown,
    SetWriteCache(bool),
    /// A hint that may be dropped.
    Trim,
    Harmless,
    /// It might reach user data in a way that we do not follow.
    Unknown,
}

/// A command's input fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Taskfile {
    pub command: u8,
    pub features: u16,
    pub count: u16,
    pub lba: Lba,
    pub device: u8,
}

impl Taskfile {
    pub fn identify() -> Self {
        Self::new(opcode::IDENTIFY_DEVICE, Lba(0), 0)
    }

    pub fn flush() -> Self {
        Self::new(opcode::FLUSH_CACHE_EXT, Lba(0), 0)
    }

    pub fn write(lba: Lba, sectors: u16) -> Self {
        Self::new(opcode::WRITE_DMA_EXT, lba, sectors)
    }

    pub fn read(protocol: Protocol, lba: Lba, sectors: u16) -> Self {
        match protocol {
            Protocol::Plain => Self::new(opcode::READ_DMA_EXT, lba, sectors),
            Protocol::PioIn => Self::new(opcode::READ_SECTORS_EXT, lba, sectors),
            Protocol::Queued { tag } => Self {
                features: sectors,
                ..Self::new(opcode::READ_FPDMA_QUEUED, lba, u16::from(tag) << 3)
            },
        }
    }

    fn new(command: u8, lba: Lba, count: u16) -> Self {
        Self {
            command,
            features: 0,
            count,
            lba,
            device: LBA_MODE,
        }
    }

    pub fn protocol(&self) -> Protocol {
        use opcode::*;
        match self.command {
            READ_FPDMA_QUEUED..=RECEIVE_FPDMA_QUEUED => Protocol::Queued {
                tag: self.count as u8 >> 3,
            },
            READ_SECTORS | READ_SECTORS_EXT | READ_MULTIPLE | READ_MULTIPLE_EXT => Protocol::PioIn,
            _ => Protocol::Plain,
        }
    }

    pub fn effect(&self, sector_bytes: u32) -> Effect {
        use opcode::*;
        // A count of 0 means one more than the field can hold.
        let span = |lba: u64, count: u16, most: u64| {
            let sectors = if count == 0 { most } else { count.into() };
            let sector_bytes = u64::from(sector_bytes);
            Span::new(lba * sector_bytes, sectors * sector_bytes)
        };
        let lba28 = self.lba.0 & 0xFF_FFFF | u64::from(self.device & 0x0F) << 24;
        let short = span(lba28, self.count & 0xFF, 1 << 8);
        let long = span(self.lba.0, self.count, 1 << 16);
        let queued = span(self.lba.0, self.features, 1 << 16);
        let write = |span, fua| Effect::Write { span, fua };

        match (self.command, self.features as u8) {
            (READ_FPDMA_QUEUED, _) => Effect::Read(queued),
            (WRITE_FPDMA_QUEUED, _) => write(queued, self.device & QUEUED_FUA != 0),
            (FLUSH_CACHE | FLUSH_CACHE_EXT, _) => Effect::Flush,
            (STANDBY | STANDBY_IMMEDIATE | SLEEP, _) => Effect::SpinDown,
            (SET_FEATURES, ENABLE_WRITE_CACHE) => Effect::SetWriteCache(true),
            (SET_FEATURES, DISABLE_WRITE_CACHE) => Effect::SetWriteCache(false),
            (SMART, SMART_WRITE_LOG) => Effect::Unknown,
            (SET_FEATURES | SMART, _) => Effect::Harmless,
            (DATA_SET_MANAGEMENT, _) => Effect::Trim,
            // The subcommand is in the count's high byte, and 0 is DATA SET MANAGEMENT.
            (SEND_FPDMA_QUEUED, _) if self.count >> 8 & 0x1F == 0 => Effect::Trim,
            (command, _) if HARMLESS.contains(&command) => Effect::Harmless,
            // Cylinders, heads and sectors.
            _ if self.device & LBA_MODE == 0 => Effect::Unknown,
            (READ_SECTORS | READ_MULTIPLE | READ_DMA, _) => Effect::Read(short),
            (READ_SECTORS_EXT | READ_MULTIPLE_EXT | READ_DMA_EXT, _) => Effect::Read(long),
            (WRITE_SECTORS | WRITE_MULTIPLE | WRITE_DMA, _) => write(short, false),
            (WRITE_SECTORS_EXT | WRITE_MULTIPLE_EXT | WRITE_DMA_EXT, _) => write(long, false),
            (WRITE_MULTIPLE_FUA_EXT | WRITE_DMA_FUA_EXT, _) => write(long, true),
            _ => Effect::Unknown,
        }
    }
}

/// Whether a completed write may still be lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteCache {
    Absent,
    Off,
    On,
}

/// Reads the answer to IDENTIFY DEVICE (table 45). A disk without 48-bit addresses yields `None`.
pub fn parse_identity(data: &[u8], attachment: Attachment) -> Option<(DiskInfo, WriteCache)> {
    let (words, _) = data.as_chunks::<2>();
    let word = |n: usize| u64::from(u16::from_le_bytes(words[n]));
    let bit = |n: usize, bit: u32| word(n) >> bit & 1 == 1;
    let text = |first: usize, last: usize| {
        let bytes = words[first..=last].iter().flat_map(|&[a, b]| [b, a]);
        let printable = bytes.filter(|byte| byte.is_ascii_graphic() || *byte == b' ');
        String::from(printable.map(char::from).collect::<String>().trim())
    };

    let long_sectors = word(106) >> 14 == 1 && bit(106, 12);
    let sector_bytes = match long_sectors {
        true => 2 * (word(117) | word(118) << 16),
        false => 512,
    };
    if !bit(83, 10) || !matches!(sector_bytes, 512 | 4096) {
        return None;
    }
    let info = DiskInfo {
        serial: text(10, 19),
        model: text(27, 46),
        wwn: bit(87, 8).then(|| (108..=111).fold(0, |wwn, n| wwn << 16 | u128::from(word(n)))),
        bytes: (word(100) | word(101) << 16 | word(102) << 32) * sector_bytes,
        sector_bytes: sector_bytes as u32,
        rotational: word(217) != 1,
        attachment,
    };
    let cache = match (bit(82, 5), bit(85, 5)) {
        (false, _) => WriteCache::Absent,
        (true, false) => WriteCache::Off,
        (true, true) => WriteCache::On,
    };
    Some((info, cache))
}
