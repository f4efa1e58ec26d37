//! Command codes (ACS-3, table 206).

pub const NOP: u8 = 0x00;
pub const DATA_SET_MANAGEMENT: u8 = 0x06;
pub const DEVICE_RESET: u8 = 0x08;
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
pub const READ_LOG_DMA_EXT: u8 = 0x47;
pub const READ_FPDMA_QUEUED: u8 = 0x60;
pub const WRITE_FPDMA_QUEUED: u8 = 0x61;
pub const SEND_FPDMA_QUEUED: u8 = 0x64;
pub const RECEIVE_FPDMA_QUEUED: u8 = 0x65;
pub const EXECUTE_DEVICE_DIAGNOSTIC: u8 = 0x90;
pub const SMART: u8 = 0xB0;
pub const READ_MULTIPLE: u8 = 0xC4;
pub const WRITE_MULTIPLE: u8 = 0xC5;
pub const SET_MULTIPLE_MODE: u8 = 0xC6;
pub const READ_DMA: u8 = 0xC8;
pub const WRITE_DMA: u8 = 0xCA;
pub const WRITE_MULTIPLE_FUA_EXT: u8 = 0xCE;
pub const STANDBY_IMMEDIATE: u8 = 0xE0;
pub const STANDBY: u8 = 0xE2;
pub const CHECK_POWER_MODE: u8 = 0xE5;
pub const SLEEP: u8 = 0xE6;
pub const FLUSH_CACHE: u8 = 0xE7;
pub const FLUSH_CACHE_EXT: u8 = 0xEA;
pub const IDENTIFY_DEVICE: u8 = 0xEC;
pub const SET_FEATURES: u8 = 0xEF;

/// Commands that neither return nor change user data.
pub const HARMLESS: &[u8] = &[
    0x0B, // REQUEST SENSE DATA EXT
    0x10, // RECALIBRATE
    0x27, // READ NATIVE MAX ADDRESS EXT
    0x40, // READ VERIFY SECTORS
    0x42, // READ VERIFY SECTORS EXT
    0x5B, // TRUSTED NON-DATA
    0x5C, // TRUSTED RECEIVE
    0x5D, // TRUSTED RECEIVE DMA
    0x70, // SEEK
    0x91, // INITIALIZE DEVICE PARAMETERS
    0xA1, // IDENTIFY PACKET DEVICE
    0xE1, // IDLE IMMEDIATE
    0xE3, // IDLE
    0xF5, // SECURITY FREEZE LOCK
    0xF8, // READ NATIVE MAX ADDRESS
    NOP,
    READ_LOG_EXT,
    READ_LOG_DMA_EXT,
    EXECUTE_DEVICE_DIAGNOSTIC,
    SET_MULTIPLE_MODE,
    CHECK_POWER_MODE,
    IDENTIFY_DEVICE,
    RECEIVE_FPDMA_QUEUED,
];
