//! Section numbers are those of Intel's 8254x Software Developer's Manual. What only the 82576 has
//! goes by its name in that chip's datasheet.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::register::Register;

// 13.4
pub const CONTROL: Register<Control> = Register::at(0x0000);
pub const STATUS: Register<DeviceStatus> = Register::at(0x0008);
pub const EEPROM_CONTROL: Register<EepromControl> = Register::at(0x0010);
pub const EEPROM_READ: Register = Register::at(0x0014);
pub const EXTENDED_CONTROL: Register<ExtendedControl> = Register::at(0x0018);
pub const PHY_ACCESS: Register<PhyAccess> = Register::at(0x0020);
/// VET.
pub const TAG_TYPE: Register = Register::at(0x0038);
pub const INTERRUPT_CAUSES: Register<Interrupts> = Register::at(0x00C0);
pub const INTERRUPT_CAUSE_SET: Register<Interrupts> = Register::at(0x00C8);
pub const INTERRUPT_MASK_SET: Register<Interrupts> = Register::at(0x00D0);
pub const INTERRUPT_MASK_CLEAR: Register = Register::at(0x00D8);
pub const RECEIVE_CONTROL: Register<ReceiveControl> = Register::at(0x0100);
pub const TRANSMIT_CONTROL: Register<TransmitControl> = Register::at(0x0400);
pub const TRANSMIT_GAP: Register = Register::at(0x0410);
/// MTA: a bit for each hash of a multicast address, in this many registers.
pub const MULTICAST_TABLE: usize = 0x5200;
pub const MULTICAST_TABLE_REGISTERS: usize = 128;
pub const RECEIVE_ADDRESS: Register<u64> = Register::at(0x5400);
/// The next two of the exact filters, which take multicast addresses too (3.2.1).
pub const GROUP_ADDRESSES: [Register<u64>; 2] = [Register::at(0x5408), Register::at(0x5410)];
/// VFTA: a bit for each VLAN.
pub const VLAN_TABLE: usize = 0x5600;
pub const MANAGEMENT_CONTROL: Register = Register::at(0x5820);

pub const RECEIVE_RING: usize = 0x2800;
pub const TRANSMIT_RING: usize = 0x3800;

// The registers of either ring.
pub const RING_BASE: Register<u64> = Register::at(0x00);
pub const RING_BYTES: Register = Register::at(0x08);
pub const RING_HEAD: Register = Register::at(0x10);
pub const RING_TAIL: Register = Register::at(0x18);

// The 82574's own, by their names in its datasheet.
/// EIAC: the causes that an MSI-X message clears.
pub const AUTO_CLEAR: Register<Interrupts> = Register::at(0x00DC);
/// PSRCTL: the sizes of the four buffers of a packet-split descriptor, a byte for each.
pub const SPLIT_SIZES: Register = Register::at(0x2170);
/// TDLEN1.
pub const SECOND_TRANSMIT_RING_BYTES: Register = Register::at(0x3908);
/// RFCTL.
pub const RECEIVE_FORMAT: Register<ReceiveFormat> = Register::at(0x5008);
/// MRQC.
pub const RECEIVE_QUEUES: Register<ReceiveQueues> = Register::at(0x5818);

/// EIMC.
pub const EXTENDED_INTERRUPT_MASK_CLEAR: Register = Register::at(0x1528);
/// RLPML, which counts the check sequence.
pub const LONGEST_PACKET: Register = Register::at(0x5004);
/// SRRCTL, among the receive ring's registers. Its low bits are the buffers' size in KiB.
pub const RECEIVE_LAYOUT: Register = Register::at(0x0C);
/// RXDCTL or TXDCTL, among either ring's registers.
pub const QUEUE_CONTROL: Register<QueueControl> = Register::at(0x28);
/// SWSM, which guards [`CLAIMS`].
pub const SEMAPHORE: Register<Semaphore> = Register::at(0x5B50);
/// SW_FW_SYNC: what drivers are using, and in its high half what the firmware is.
pub const CLAIMS: Register = Register::at(0x5B5C);

/// In [`CLAIMS`]. The second port's is the next bit.
pub const FIRST_PHY_CLAIM: u32 = 1 << 1;
pub const FIRMWARE_CLAIMS_SHIFT: u32 = 16;

/// In [`RECEIVE_LAYOUT`]: the type of descriptor.
pub const ADVANCED_ONE_BUFFER: u32 = 1 << 25;

// An advanced receive descriptor is given like a legacy one, and comes back with these fields.
pub const ADVANCED_STATUS: usize = 8;
pub const ADVANCED_LENGTH: usize = 12;

// In the 8254x's [`EEPROM_READ`], whose second byte is the address and whose high half the word.
pub const EEPROM_START: u32 = 1 << 0;
pub const EEPROM_DONE: u32 = 1 << 4;

/// In [`RECEIVE_ADDRESS`].
pub const ADDRESS_VALID: u64 = 1 << 63;

/// The inter-packet gaps of IEEE 802.3 on copper (13.4.34).
pub const COPPER_GAP: u32 = 10 | 8 << 10 | 6 << 20;

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Control: u32 {
        /// Of the 82574.
        const STOP_MASTERING = 1 << 2;
        const SET_LINK_UP = 1 << 6;
        const RESET = 1 << 26;
        const SEND_PAUSES = 1 << 28;
        /// The card strips VLAN tags, and inserts those that it is asked to.
        const TAGS = 1 << 30;
        const RESET_PHY = 1 << 31;
    }

    #[derive(Clone, Copy)]
    pub struct EepromControl: u32 {
        const CLOCK = 1 << 0;
        const SELECT = 1 << 1;
        const INPUT = 1 << 2;
        const OUTPUT = 1 << 3;
        const REQUESTED = 1 << 6;
        const GRANTED = 1 << 7;
        /// It has 256 words, and not 64.
        const LARGE = 1 << 9;
        /// All that a driver sets.
        const DRIVEN = 0b111 | 1 << 6;
    }

    pub struct ExtendedControl: u32 {
        /// To detect the speed, and to reload the EEPROM. Each clears itself.
        const COMMANDS = 1 << 12 | 1 << 13;
        /// Of the 82574: reading the causes masks them.
        const AUTO_MASK = 1 << 27;
    }

    pub struct ReceiveFormat: u32 {
        const EXTENDED = 1 << 15;
    }

    pub struct ReceiveQueues: u32 {
        const SEVERAL = 0b11;
    }

    #[derive(Clone, Copy)]
    pub struct Interrupts: u32 {
        const TRANSMITTED = 1 << 0;
        const LINK_CHANGED = 1 << 2;
        /// RXT0, which comes with no delay after a reset.
        const RECEIVED = 1 << 7;
        /// RxQ0 and TxQ0, which stand for the two above under MSI-X.
        const FIRST_QUEUES = 1 << 20 | 1 << 22;
        const ASSERTED = 1 << 31;
    }

    pub struct DeviceStatus: u32 {
        const LINK_UP = 1 << 1;
        const SECOND_PORT = 1 << 2;
        const MASTERING = 1 << 19;
    }

    /// The low half is a value for the PHY's control register (IEEE 802.3, 22.2.4.1).
    #[derive(Clone, Copy)]
    pub struct PhyAccess: u32 {
        const RESTART_NEGOTIATION = 1 << 9;
        const ENABLE_NEGOTIATION = 1 << 12;
        const REGISTER = 0x1F << 16;
        const INTERNAL_PHY = 1 << 21;
        const WRITE = 1 << 26;
        const READ = 1 << 27;
        const READY = 1 << 28;
    }

    #[derive(Clone, Copy)]
    pub struct Semaphore: u32 {
        const AMONG_DRIVERS = 1 << 0;
        const AGAINST_FIRMWARE = 1 << 1;
    }

    #[derive(Clone, Copy)]
    pub struct ReceiveControl: u32 {
        const ENABLE = 1 << 1;
        const ANY_UNICAST = 1 << 3;
        const ANY_MULTICAST = 1 << 4;
        const LONG_PACKETS = 1 << 5;
        const PACKET_SPLIT = 1 << 10;
        const HASH_OFFSET = 3 << 12;
        const ACCEPT_BROADCAST = 1 << 15;
        /// How often the largest size is halved.
        const BUFFER_SIZE = 3 << 16;
        const FILTER_VLANS = 1 << 18;
        const LARGE_BUFFERS = 1 << 25;
        const BUFFERS_OF_4096 = 1 << 25 | 3 << 16;
        const BUFFERS_OF_8192 = 1 << 25 | 2 << 16;
        const BUFFERS_OF_16384 = 1 << 25 | 1 << 16;
        const STRIP_CRC = 1 << 26;
        /// FLXBUF, of the 82574: a size in KiB that overrides the others.
        const FLEXIBLE_SIZE = 0xF << 27;
    }

    #[derive(Clone, Copy)]
    pub struct TransmitControl: u32 {
        const ENABLE = 1 << 1;
        const COLLISION_THRESHOLD = 0x0F << 4;
        const COLLISION_DISTANCE = 0x3F << 12;
    }

    #[derive(Clone, Copy)]
    pub struct QueueControl: u32 {
        const ENABLE = 1 << 25;
    }

    /// Its low byte is a [`Status`].
    pub struct AdvancedStatus: u32 {
        const DATA_ERROR = 1 << 31;
    }

    pub struct TransmitCommand: u8 {
        const END_OF_PACKET = 1 << 0;
        const INSERT_CRC = 1 << 1;
        const REPORT_STATUS = 1 << 3;
    }

    #[derive(Clone, Copy)]
    pub struct Status: u8 {
        const DONE = 1 << 0;
        /// This and the rest are on receive only.
        const END_OF_PACKET = 1 << 1;
        const IGNORE_CHECKSUMS = 1 << 2;
        const TAGGED = 1 << 3;
    }
}

/// A legacy receive (3.2.3) or transmit (3.3.3) descriptor. They differ only in fields that we leave 0.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    pub address: u64,
    pub length: u16,
    pub checksum_offset: u8,
    /// On transmit only.
    pub command: u8,
    pub status: u8,
    /// On transmit, where a checksum starts, or an extended descriptor's options.
    pub errors: u8,
    pub vlan: u16,
}
