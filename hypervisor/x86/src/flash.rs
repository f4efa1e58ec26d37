//! The firmware's flash, which a PC maps just below 4 GiB (UEFI Platform Initialization 1.8, 3.2.1).

use core::ops::Range;

use lostwax_hal::{GuestMemory, GuestPhys, PAGE_BYTES};

use crate::paging::PAGE;

pub const WINDOW: Range<u64> = 0xFF00_0000..1 << 32;

// Offsets in a volume's header.
const FILE_SYSTEM: u64 = 16;
const LENGTH: u64 = 32;
const SIGNATURE: u64 = 40;

/// `EFI_SYSTEM_NV_DATA_FV_GUID`, the file system of the variables and their journal.
const VARIABLES: [u8; 16] = [
    0x8D, 0x2B, 0xF1, 0xFF, 0x96, 0x76, 0x8B, 0x4C, 0xA9, 0x85, 0x27, 0x47, 0x07, 0x5B, 0x4F, 0x50,
];

/// The window, less the volume in which the firmware keeps its variables.
///
/// An earlier guest may have written that volume's header. So it ends at the next volume of
/// another kind, whatever it says.
pub fn code(memory: &impl GuestMemory) -> [Range<u64>; 2] {
    let holds_variables = |page: u64| {
        let at = |offset| GuestPhys(page + offset);
        let is_volume = memory.load(at(SIGNATURE)) == Ok(*b"_FVH");
        is_volume.then(|| memory.load(at(FILE_SYSTEM)) == Ok(VARIABLES))
    };
    let mut pages = WINDOW.step_by(PAGE_BYTES);
    let start = pages.find(|&page| holds_variables(page) == Some(true));
    let next = pages.find(|&page| holds_variables(page) == Some(false));
    let variables = start
        .zip(next)
        .map_or(WINDOW.end..WINDOW.end, |(start, next)| {
            let bytes: u64 = memory.load(GuestPhys(start + LENGTH)).unwrap_or(0);
            start..start + bytes.min(next - start) / PAGE * PAGE
        });
    [WINDOW.start..variables.start, variables.end..WINDOW.end]
}
