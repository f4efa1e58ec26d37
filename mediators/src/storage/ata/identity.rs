//! The answer to IDENTIFY DEVICE (ACS-3, table 45).

use alloc::string::String;

use lostwax_hal::{Attachment, DiskInfo};

use super::Settings;

pub const IDENTIFY_BYTES: usize = 512;

/// Whether a completed write may still be lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteCache {
    Absent,
    Off,
    On,
}

pub struct Identity {
    pub info: DiskInfo,
    pub write_cache: WriteCache,
    pub settings: Settings,
}

impl Identity {
    /// A disk without 48-bit addresses, or with sectors of an odd size, yields `None`.
    pub fn parse(data: &[u8], attachment: Attachment) -> Option<Self> {
        let (words, _) = data.as_chunks::<2>();
        let word = |n: usize| u64::from(u16::from_le_bytes(words[n]));
        let bit = |n: usize, bit: u32| word(n) >> bit & 1 == 1;
        let text = |first: usize, last: usize| {
            let bytes = words[first..=last].iter().flat_map(|&[a, b]| [b, a]);
            let printable = bytes.filter(|byte| byte.is_ascii_graphic() || *byte == b' ');
            String::from(printable.map(char::from).collect::<String>().trim())
        };

        let long_sectors = word(106) >> 14 == 1 && bit(106, 12);
        let sector_bytes = match long_sectors {
            true => 2 * (word(117) | word(118) << 16),
            false => 512,
        };
        if !bit(83, 10) || !matches!(sector_bytes, 512 | 4096) {
            return None;
        }
        let info = DiskInfo {
            serial: text(10, 19),
            model: text(27, 46),
            wwn: bit(87, 8).then(|| (108..=111).fold(0, |wwn, n| wwn << 16 | u128::from(word(n)))),
            bytes: (word(100) | word(101) << 16 | word(102) << 32) * sector_bytes,
            sector_bytes: sector_bytes as u32,
            rotational: word(217) != 1,
            attachment,
        };
        let write_cache = match (bit(82, 5), bit(85, 5)) {
            (false, _) => WriteCache::Absent,
            (true, false) => WriteCache::Off,
            (true, true) => WriteCache::On,
        };
        Some(Self {
            info,
            write_cache,
            settings: Settings::parse(|n| word(n) as u16),
        })
    }
}
