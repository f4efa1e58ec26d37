//! What the hypervisor needs to know of the machine, and to have of it, before it writes the disk.
//!
//! An instance that moves brings its memory map along, in which a hypervisor has just one place.
//! So a resident one takes a lodging that depends on the hardware alone, with room for later releases.

use core::ops::Range;

use lostwax_hal::PAGE_BYTES;
use lostwax_migrate::Ledger;
use lostwax_x86::identity::{IdentityMap, MAX_ADDRESS_BITS};

use super::error::BootError;
use super::guarding;
use super::memory_map::Memory;
use super::requirements::{self, Description};
use super::reserve::{BELOW_4_GIB, HOME, reserve, reserve_at};
use crate::machine::heap;
use crate::smp::Cpu;
use crate::transfer::tracking;
use crate::traps::Traps;

/// A start-up IPI can only name a page below this.
const REAL_MODE_LIMIT: u64 = 0x9_FFFF;
/// How many 2 MiB pages of the nested tables our memory and the trapped devices may split, with
/// every place that the guest moves the disk controller to.
pub const SPLIT_PAGES: usize = 64;
/// For the saved state of each CPU, twice over.
const SNAPSHOT_BYTES: usize = 16 << 10;
const ROOM_TO_GROW: u64 = 4 << 20;
/// So that releases which differ a little have the same lodging.
const LODGING_STEP: u64 = 8 << 20;

pub struct Survey {
    pub machine: Description,
    pub address_bits: u32,
    /// The resident image, and the heap's first part.
    pub base: Range<u64>,
    /// The heap's second part.
    pub extension: Range<u64>,
    pub trampoline: Range<u64>,
    /// The heap that the mediated NICs take.
    pub nic_bytes: usize,
}

impl Survey {
    pub fn take(base: Range<u64>) -> Result<Self, BootError> {
        let machine = Description::read();
        let iommus = machine.iter().flat_map(|machine| &machine.iommus).copied();
        let all = requirements::of_cpu(machine.as_ref()).into_iter();
        all.chain(iommus.map(requirements::of_iommu))
            .try_for_each(|requirement| requirement.met)
            .map_err(BootError::Unsupported)?;
        Ok(Self {
            machine: machine.expect("it is a requirement"),
            address_bits: requirements::address_bits(),
            extension: base.end..base.end,
            base,
            trampoline: 0..0,
            nic_bytes: 0,
        })
    }

    /// Reserves the memory that grows with the machine, and `image_bytes` for the image.
    pub fn reserve(&mut self, image_bytes: usize, is_resident: bool) -> Result<(), BootError> {
        let mut bytes = image_bytes + self.machine_bytes();
        if is_resident {
            // The copy has ended before a transfer begins.
            let needed = self
                .least_lodging(Memory::read()?.end())
                .end
                .max(self.base.end + bytes as u64);
            bytes =
                ((needed + ROOM_TO_GROW).next_multiple_of(LODGING_STEP) - self.base.end) as usize;
        }
        self.trampoline = reserve(PAGE_BYTES, REAL_MODE_LIMIT)?;
        let adjoining = reserve_at(self.base.end, bytes);
        self.extend(adjoining.or_else(|_| reserve(bytes, BELOW_4_GIB))?);
        Ok(())
    }

    /// In place of [`reserve`](Self::reserve): takes what an arriving instance has set aside. The
    /// trampoline's page is ours only once the boot services have ended.
    pub fn lodge(&mut self, lodging_end: u64, trampoline: u64) -> Result<(), BootError> {
        self.trampoline = trampoline..trampoline + PAGE_BYTES as u64;
        self.extend(reserve_at(
            self.base.end,
            (lodging_end - self.base.end) as usize,
        )?);
        Ok(())
    }

    /// What a resident hypervisor needs on a machine whose memory ends there.
    pub fn least_lodging(&self, ram_end: u64) -> Range<u64> {
        let bytes = self.machine_bytes()
            + self.machine.cpus.len() * SNAPSHOT_BYTES
            + guarding::heap_bytes(&self.machine)
            + tracking::heap_bytes(ram_end)
            + Ledger::heap_bytes(ram_end);
        self.base.start..self.base.end + bytes.next_multiple_of(PAGE_BYTES) as u64
    }

    /// `None` if the firmware had that memory in use.
    pub fn lodging(&self) -> Option<Range<u64>> {
        let is_home = self.base.start == HOME && self.extension.start == self.base.end;
        is_home.then_some(HOME..self.extension.end)
    }

    /// Higher addresses are not canonical, so the host cannot reach them through an identity map.
    pub fn host_address_bits(&self) -> u32 {
        self.address_bits.min(MAX_ADDRESS_BITS - 1)
    }

    fn machine_bytes(&self) -> usize {
        let cpus = self.machine.cpus.len();
        IdentityMap::bytes(self.host_address_bits(), 1)
            + Traps::heap_bytes(self.address_bits, SPLIT_PAGES)
            + cpus * Cpu::HEAP_BYTES
            + self.nic_bytes
    }

    fn extend(&mut self, memory: Range<u64>) {
        self.extension = memory.clone();
        // SAFETY: it was reserved just now, for this.
        unsafe { heap::add(memory) };
    }
}
