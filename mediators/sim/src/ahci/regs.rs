//! AHCI's registers and bits, by their names in the specification (3.1, 3.3).

pub const GHC: usize = 0x04;
pub const HOST_IS: usize = 0x08;
pub const PI: usize = 0x0C;

pub const GHC_HR: u32 = 1 << 0;
pub const GHC_IE: u32 = 1 << 1;
pub const GHC_AE: u32 = 1 << 31;

/// Where a port's register is in the controller's block.
pub const fn port_register(port: usize, register: usize) -> usize {
    0x100 + 0x80 * port + register
}

pub const CLB: usize = 0x00;
pub const CLBU: usize = 0x04;
pub const FB: usize = 0x08;
pub const FBU: usize = 0x0C;
pub const IS: usize = 0x10;
pub const IE: usize = 0x14;
pub const CMD: usize = 0x18;
pub const TFD: usize = 0x20;
pub const SIG: usize = 0x24;
pub const SSTS: usize = 0x28;
pub const SCTL: usize = 0x2C;
pub const SERR: usize = 0x30;
pub const SACT: usize = 0x34;
pub const CI: usize = 0x38;

pub const IS_DHRS: u32 = 1 << 0;
pub const IS_PSS: u32 = 1 << 1;
pub const IS_SDBS: u32 = 1 << 3;
pub const IS_HBFS: u32 = 1 << 29;
pub const IS_TFES: u32 = 1 << 30;

pub const CMD_ST: u32 = 1 << 0;
pub const CMD_FRE: u32 = 1 << 4;
pub const CMD_FR: u32 = 1 << 14;
pub const CMD_CR: u32 = 1 << 15;

pub const TFD_READY: u32 = 0x50;
pub const TFD_BUSY: u32 = 0x80;
pub const TFD_ABORTED: u32 = 0x0451;

/// The field of both SSTS and SCTL.
pub const DET: u32 = 0xF;
pub const SSTS_ACTIVE: u32 = 0x133;
pub const SSTS_SLUMBER: u32 = 0x601;
pub const SERR_EXCHANGED: u32 = 1 << 26;
