//! The control window: what the board is, its power and its flash. Only `lostwax-board` maps it.

use lostwax_virtq::Area;

use crate::register::block;
use crate::{Line, Register};

pub const WINDOW_BYTES: usize = STAGING + MAX_FIRMWARE_BYTES;
pub const MAX_FIRMWARE_BYTES: usize = 16 << 20;

/// `IOBD`, and the version of the contract.
pub const IDENTITY: Register<u64> = Register::at(0x00);
pub const IDENTITY_VALUE: u64 = u64::from_le_bytes(*b"IOBD\x01\0\0\0");
pub const CPUS: Register<u32> = Register::at(0x08);
pub const MEMORY_MIB: Register<u32> = Register::at(0x0c);
/// 1 while the board is on.
pub const POWER: Register<u32> = Register::at(0x10);
pub const FLASH_BYTES: Register<u32> = Register::at(0x14);
/// Of the code that the next power-on runs. It never goes down.
pub const FIRMWARE_VERSION: Register<u64> = Register::at(0x18);
const MODEL: usize = 0x20;
pub const MODEL_BYTES: usize = 32;

/// The base writes the first three. The card writes the outcome, and then makes `TAIL` equal `HEAD`.
pub const COMMAND: Register<u32> = Register::at(0x80);
pub const ARGUMENT: Register<u64> = Register::at(0x88);
pub const HEAD: Register<u32> = Register::at(0x84);
pub const OUTCOME: Register<u32> = Register::at(0xc0);
pub const TAIL: Register<u32> = Register::at(0xc4);

const DISPLAY: usize = 0x1000;
const STAGING: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// The firmware tries the network before the disk, or does not try it.
    PowerOn {
        from_network: bool,
    },
    PowerOff,
    PowerButton,
    Nmi,
    /// Zeros the data window and the shadow memory. The board must be off.
    Clear,
    /// Puts back the factory's UEFI variables. The board must be off.
    EraseVariables,
    /// Takes `FLASH_BYTES` of code from the staging area, whole or not at all.
    Flash {
        version: u64,
    },
    /// Empties the display's line, and begins a new RFB session on it.
    OpenDisplay,
}

impl Command {
    /// For `COMMAND` and `ARGUMENT`.
    pub fn encode(self) -> (u32, u64) {
        match self {
            Self::PowerOn { from_network } => (1, from_network.into()),
            Self::PowerOff => (2, 0),
            Self::PowerButton => (3, 0),
            Self::Nmi => (4, 0),
            Self::Clear => (5, 0),
            Self::EraseVariables => (6, 0),
            Self::Flash { version } => (7, version),
            Self::OpenDisplay => (8, 0),
        }
    }

    pub fn decode(code: u32, argument: u64) -> Option<Self> {
        let (from_network, version) = (argument & 1 != 0, argument);
        let all = [
            Self::PowerOn { from_network },
            Self::PowerOff,
            Self::PowerButton,
            Self::Nmi,
            Self::Clear,
            Self::EraseVariables,
            Self::Flash { version },
            Self::OpenDisplay,
        ];
        all.into_iter().find(|command| command.encode().0 == code)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Outcome {
    Done = 0,
    Unknown = 1,
    /// The board is on, or off, and must be the other.
    WrongPower = 2,
    Rollback = 3,
    Failed = 4,
}

impl Outcome {
    pub fn decode(code: u32) -> Self {
        let all = [Self::Done, Self::Unknown, Self::WrongPower, Self::Rollback];
        let known = all.into_iter().find(|&outcome| outcome as u32 == code);
        known.unwrap_or(Self::Failed)
    }
}

/// ASCII, padded with zeros.
pub fn model(window: &Area) -> Area {
    block(window, MODEL, MODEL_BYTES)
}

pub fn display(window: &Area) -> Line {
    Line::at(window, DISPLAY)
}

pub fn staging(window: &Area) -> Area {
    block(window, STAGING, MAX_FIRMWARE_BYTES)
}
