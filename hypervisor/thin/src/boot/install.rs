//! Putting the running firmware under the hypervisor.

use alloc::boxed::Box;
use alloc::vec;
use core::arch::asm;
use core::ops::Range;

use lostwax_hal::{GuestPhys, HostPhys, PAGE_BYTES};
use lostwax_stream::{Engine, Vigil};
use lostwax_wire::{Stage, Status};
use lostwax_x86::decode;
use lostwax_x86::identity::{IdentityMap, MAX_ADDRESS_BITS};
use lostwax_x86::paging::PAGE;
use lostwax_x86::state::GuestState;
use x86_64::instructions::interrupts;
use x86_64::structures::paging::PageTableFlags;

use super::devices::FoundDisk;
use super::error::BootError;
use super::hiding::{Hiding, config_page};
use super::pci::Function;
use super::requirements::{self, Description};
use super::reserve::{BELOW_4_GIB, reserve};
use super::resident::Handover;
use super::snapshot::current_state;
use crate::crash::Lifeline;
use crate::machine::memory::{AddressSpace, Trap};
use crate::machine::msr::Msr;
use crate::machine::{apic, console, heap, host};
use crate::platform::Platform;
use crate::residence::{self, Alarm, ticks};
use crate::smp::{Cpu, Cpus, trampoline};
use crate::vcpu::{Permit, Traps, Vcpu};
use crate::{Vendor, exit, runtime};

/// A start-up IPI can only name a page below this.
const REAL_MODE_LIMIT: u64 = 0x9_FFFF;

/// How many 2 MiB pages of the nested tables our memory and the trapped devices may split, with
/// every place that the guest moves the disk controller to.
const SPLIT_PAGES: usize = 64;

/// What the hypervisor is installed for.
pub enum Duty {
    Stream(Box<Engine>),
    /// The disk is whole, and is the guest's from the start.
    Reside,
}

/// What the hypervisor needs to know of the machine, and to have of it, before it writes the disk.
pub struct Survey {
    machine: Description,
    hiding: Hiding,
    address_bits: u32,
    trampoline: Range<u64>,
    /// The heap's second part.
    extension: Range<u64>,
}

impl Survey {
    pub fn take(functions: &[Function], nic: &Function) -> Result<Self, BootError> {
        let machine = Description::read();
        let iommus = machine.iter().flat_map(|machine| &machine.iommus).copied();
        let all = requirements::of_cpu(machine.as_ref()).into_iter();
        all.chain(iommus.map(requirements::of_iommu))
            .try_for_each(|requirement| requirement.met)
            .map_err(BootError::Unsupported)?;
        let machine = machine.expect("it is a requirement");
        Ok(Self {
            hiding: Hiding::new(&machine, functions, nic),
            machine,
            address_bits: requirements::address_bits(),
            trampoline: 0..0,
            extension: 0..0,
        })
    }

    /// Reserves the memory that grows with the machine, and `image_bytes` for the image.
    pub fn reserve(&mut self, image_bytes: usize) -> Result<(), BootError> {
        let bytes = image_bytes
            + IdentityMap::bytes(self.host_address_bits(), 1)
            + Vendor::heap_bytes(self.address_bits, SPLIT_PAGES, self.machine.cpus.len())
            + self.machine.cpus.len() * Cpu::HEAP_BYTES;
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
        duty: Duty,
        nic: &Function,
        service: Lifeline,
    ) -> ! {
        if self.machine.acpi.withhold_iommu() == Ok(true) {
            log::info!("the OS gets the IOMMU at its first boot without the hypervisor");
        }
        let ours = [&handover.memory, &self.extension, &self.trampoline];
        let reserved: u64 = ours.iter().map(|range| range.end - range.start).sum();
        let resident = matches!(duty, Duty::Reside) || service.is_resident();

        let controller = disk.controller();
        let traps = <Vendor as Vcpu>::Traps::new(self.address_bits, SPLIT_PAGES);
        exit::msr::trapped_writes().for_each(|msr| traps.set_msr_writes(msr, true));
        exit::ports::always_trapped().for_each(|port| traps.set_port(port, true));
        traps.set_port(ticks::CMOS_INDEX, resident);
        controller.set_traps(&traps, true);

        let apic = apic::page_of(Msr::APIC_BASE.get());
        let config = config_page(&self.machine, controller.address).zip(Some(Trap::DiskConfig));
        let watched = config.into_iter().chain([(apic..apic + PAGE, Trap::Apic)]);
        let hidden = ours
            .map(|range| (range.clone(), self.hiding.ones))
            .into_iter();
        let hidden = hidden.chain(self.hiding.memory.iter().cloned());
        let mut space = AddressSpace {
            end: 1 << self.host_address_bits(),
            traps: vec![(Vendor::unusable_addresses(self.address_bits), Trap::Hidden)],
        };
        for (range, trap, backing) in (watched.map(|(range, trap)| (range, trap, None)))
            .chain(hidden.map(|(range, backing)| (range, Trap::Hidden, Some(backing))))
        {
            for page in range.clone().step_by(PAGE_BYTES) {
                traps.set_page(
                    GuestPhys(page),
                    backing.unwrap_or(HostPhys(page)),
                    Permit::Reading,
                );
            }
            space.traps.push((range, trap));
        }

        let host_flags = PageTableFlags::PRESENT | PageTableFlags::WRITABLE;
        let platform = Platform {
            host_tables: IdentityMap::new(self.host_address_bits(), host_flags),
            traps,
            cpus: Cpus::new(&self.machine.cpus, (self.trampoline.start / PAGE) as u8),
            controller,
            hidden: self.hiding.functions,
            resident,
        }
        .install();
        let (page, root) = (HostPhys(self.trampoline.start), platform.host_tables.root());
        // SAFETY: the page was reserved for this.
        unsafe { trampoline::install(page, &platform.cpus, root) };
        decode::prepare();
        let alarm = resident.then(|| Alarm::set_up(nic, nic.id)).flatten();
        duty.begin(disk, service, alarm, reserved);

        log::info!(
            "starting the boot loader, with {} KiB reserved",
            reserved >> 10
        );
        console::set_screen(None);
        interrupts::disable();
        let state = Box::new(current_state(handover.continuation));
        space.enforce();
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
}

impl Duty {
    fn begin(self, disk: FoundDisk<'_>, service: Lifeline, alarm: Option<Alarm>, reserved: u64) {
        let started = |status| Status {
            stage: Stage::Loader,
            reserved_bytes: reserved,
            ..status
        };
        let Self::Stream(mut engine) = self else {
            return residence::begin(Vigil::new(started(Status::default())), service, alarm);
        };
        *engine.status() = started(*engine.status());
        if service.is_resident() {
            engine.reside();
        }
        let decoding = Platform::get().controller.decoding();
        runtime::install(disk.mediator, decoding, *engine, service, alarm);
    }
}

extern "sysv64" fn start(cpu: &'static Cpu, state: Box<GuestState>) -> ! {
    // SAFETY: `install` has put this CPU on its stack, with interrupts off.
    unsafe {
        host::enter(Platform::get().host_tables.root());
        exit::run(cpu, *state)
    }
}
