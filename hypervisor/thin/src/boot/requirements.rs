//! What the hypervisor needs of a machine, besides its devices.

use alloc::vec::Vec;
use core::arch::x86_64::__cpuid;
use core::ops::Range;

use lostwax_hal::{GuestPhys, Registers};
use lostwax_x86::acpi::{Ecam, Iommu, Tables};
use lostwax_x86::identity::MAX_ADDRESS_BITS;
use lostwax_x86::ipi::ApicId;
use uefi::table::cfg::ConfigTableEntry;
use x86_64::registers::control::{Cr4, Cr4Flags};

use crate::machine::memory::{Mmio, Ram};
use crate::machine::{apic, random};
use crate::vcpu::{Requirement, Vcpu};
use crate::vendor::Vendor;

const FEATURES_LEAF: u32 = 0x8000_0001;
const HAS_GIB_PAGES: u32 = 1 << 26;

const ADDRESS_SIZES_LEAF: u32 = 0x8000_0008;

/// Without interrupt remapping, no device can interrupt a CPU with a higher id.
const LAST_PLAIN_APIC_ID: ApicId = ApicId(254);

/// The machine, as the firmware's tables describe it.
pub struct Description {
    pub acpi: Tables<'static, Ram>,
    pub cpus: Vec<ApicId>,
    pub ecam: Vec<Ecam>,
    pub iommus: Vec<Iommu>,
}

impl Description {
    pub fn read() -> Option<Self> {
        let root = uefi::system::with_config_table(|tables| {
            let acpi = tables
                .iter()
                .find(|t| t.guid == ConfigTableEntry::ACPI2_GUID);
            acpi.map(|table| GuestPhys(table.address as u64))
        });
        let acpi = Tables::new(&Ram, root?).ok()?;
        Some(Self {
            cpus: acpi.cpus().ok().filter(|cpus| cpus.contains(&apic::id()))?,
            ecam: acpi.ecam().ok()?,
            iommus: acpi.iommus().ok()?,
            acpi,
        })
    }
}

pub fn of_cpu(machine: Option<&Description>) -> Vec<Requirement> {
    let mut all = Vendor::requirements();
    all.extend([
        Requirement::new(
            "1 GiB pages",
            __cpuid(FEATURES_LEAF).edx & HAS_GIB_PAGES != 0,
            "this CPU has no 1 GiB pages",
        ),
        Requirement::new("RDRAND", random::word().is_some(), random::LACKING),
        Requirement::new(
            "paging mode",
            !Cr4::read().contains(Cr4Flags::L5_PAGING),
            "the firmware runs with 5-level paging; turn that off in its settings",
        ),
        Requirement::new(
            "ACPI tables",
            machine.is_some(),
            "the firmware's ACPI tables do not list this machine's CPUs",
        ),
        Requirement::new(
            "APIC ids",
            machine.is_none_or(|machine| machine.cpus.iter().all(|&id| id <= LAST_PLAIN_APIC_ID)),
            "this machine has APIC ids above 254 and so needs interrupt remapping, which the OS \
             cannot have while its disk is mediated",
        ),
    ]);
    all
}

pub fn of_iommu(iommu: Iommu) -> Requirement {
    // The control register's enable bit, and the status register's translation bit.
    let (name, register, translating) = match iommu {
        Iommu::Amd { .. } => ("AMD-Vi", 0x18, 1 << 0),
        Iommu::Intel { .. } => ("VT-d", 0x1C, 1 << 31),
    };
    Requirement::new(
        name,
        iommu_unit(iommu).read(register) & translating == 0,
        "the firmware runs with the IOMMU on; turn off its pre-boot DMA protection",
    )
}

pub fn iommu_unit(iommu: Iommu) -> Mmio {
    // SAFETY: the firmware says that the unit's registers are there.
    unsafe { Mmio::new(iommu_registers(iommu)) }
}

pub fn iommu_registers(iommu: Iommu) -> Range<u64> {
    match iommu {
        Iommu::Amd { registers, .. } => registers..registers + (16 << 10),
        Iommu::Intel { registers } => registers..registers + (4 << 10),
    }
}

/// How many bits of a physical address the page tables may use.
pub fn address_bits() -> u32 {
    let bits = __cpuid(ADDRESS_SIZES_LEAF).eax & 0xFF;
    (bits - Vendor::reserved_address_bits()).min(MAX_ADDRESS_BITS)
}
