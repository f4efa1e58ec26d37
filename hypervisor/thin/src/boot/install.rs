//! Putting the running firmware under the hypervisor.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::__cpuid;
use core::ops::Range;

use lostwax_hal::{DmaBuffer, GuestMemory, GuestPhys, HostPhys, PAGE_BYTES};
use lostwax_stream::{Engine, Service};
use lostwax_udp::Udp;
use lostwax_wire::Stage;
use lostwax_x86::acpi::{Ecam, Tables};
use lostwax_x86::decode;
use lostwax_x86::identity::{IdentityMap, MAX_ADDRESS_BITS};
use lostwax_x86::ipi::ApicId;
use lostwax_x86::paging::PAGE;
use lostwax_x86::state::{Gpr, GuestState, Segment, Table};
use uefi::table::cfg::ConfigTableEntry;
use x86_64::instructions::segmentation::{CS, DS, ES, SS, Segment as _};
use x86_64::instructions::{interrupts, tables};
use x86_64::registers::control::{Cr0, Cr2, Cr3, Cr4, Cr4Flags, Efer};
use x86_64::registers::debug::{Dr6, Dr7};
use x86_64::registers::rflags;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::SegmentSelector;
use x86_64::structures::paging::PageTableFlags;

use super::devices::{FoundDisk, NicPlace};
use super::error::BootError;
use super::reserve::{BELOW_4_GIB, reserve};
use super::resident::{Continuation, Handover};
use crate::exit::pci::{DATA_PORTS, Decoding};
use crate::machine::memory::{AddressSpace, Ram, Trap};
use crate::machine::msr::Msr;
use crate::machine::{apic, console, heap, host};
use crate::platform::{PciAddress, Platform};
use crate::smp::{Cpu, Cpus, trampoline};
use crate::vcpu::{Permit, SpecialPage, Traps, Vcpu};
use crate::{Vendor, exit, runtime};

/// A start-up IPI can only name a page below this.
const REAL_MODE_LIMIT: u64 = 0x9_FFFF;

const FEATURES_LEAF: u32 = 0x8000_0001;
const HAS_GIB_PAGES: u32 = 1 << 26;
const ADDRESS_SIZES_LEAF: u32 = 0x8000_0008;

/// How many 2 MiB pages of the nested tables our memory and the trapped devices may split.
const SPLIT_PAGES: usize = 48;

/// What the hypervisor needs to know of the machine, and to have of it, before it writes the disk.
pub struct Survey {
    acpi: Tables<'static, Ram>,
    cpus: Vec<ApicId>,
    ecam: Vec<Ecam>,
    address_bits: u32,
    trampoline: Range<u64>,
    /// The heap's second part.
    extension: Range<u64>,
}

impl Survey {
    pub fn take() -> Result<Self, BootError> {
        Vendor::check().map_err(BootError::Unsupported)?;
        if __cpuid(FEATURES_LEAF).edx & HAS_GIB_PAGES == 0 {
            return Err(BootError::Unsupported("this CPU has no 1 GiB pages"));
        }
        if Cr4::read().contains(Cr4Flags::L5_PAGING) {
            return Err(BootError::Unsupported(
                "the firmware runs with 5-level paging; turn that off in its settings",
            ));
        }
        let root = uefi::system::with_config_table(|tables| {
            let acpi = tables
                .iter()
                .find(|t| t.guid == ConfigTableEntry::ACPI2_GUID);
            acpi.map(|table| GuestPhys(table.address as u64))
        });
        let described = root.and_then(|root| {
            let acpi = Tables::new(&Ram, root).ok()?;
            let cpus = acpi.cpus().ok().filter(|cpus| cpus.contains(&apic::id()))?;
            Some((acpi.ecam().ok()?, cpus, acpi))
        });
        let (ecam, cpus, acpi) = described.ok_or(BootError::Unsupported(
            "the firmware's ACPI tables do not list this machine's CPUs",
        ))?;
        Ok(Self {
            acpi,
            cpus,
            ecam,
            address_bits: (__cpuid(ADDRESS_SIZES_LEAF).eax & 0xFF).min(MAX_ADDRESS_BITS),
            trampoline: 0..0,
            extension: 0..0,
        })
    }

    /// Reserves the memory that grows with the machine, and `image_bytes` for the image.
    pub fn reserve(&mut self, image_bytes: usize) -> Result<(), BootError> {
        let bytes = image_bytes
            + IdentityMap::bytes(self.host_address_bits(), 1)
            + Vendor::heap_bytes(self.address_bits, SPLIT_PAGES, self.cpus.len())
            + self.cpus.len() * Cpu::HEAP_BYTES;
        self.trampoline = reserve(PAGE_BYTES, REAL_MODE_LIMIT)?;
        self.extension = reserve(bytes, BELOW_4_GIB)?;
        // SAFETY: it was reserved just now, for this.
        unsafe { heap::add(self.extension.clone()) };
        Ok(())
    }

    /// Goes on with the firmware's copy as a guest.
    pub fn install(
        self,
        handover: &Handover,
        disk: FoundDisk<'_>,
        nic: &NicPlace,
        mut engine: Engine,
        service: Service<Udp>,
    ) -> ! {
        if self.acpi.withhold_iommu() == Ok(true) {
            log::info!("the OS gets the IOMMU at its first boot without the hypervisor");
        }
        let ours = [&handover.memory, &self.extension, &self.trampoline];
        let reserved: u64 = ours.iter().map(|range| range.end - range.start).sum();
        let status = engine.status();
        (status.stage, status.reserved_bytes) = (Stage::Loader, reserved);

        let apic = apic::page_of(Msr::APIC_BASE.get());
        let mut traps = vec![
            (pages(&disk.controller.registers), Trap::Disk),
            (pages(&nic.registers), Trap::Hidden),
            (apic..apic + PAGE, Trap::Apic),
        ];
        traps.extend(ours.map(|range| (range.clone(), Trap::Hidden)));
        traps.extend(self.config_page(nic.address).zip(Some(Trap::Hidden)));
        traps.extend(
            self.config_page(disk.controller.address)
                .zip(Some(Trap::DiskConfig)),
        );

        let host_flags = PageTableFlags::PRESENT | PageTableFlags::WRITABLE;
        let platform = Platform {
            host_tables: IdentityMap::new(self.host_address_bits(), host_flags),
            vendor: Vendor::shared(&Traps {
                address_bits: self.address_bits,
                pages: &special_pages(&traps),
                ports: &DATA_PORTS,
                msr_writes: &exit::TRAPPED_WRITES,
            }),
            cpus: Cpus::new(&self.cpus, (self.trampoline.start / PAGE) as u8),
            controller: disk.controller,
            nic: nic.address,
        }
        .install();
        let (page, root) = (HostPhys(self.trampoline.start), platform.host_tables.root());
        // SAFETY: the page was reserved for this.
        unsafe { trampoline::install(page, &platform.cpus, root) };
        decode::prepare();
        runtime::install(disk.mediator, Decoding::USABLE, engine, service);

        log::info!(
            "starting the boot loader, with {} KiB reserved",
            reserved >> 10
        );
        console::set_screen(None);
        interrupts::disable();
        let state = Box::new(current_state(handover.continuation));
        let end = 1 << self.host_address_bits();
        AddressSpace { end, traps }.enforce();
        let cpu = platform.cpus.find(apic::id()).expect("it was surveyed");
        cpu.summon();
        // SAFETY: the stack is this CPU's own, and nothing on the old one is needed again.
        unsafe {
            asm!(
                "mov rsp, {stack}",
                "call {start}",
                stack = in(reg) cpu.stack_top(),
                start = sym start,
                in("rdi") cpu,
                in("rsi") Box::into_raw(state),
                options(noreturn),
            )
        }
    }

    /// Higher addresses are not canonical, so the host cannot reach them through an identity map.
    fn host_address_bits(&self) -> u32 {
        self.address_bits.min(MAX_ADDRESS_BITS - 1)
    }

    fn config_page(&self, PciAddress(function): PciAddress) -> Option<Range<u64>> {
        let bus = (function >> 8) as u8;
        let mut windows = self.ecam.iter();
        let ecam = windows.find(|ecam| ecam.segment == 0 && ecam.buses.contains(&bus))?;
        let start = ecam.base + u64::from(function) * PAGE;
        Some(start..start + PAGE)
    }
}

extern "sysv64" fn start(cpu: &'static Cpu, state: Box<GuestState>) -> ! {
    // SAFETY: `install` has put this CPU on its stack, with interrupts off.
    unsafe {
        host::enter(Platform::get().host_tables.root());
        exit::run(cpu, *state)
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE)
}

fn special_pages(traps: &[(Range<u64>, Trap)]) -> Vec<SpecialPage> {
    let mut ones = DmaBuffer::new(PAGE_BYTES);
    ones.bytes(0, PAGE_BYTES).fill(0xFF);
    let ones = Box::leak(Box::new(ones)).address(0);
    let each = |(range, trap): &(Range<u64>, Trap)| {
        let trap = *trap;
        range.clone().step_by(PAGE_BYTES).map(move |page| {
            let (backing, permit) = match trap {
                Trap::Hidden => (ones, Permit::Reading),
                Trap::Disk => (HostPhys(page), Permit::Nothing),
                Trap::DiskConfig | Trap::Apic => (HostPhys(page), Permit::Reading),
            };
            SpecialPage {
                page: GuestPhys(page),
                backing,
                permit,
            }
        })
    };
    traps.iter().flat_map(each).collect()
}

/// This CPU as it is now, but at the continuation, which restores the registers that matter.
fn current_state(continuation: Continuation) -> GuestState {
    let table = |pointer: DescriptorTablePointer| Table {
        base: { pointer.base }.as_u64(),
        limit: pointer.limit,
    };
    let gdt = table(tables::sgdt());
    let segment = |selector: SegmentSelector| {
        let address = GuestPhys(gdt.base).plus(8 * u64::from(selector.index()));
        Segment::from_descriptor(selector.0, Ram.load(address).unwrap_or(0))
    };
    let (root, cache_bits) = Cr3::read_raw();
    let mut state = GuestState {
        gprs: [0; 16],
        rip: continuation.rip,
        rflags: rflags::RFlags::from_bits_retain(rflags::read_raw()),
        cpl: 0,
        cr0: Cr0::read(),
        cr2: Cr2::read_raw(),
        cr3: root.start_address().as_u64() | u64::from(cache_bits),
        cr4: Cr4::read(),
        efer: Efer::read(),
        pat: Msr::PAT.get(),
        dr6: Dr6::read_raw(),
        dr7: Dr7::read_raw(),
        cs: segment(CS::get_reg()),
        ss: segment(SS::get_reg()),
        ds: segment(DS::get_reg()),
        es: segment(ES::get_reg()),
        gdt,
        idt: table(tables::sidt()),
    };
    state[Gpr::RSP] = continuation.rsp;
    state
}
