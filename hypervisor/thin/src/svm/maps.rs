//! The tables that say what traps, which all CPUs share.

use lostwax_hal::{DmaBuffer, PAGE_BYTES};
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::Entry;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::msrs;
use crate::machine::msr::Msr;
use crate::vcpu::{Permit, Traps};

const PORT_MAP_BYTES: usize = 3 * PAGE_BYTES;
const MSR_MAP_BYTES: usize = 2 * PAGE_BYTES;

/// The map has two bits for each of this many MSRs from each base. All others trap (APM 15.11).
const MSR_BASES: [u32; 3] = [0, 0xC000_0000, 0xC001_0000];
const MSRS_PER_BASE: u32 = 0x2000;

pub const BITMAP_BYTES: usize = PORT_MAP_BYTES + MSR_MAP_BYTES;

pub struct Maps {
    pub nested: IdentityMap,
    pub ports: DmaBuffer,
    pub msrs: DmaBuffer,
}

// SAFETY: once built, the maps are only read, and only by the CPUs themselves.
unsafe impl Sync for Maps {}

impl Maps {
    pub fn new(traps: &Traps<'_>) -> Self {
        // Every access through nested tables counts as a user's (APM 15.25.5).
        let readable = Flags::PRESENT | Flags::USER_ACCESSIBLE;
        let mut nested = IdentityMap::new(traps.address_bits, readable | Flags::WRITABLE);
        for special in traps.pages {
            let flags = match special.permit {
                Permit::Nothing => Flags::empty(),
                Permit::Reading => readable,
            };
            nested.set(special.page.0, Entry::new(special.backing.0, flags));
        }

        let mut ports = DmaBuffer::new(PORT_MAP_BYTES);
        for &port in traps.ports {
            set_bit(&mut ports, port.into());
        }

        let mut msrs = DmaBuffer::new(MSR_MAP_BYTES);
        for read in msrs::EMULATED.into_iter().filter_map(read_bit) {
            set_bit(&mut msrs, read);
            set_bit(&mut msrs, read + 1);
        }
        for read in traps.msr_writes.iter().copied().filter_map(read_bit) {
            set_bit(&mut msrs, read + 1);
        }
        Self {
            nested,
            ports,
            msrs,
        }
    }
}

/// The bit that traps reads. The next one traps writes.
fn read_bit(Msr(msr): Msr) -> Option<usize> {
    (0..).zip(MSR_BASES).find_map(|(block, base)| {
        let offset = msr.checked_sub(base).filter(|&n| n < MSRS_PER_BASE)?;
        Some(2 * (block * MSRS_PER_BASE + offset) as usize)
    })
}

fn set_bit(map: &mut DmaBuffer, bit: usize) {
    map.bytes(bit / 8, 1)[0] |= 1 << (bit % 8);
}
