//! The registers of one channel: ATA's own (ATA/ATAPI-7, volume 1, 5), and the bus master's
//! (SFF-8038i).

use core::ops::RangeInclusive;

use bitflags::bitflags;

use crate::register::Register;

// The command block.
pub const DATA: Register<u16> = Register::at(0);
pub const ERROR: Register<u8> = Register::at(1);
/// The features, the count and the three parts of the address. Each keeps its last two bytes.
pub const FIELDS: RangeInclusive<usize> = 1..=5;
pub const DEVICE: Register<u8> = Register::at(6);
/// Reading it acknowledges the interrupt.
pub const STATUS: Register<Status> = Register::at(7);
pub const COMMAND: Register<u8> = Register::at(7);

// The control block.
pub const ALTERNATE_STATUS: Register<Status> = Register::at(0);
pub const CONTROL: Register<Control> = Register::at(0);

// The bus master's block, of which the controller has one for each channel.
pub const DMA_COMMAND: Register<DmaCommand> = Register::at(0);
pub const DMA_STATUS: Register<DmaStatus> = Register::at(2);
pub const DMA_TABLE: Register = Register::at(4);
pub const DMA_BYTES: usize = 8;

/// In [`DEVICE`]: the second of the channel's two devices.
pub const SECOND_DEVICE: u8 = 1 << 4;
/// In [`DEVICE`]: bits that old devices need set.
pub const OBSOLETE_ONES: u8 = 0xA0;

bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Status: u8 {
        const ERROR = 1 << 0;
        const DATA_REQUEST = 1 << 3;
        const SEEK_COMPLETE = 1 << 4;
        const FAULT = 1 << 5;
        const READY = 1 << 6;
        const BUSY = 1 << 7;
    }

    #[derive(Clone, Copy, Default)]
    pub struct Control: u8 {
        const NO_INTERRUPT = 1 << 1;
        const RESET = 1 << 2;
        /// Reads show each field's earlier byte. Any write to the command block clears this.
        const HIGH_BYTE = 1 << 7;
    }

    #[derive(Clone, Copy)]
    pub struct DmaCommand: u8 {
        const START = 1 << 0;
        const TO_MEMORY = 1 << 3;
    }

    #[derive(Clone, Copy)]
    pub struct DmaStatus: u8 {
        const ACTIVE = 1 << 0;
        const ERROR = 1 << 1;
        /// Set by every interrupt of the channel, whether or not DMA was used.
        const INTERRUPT = 1 << 2;
        /// Cleared by writing ones.
        const EVENTS = 0b11 << 1;
        /// Only one of the two channels may do DMA at a time.
        const SIMPLEX = 1 << 7;
    }
}

impl Status {
    /// No device drives the bus. Only the busy bit has a resistor to pull it down, if that.
    pub fn is_floating(self) -> bool {
        (self | Self::BUSY).bits() == u8::MAX
    }

    /// Whether no command is under way, so that the command block may be written.
    pub fn is_quiet(self) -> bool {
        !self.intersects(Self::BUSY | Self::DATA_REQUEST) || self.is_floating()
    }

    pub fn has_failed(self) -> bool {
        self.intersects(Self::ERROR | Self::FAULT)
    }
}
