//! The answer to IDENTIFY DEVICE (ATA8-ACS, section 7.16).

use std::ops::Range;

use super::bits::{SECTOR_BYTES, ata};

const GENERAL: usize = 0;
const SERIAL: Range<usize> = 10..20;
const FIRMWARE: Range<usize> = 23..27;
const MODEL: Range<usize> = 27..47;
const CAPABILITIES: usize = 49;
const LBA28_SECTORS: usize = 60;
const SUPPORTED: usize = 83;
const SUPPORTED_MORE: usize = 84;
const ENABLED: usize = 86;
const ENABLED_MORE: usize = 87;
const LBA48_SECTORS: usize = 100;

const FIXED_DISK: u16 = 1 << 6;
const HAS_LBA: u16 = 1 << 9;
const HAS_LBA48: u16 = 1 << 10;
const WORD_IS_VALID: u16 = 1 << 14;

pub fn identify(name: &str, sectors: u64) -> [u8; SECTOR_BYTES as usize] {
    let mut page = [0; SECTOR_BYTES as usize];
    let mut put =
        |word: usize, bytes: &[u8]| page[2 * word..][..bytes.len()].copy_from_slice(bytes);
    for (word, value) in [
        (GENERAL, FIXED_DISK),
        (CAPABILITIES, HAS_LBA),
        (SUPPORTED, WORD_IS_VALID | HAS_LBA48),
        (SUPPORTED_MORE, WORD_IS_VALID),
        (ENABLED, HAS_LBA48),
        (ENABLED_MORE, WORD_IS_VALID),
    ] {
        put(word, &value.to_le_bytes());
    }
    let reachable = sectors.min(ata::LBA28_MASK) as u32;
    put(LBA28_SECTORS, &reachable.to_le_bytes());
    put(LBA48_SECTORS, &sectors.to_le_bytes());

    // Replicas give one serial number, and names too long for the model's field still differ.
    let serial = blake3::hash(name.as_bytes()).to_hex();
    for (words, text) in [
        (SERIAL, serial.as_str()),
        (FIRMWARE, env!("CARGO_PKG_VERSION")),
        (MODEL, &format!("Lostwax {name}")),
    ] {
        // Padded with spaces, and each word's first letter is its high byte.
        let letter = |at: usize| text.as_bytes().get(at).copied().unwrap_or(b' ');
        for (n, word) in words.enumerate() {
            put(word, &[letter(2 * n + 1), letter(2 * n)]);
        }
    }
    page
}
