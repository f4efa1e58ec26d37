//! Working out what the guest must not see.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{DmaBuffer, HostPhys, PAGE_BYTES, Registers, Width};
use lostwax_x86::acpi::Iommu;
use lostwax_x86::paging::PAGE;
use lostwax_x86::pci::{self, Space};

use super::devices::NO_LINE_INTERRUPT;
use super::pci::Function;
use super::requirements::{Description, iommu_registers};
use crate::machine::config::PciAddress;
use crate::machine::memory::pages;
use crate::platform::HiddenFunction;

/// The management NIC unless it is shared, the IOMMUs, and what the operator wants hidden.
pub struct Hiding {
    pub functions: Vec<HiddenFunction>,
    /// Pages, each range with the page that the guest reads there.
    pub memory: Vec<(Range<u64>, HostPhys)>,
    pub ones: HostPhys,
}

impl Hiding {
    pub fn new<'a>(
        machine: &Description,
        all: &[Function],
        nic: Option<&Function>,
        unwanted: impl Iterator<Item = &'a Function>,
    ) -> Self {
        let (ones_page, ones) = page(|page| page.fill(0xFF));
        let iommus = machine.iommus.iter().filter_map(|iommu| match *iommu {
            Iommu::Amd { function, .. } => Some(PciAddress(function)),
            Iommu::Intel { .. } => None,
        });
        let hide = |address: PciAddress| {
            let needed = all
                .iter()
                .find(|function| function.address == address && needs_placeholder(address, all));
            let (page, backing) = match needed {
                Some(function) => page(|page| pci::write_placeholder(function.id.vendor, page)),
                None => (ones_page, ones),
            };
            HiddenFunction {
                address,
                page,
                backing,
            }
        };
        let functions: Vec<_> = iommus
            .chain(nic.map(|it| it.address))
            .chain(unwanted.map(|it| it.address))
            .map(hide)
            .collect();

        let bars = nic
            .into_iter()
            .flat_map(|it| &it.bars)
            .filter(|(_, bar)| bar.space == Space::Memory);
        let registers = bars.map(|(_, bar)| bar.range());
        let registers = registers.chain(machine.iommus.iter().copied().map(iommu_registers));
        let configs = functions
            .iter()
            .filter_map(|hidden| Some((config_page(machine, hidden.address)?, hidden.backing)));
        let memory = registers
            .map(|range| (pages(range), ones))
            .chain(configs)
            .collect();
        Self {
            functions,
            memory,
            ones,
        }
    }
}

/// Takes functions from the firmware, and leaves them with no address and no DMA.
pub fn switch_off<'a>(functions: impl Iterator<Item = &'a Function>) {
    for function in functions {
        // A driver that stays finds its device gone, which is the best that we can do.
        let _ = function.disconnect();
        function
            .address
            .store(pci::COMMAND, Width::Word, NO_LINE_INTERRUPT);
    }
}

/// Without its function 0, the OS looks for no other of a device, and powers down the bridge above.
fn needs_placeholder(address: PciAddress, all: &[Function]) -> bool {
    let functions = all
        .iter()
        .filter(|other| other.address.first_function() == address);
    functions.count() > usize::from(address.bus() == 0)
}

/// Where a function's configuration space is in memory, if anywhere.
pub fn config_page(machine: &Description, function: PciAddress) -> Option<Range<u64>> {
    let mut windows = machine.ecam.iter();
    let ecam = windows.find(|ecam| ecam.segment == 0 && ecam.buses.contains(&function.bus()))?;
    let start = ecam.base + u64::from(function.0) * PAGE;
    Some(start..start + PAGE)
}

/// What a guest that is [parked](crate::smp::Cpus::park_others) finds in place of the trampoline.
pub fn parking_page() -> HostPhys {
    /// `hlt`, and a jump back to it.
    const CODE: [u8; 3] = [0xF4, 0xEB, 0xFD];
    page(|page| page[..CODE.len()].copy_from_slice(&CODE)).1
}

fn page(fill: impl FnOnce(&mut [u8])) -> (&'static [u8], HostPhys) {
    let buffer = Box::leak(Box::new(DmaBuffer::new(PAGE_BYTES)));
    let address = buffer.address(0);
    let bytes = buffer.bytes(0, PAGE_BYTES);
    fill(bytes);
    (bytes, address)
}
