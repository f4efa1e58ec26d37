//! Commands, and what each would do.

use lostwax_hal::Span;

use super::opcode;

/// Bit 6 of the device field: the address is an LBA.
const LBA_MODE: u8 = 1 << 6;
/// Bit 7 of the device field, in a queued write.
const QUEUED_FUA: u8 = 1 << 7;

const ENABLE_WRITE_CACHE: u8 = 0x02;
const DISABLE_WRITE_CACHE: u8 = 0x82;
/// It carries the SCT commands, one of which fills the disk.
const SMART_WRITE_LOG: u8 = 0xD6;
/// The only function of DATA SET MANAGEMENT.
const TRIM: u8 = 0x01;
/// After a queued command has failed, a disk aborts all others until this log has been read.
const QUEUE_ERROR_LOG: u8 = 0x10;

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

/// How a read or a write moves its data over a parallel ATA cable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DataPath {
    Dma,
    /// Through the data register, a sector at a time.
    Pio,
    /// Likewise, in blocks of the size that SET MULTIPLE MODE chose.
    PioMultiple,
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
    /// Its data is a list of ranges.
    Trim {
        blocks: u16,
    },
    Harmless,
    /// It might reach user data in a way that we do not follow.
    Unknown,
}

impl Effect {
    /// Whether the gate may need the command's data.
    pub fn moves_data(self) -> bool {
        matches!(self, Self::Read(_) | Self::Write { .. } | Self::Trim { .. })
    }

    /// Whether the command may write to its buffers.
    pub fn may_fill(self) -> bool {
        matches!(self, Self::Read(_) | Self::Harmless)
    }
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

    /// Succeeds at once, and changes nothing.
    pub fn check_power_mode() -> Self {
        Self::new(opcode::CHECK_POWER_MODE, Lba(0), 0)
    }

    pub fn disable_write_cache() -> Self {
        Self::set_features(DISABLE_WRITE_CACHE, 0)
    }

    pub fn set_features(subcommand: u8, count: u8) -> Self {
        Self {
            features: subcommand.into(),
            ..Self::new(opcode::SET_FEATURES, Lba(0), count.into())
        }
    }

    pub fn set_multiple_mode(sectors: u8) -> Self {
        Self::new(opcode::SET_MULTIPLE_MODE, Lba(0), sectors.into())
    }

    pub fn write(lba: Lba, sectors: u16, fua: bool) -> Self {
        match fua {
            true => Self::new(opcode::WRITE_DMA_FUA_EXT, lba, sectors),
            false => Self::new(opcode::WRITE_DMA_EXT, lba, sectors),
        }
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

    pub fn data_path(&self) -> DataPath {
        use opcode::*;
        match self.command {
            READ_SECTORS | READ_SECTORS_EXT | WRITE_SECTORS | WRITE_SECTORS_EXT => DataPath::Pio,
            READ_MULTIPLE | READ_MULTIPLE_EXT => DataPath::PioMultiple,
            WRITE_MULTIPLE | WRITE_MULTIPLE_EXT | WRITE_MULTIPLE_FUA_EXT => DataPath::PioMultiple,
            _ => DataPath::Dma,
        }
    }

    pub fn reads_queue_error_log(&self) -> bool {
        matches!(
            self.command,
            opcode::READ_LOG_EXT | opcode::READ_LOG_DMA_EXT
        ) && self.lba.0 as u8 == QUEUE_ERROR_LOG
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
        let trim = |blocks| match blocks {
            0 => Effect::Unknown,
            _ => Effect::Trim { blocks },
        };

        match (self.command, self.features as u8) {
            (READ_FPDMA_QUEUED, _) => Effect::Read(queued),
            (WRITE_FPDMA_QUEUED, _) => write(queued, self.device & QUEUED_FUA != 0),
            (FLUSH_CACHE | FLUSH_CACHE_EXT, _) => Effect::Flush,
            (STANDBY | STANDBY_IMMEDIATE | SLEEP, _) => Effect::SpinDown,
            (SET_FEATURES, ENABLE_WRITE_CACHE) => Effect::SetWriteCache(true),
            (SET_FEATURES, DISABLE_WRITE_CACHE) => Effect::SetWriteCache(false),
            (SMART, SMART_WRITE_LOG) => Effect::Unknown,
            (SET_FEATURES | SMART, _) => Effect::Harmless,
            (DATA_SET_MANAGEMENT, TRIM) => trim(self.count),
            // The subcommand is in the count's high byte, and 0 is DATA SET MANAGEMENT.
            (SEND_FPDMA_QUEUED, _) if self.count >> 8 & 0x1F == 0 => trim(self.features),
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
