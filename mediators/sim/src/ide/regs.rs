//! A channel's registers, numbered across its three blocks, and their bits.

pub const DATA: usize = 0;
pub const ERROR: usize = 1;
pub const FEATURES: usize = 1;
pub const COUNT: usize = 2;
pub const LBA_LOW: usize = 3;
pub const LBA_MID: usize = 4;
pub const LBA_HIGH: usize = 5;
pub const DEVICE: usize = 6;
pub const STATUS: usize = 7;
pub const COMMAND: usize = 7;

pub const ALT_STATUS: usize = 8;
pub const CONTROL: usize = 8;

pub const BM_COMMAND: usize = 16;
pub const BM_STATUS: usize = 18;
pub const BM_TABLE: usize = 20;

pub const ERR: u8 = 0x01;
pub const DRQ: u8 = 0x08;
pub const BSY: u8 = 0x80;
pub const IDLE: u8 = 0x50;

pub const ABRT: u8 = 0x04;
pub const DEV: u8 = 0x10;

pub const NIEN: u8 = 0x02;
pub const SRST: u8 = 0x04;
pub const HOB: u8 = 0x80;

pub const BM_START: u8 = 0x01;
pub const BM_TO_MEMORY: u8 = 0x08;

pub const BM_ACTIVE: u8 = 0x01;
pub const BM_ERROR: u8 = 0x02;
pub const BM_INTERRUPT: u8 = 0x04;
pub const BM_CAPABLE: u8 = 0x60;
pub const BM_SIMPLEX: u8 = 0x80;
