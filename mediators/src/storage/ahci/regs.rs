//! The registers of an AHCI controller. Section numbers are those of AHCI 1.3.1.

use bitflags::bitflags;

use crate::register::Register;

// 3.1
pub const CAPABILITIES: Register = Register::at(0x00);
pub const HOST_CONTROL: Register<HostControl> = Register::at(0x04);
pub const HOST_INTERRUPTS: Register = Register::at(0x08);
pub const PORTS_IMPLEMENTED: Register = Register::at(0x0C);
pub const COALESCING: Register<Coalescing> = Register::at(0x14);
pub const COALESCED_PORTS: Register = Register::at(0x18);

pub const FIRST_PORT: usize = 0x100;
pub const PORT_BYTES: usize = 0x80;

// 3.3
pub const COMMAND_LIST: Register<u64> = Register::at(0x00);
pub const RECEIVED_FIS: Register<u64> = Register::at(0x08);
pub const INTERRUPTS: Register<Interrupts> = Register::at(0x10);
pub const INTERRUPT_ENABLE: Register<Interrupts> = Register::at(0x14);
pub const COMMAND: Register<Command> = Register::at(0x18);
pub const TASK_FILE: Register<TaskFile> = Register::at(0x20);
pub const SIGNATURE: Register = Register::at(0x24);
pub const LINK_STATUS: Register<Link> = Register::at(0x28);
pub const LINK_CONTROL: Register<Link> = Register::at(0x2C);
pub const LINK_ERRORS: Register = Register::at(0x30);
pub const ACTIVE: Register = Register::at(0x34);
pub const ISSUED: Register = Register::at(0x38);
pub const NOTIFICATIONS: Register = Register::at(0x3C);

/// In [`SIGNATURE`]: a disk, and not an optical drive or a port multiplier.
pub const ATA_SIGNATURE: u32 = 0x0000_0101;
pub const ATAPI_SIGNATURE: u32 = 0xEB14_0101;

bitflags! {
    #[derive(Clone, Copy)]
    pub struct HostControl: u32 {
        const RESET = 1 << 0;
        const AHCI_ENABLE = 1 << 31;
    }

    #[derive(Clone, Copy)]
    pub struct Coalescing: u32 {
        const ENABLE = 1 << 0;
    }

    #[derive(Clone, Copy)]
    pub struct Interrupts: u32 {
        /// The FISes that end a command: register, PIO setup and set device bits.
        const COMPLETIONS = 1 << 0 | 1 << 1 | 1 << 3;
        const INTERFACE_ERROR = 1 << 27;
        const BUS_DATA_ERROR = 1 << 28;
        const BUS_ERROR = 1 << 29;
        const TASK_FILE_ERROR = 1 << 30;
        /// After these the port does nothing more until it is restarted (6.2.2).
        const FATAL = 0xF << 27;
    }

    #[derive(Clone, Copy)]
    pub struct Command: u32 {
        const START = 1 << 0;
        const LIST_OVERRIDE = 1 << 3;
        const FIS_RECEIVE = 1 << 4;
        const FIS_RUNNING = 1 << 14;
        const LIST_RUNNING = 1 << 15;
        /// Fields that trigger an action when written: the list override and the link's power.
        const TRIGGERS = 1 << 3 | 0xF << 28;
    }

    #[derive(Clone, Copy)]
    pub struct TaskFile: u32 {
        const ERROR = 1 << 0;
        const DATA_REQUEST = 1 << 3;
        const BUSY = 1 << 7;
    }

    /// The status and the control register, whose DET fields lie alike.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Link: u32 {
        const DETECTION = 0xF;
        const CONTROL_RESET = 0x1;
        const STATUS_ESTABLISHED = 0x3;
        /// Any of the power-saving states, from which a command wakes the link.
        const STATUS_ASLEEP = 0xE << 8;
    }
}

/// Whether a register changes only in the bits that are written as ones.
pub fn acts_on_ones(offset: usize) -> bool {
    match offset.checked_sub(FIRST_PORT) {
        None => offset == HOST_INTERRUPTS.offset,
        Some(offset) => [
            INTERRUPTS.offset,
            LINK_ERRORS.offset,
            ACTIVE.offset,
            ISSUED.offset,
            NOTIFICATIONS.offset,
        ]
        .contains(&(offset % PORT_BYTES)),
    }
}

/// The numbers of the set bits, from the lowest.
pub fn each_bit(mask: u32) -> impl Iterator<Item = u8> {
    (0..32).filter(move |bit| mask >> bit & 1 == 1)
}
