//! The registers and descriptors of the RTL8139C+ in its C+ mode, with the datasheet's names.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::register::Register;

/// In PCI configuration space. The older chips have the same id, and no descriptors.
pub const REVISION: Register<u8> = Register::at(0x08);
pub const FIRST_C_PLUS_REVISION: u8 = 0x20;

/// IDR0 to IDR5.
pub const ADDRESS: Register<u64> = Register::at(0x00);
/// MAR0 to MAR7: a bit for each hash of a multicast address.
pub const MULTICAST_FILTER: Register<u64> = Register::at(0x08);
/// DTCCR: where the card last wrote its counters, above six bits of command.
pub const COUNTER_DUMP: Register<u64> = Register::at(0x10);
/// TNPDS.
pub const TRANSMIT_RING: Register<u64> = Register::at(0x20);
/// THPDS.
pub const URGENT_RING: Register<u64> = Register::at(0x28);
/// CR.
pub const COMMAND: Register<Command> = Register::at(0x37);
/// IMR.
pub const INTERRUPT_MASK: Register<Events> = Register::at(0x3C);
/// ISR, whose bits are cleared by writing ones.
pub const INTERRUPT_STATUS: Register<Events> = Register::at(0x3E);
/// TCR.
pub const TRANSMIT_CONFIG: Register<TransmitConfig> = Register::at(0x40);
/// RCR.
pub const RECEIVE_CONFIG: Register<ReceiveConfig> = Register::at(0x44);
/// 9346CR.
pub const EEPROM_COMMAND: Register<EepromMode> = Register::at(0x50);
/// CONFIG1, CONFIG3 and CONFIG5, in which a driver sets up power management and waking.
pub const CONFIGS: [Register<u8>; 3] = [Register::at(0x52), Register::at(0x59), Register::at(0xD8)];
/// MULINT.
pub const EARLY_INTERRUPTS: Register<u16> = Register::at(0x5C);
/// TPPoll.
pub const TRANSMIT_POLL: Register<Poll> = Register::at(0xD9);
/// C+CR.
pub const C_PLUS_COMMAND: Register<CPlusCommand> = Register::at(0xE0);
/// RDSAR.
pub const RECEIVE_RING: Register<u64> = Register::at(0xE4);
/// ETTHR: how much of a frame the card fetches before it starts to send.
pub const TRANSMIT_THRESHOLD: Register<u8> = Register::at(0xEC);

/// Leaves a slow bus the least chance of an underrun.
pub const HIGHEST_THRESHOLD: u8 = 0x3F;

pub const COUNTER_BYTES: u64 = 64;

/// In [`TRANSMIT_CONFIG`]: frames go to the card's own receiver, and not to the cable.
pub const LOOPBACK: u32 = 3 << 17;

/// In [`RECEIVE_CONFIG`]: all the bits that let some kind of frame in.
pub const ACCEPT_ANY: u32 = 0x3F;

pub const MAX_DESCRIPTORS: usize = 64;

/// With its check sequence. The card calls a longer frame an error.
pub const LONGEST_FRAME: usize = 4096;

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Command: u8 {
        const TRANSMIT = 1 << 2;
        const RECEIVE = 1 << 3;
        const RESET = 1 << 4;
    }

    pub struct EepromMode: u8 {
        /// The address and the CONFIG registers take writes.
        const UNLOCKED = 3 << 6;
    }

    pub struct Events: u16 {
        const NO_RECEIVE_DESCRIPTOR = 1 << 4;
        const RECEIVE_FIFO_OVERFLOW = 1 << 6;
    }

    pub struct TransmitConfig: u32 {
        const BURSTS_OF_1024 = 6 << 8;
        const STANDARD_GAP = 3 << 24;
    }

    pub struct ReceiveConfig: u32 {
        const ACCEPT_OURS = 1 << 1;
        const ACCEPT_MULTICAST = 1 << 2;
        const ACCEPT_BROADCAST = 1 << 3;
        const BURSTS_OF_256 = 4 << 8;
        const FIFO_THRESHOLD_512 = 5 << 13;
    }

    pub struct Poll: u8 {
        const NORMAL_PRIORITY = 1 << 6;
    }

    pub struct CPlusCommand: u16 {
        const TRANSMIT = 1 << 0;
        const RECEIVE = 1 << 1;
        const MULTIPLE_READ_WRITE = 1 << 3;
        const DUAL_ADDRESS_CYCLES = 1 << 4;
    }

    #[derive(Clone, Copy)]
    pub struct Flags: u32 {
        /// Of the buffer as we give it, and of the frame and its check sequence once received.
        const LENGTH = 0x1FFF;
        const RECEIVE_ERROR = 1 << 20;
        const FIFO_OVERFLOW = 1 << 22;
        const LAST_SEGMENT = 1 << 28;
        const FIRST_SEGMENT = 1 << 29;
        const END_OF_RING = 1 << 30;
        const CARD_OWNS = 1 << 31;
    }
}

#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    pub flags: u32,
    pub vlan: u32,
    pub address: u64,
}
