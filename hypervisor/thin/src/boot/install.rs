//! Putting the running firmware under the hypervisor.

use alloc::boxed::Box;
use alloc::vec;
use core::arch::asm;
use core::ops::Range;

use lostwax_hal::{GuestPhys, HostPhys, PAGE_BYTES};
use lostwax_stream::{Engine, Vigil};
use lostwax_wire::{Stage, Status};
use lostwax_x86::decode;
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::PAGE;
use x86_64::instructions::interrupts;
use x86_64::structures::paging::PageTableFlags;

use super::devices::FoundDisk;
use super::error::BootError;
use super::hiding::{Hiding, config_page};
use super::resident::Continuation;
use super::site::Site;
use super::snapshot::current_state;
use super::survey::{SPLIT_PAGES, Survey};
use super::{guarding, hiding, home, nics, services, variables};
use crate::crash::Lifeline;
use crate::firmware::gate::Gate;
use crate::firmware::{self, Services};
use crate::guard::Guard;
use crate::machine::memory::{AddressSpace, Trap};
use crate::machine::msr::Msr;
use crate::machine::{apic, console, host};
use crate::platform::Platform;
use crate::residence::{self, Alarm, Belongings, legacy, ticks};
use crate::smp::{Cpu, Cpus, trampoline};
use crate::transfer::Home;
use crate::traps::{Permit, Traps};
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;
use crate::{exit, guard, nic, runtime};

const HOMELESS: &str = "the firmware uses the memory from 256 MiB on, where a hypervisor must lie \
                        for its instance to move";

const OUT_OF_REACH: &str = "a device lies above 128 TiB, which the hypervisor cannot map; lower the \
                            base of high MMIO in the firmware's settings";

const SHARED_FOR_GOOD: &str =
    "a resident hypervisor needs a NIC of its own; give it one, or use the policy `vanish`";

/// A hypervisor that has all that it needs of the firmware.
pub struct Plan {
    survey: Survey,
    residence: Option<(Home, Services)>,
}

/// What it is installed for.
pub enum Duty {
    Stream(Box<Engine>),
    /// The disk is whole, and is the guest's from the start.
    Reside,
}

impl Plan {
    pub fn make(
        mut survey: Survey,
        site: Site,
        disk: &FoundDisk,
        image_bytes: usize,
        is_resident: bool,
    ) -> Result<Self, BootError> {
        let mut bars = site.functions.iter().flat_map(|it| &it.bars);
        if bars.any(|(_, bar)| bar.range().end > 1 << survey.host_address_bits()) {
            return Err(BootError::Unsupported(OUT_OF_REACH));
        }
        guarding::check(&survey.machine, site, disk.function)?;
        if site.is_shared && is_resident {
            return Err(BootError::Unsupported(SHARED_FOR_GOOD));
        }
        nics::check(site)?;
        survey.nic_bytes = nics::heap_bytes(site);
        survey.reserve(image_bytes, is_resident)?;
        nics::fence(&survey.machine, site)?;
        let mut residence = None;
        if is_resident {
            let mut home = home::describe(&survey.machine, site, disk)?;
            let (services, memory) = services::prepare(variables::read())?;
            (home.ram, home.trampoline) = (memory.ram, survey.trampoline.start);
            match survey.lodging() {
                Some(lodging) => home.lodging = lodging,
                None => home.anchor = Some(HOMELESS.into()),
            }
            residence = Some((home, services));
        }
        Ok(Self { survey, residence })
    }

    /// Goes on with the firmware's copy as a guest.
    pub fn install(
        self,
        continuation: Continuation,
        site: Site,
        disk: FoundDisk<'_>,
        duty: Duty,
        mut service: Lifeline,
    ) -> ! {
        if self.survey.machine.acpi.withhold_iommu() == Ok(true) {
            log::info!("the OS gets the IOMMU at its first boot without the hypervisor");
        }
        let home = self.residence.map(|(home, services)| {
            hiding::switch_off(site.unwanted(disk.function));
            let gate = Gate(services.firmware.gate);
            firmware::install(services);
            services::divert(gate);
            home
        });
        let alarm = home
            .as_ref()
            .and_then(|_| Alarm::set_up(site.nic, site.nic.id));
        let status = establish(&self.survey, site, &disk, home, Stage::Loader);
        guard::report(&mut service);
        nic::keep_fence(&mut service);
        let decoding = Platform::get().controller.decoding();
        match duty {
            Duty::Stream(mut engine) => {
                let Status {
                    stage,
                    reserved_bytes,
                    ..
                } = status;
                *engine.status() = Status {
                    stage,
                    reserved_bytes,
                    ..*engine.status()
                };
                if service.is_resident() {
                    engine.reside();
                }
                runtime::install(disk.mediator, decoding, *engine, service, alarm);
            }
            Duty::Reside => {
                let belongings = Belongings {
                    service,
                    alarm,
                    disk: disk.mediator,
                };
                residence::begin(Vigil::new(status), belongings, decoding, None);
            }
        }
        log::info!(
            "starting the boot loader, with {} KiB reserved",
            status.reserved_bytes >> 10
        );
        console::set_screen(None);
        interrupts::disable();
        let state = current_state(continuation);
        leave_firmware(move |cpu| {
            if guard::is_fenced() {
                Platform::get().cpus.park_others();
            }
            // SAFETY: it is this CPU, on its stack and the host's tables.
            unsafe { exit::run(cpu, state) }
        })
    }
}

/// Installs the [`Platform`], and returns the first status. It calls nothing of the firmware's.
pub fn establish(
    survey: &Survey,
    site: Site,
    disk: &FoundDisk,
    home: Option<Home>,
    stage: Stage,
) -> Status {
    let Survey {
        machine,
        address_bits,
        ..
    } = survey;
    let unwanted = site.unwanted(disk.function).filter(|_| home.is_some());
    let own_nic = Some(site.nic).filter(|_| !site.is_shared);
    let hiding = Hiding::new(machine, site.functions, own_nic, unwanted);
    let ours = [&survey.base, &survey.extension, &survey.trampoline];
    let controller = disk.controller();

    let raise = |home: &Home| guarding::raise(machine, site, disk.function, &home.ram, &ours);
    let guard = home.as_ref().map(raise);
    let places = SPLIT_PAGES + guard.as_ref().map_or(0, |_| guarding::SPLIT_PAGES);

    let traps = Traps::new(*address_bits, places);
    guard.iter().for_each(|guard| guard.set_traps(&traps));
    exit::msr::trapped_writes().for_each(|msr| traps.set_msr_writes(msr, true));
    exit::ports::always_trapped().for_each(|port| traps.set_port(port, true));
    if home.is_some() {
        traps.set_port(ticks::CMOS_INDEX, true);
        legacy::set_traps(&traps);
    }
    controller.set_traps(&traps, true);

    let apic = apic::page_of(Msr::APIC_BASE.get());
    let config = config_page(machine, controller.address).zip(Some(Trap::DiskConfig));
    let watched = config.into_iter().chain([(apic..apic + PAGE, Trap::Apic)]);
    let watched = watched.chain(guard.iter().flat_map(Guard::pages));
    let of_nics = nic::cards().iter().flat_map(nic::Card::pages);
    let watched = watched.chain(of_nics.map(|pages| (pages, Trap::Nic)));
    let backing = |range: &Range<u64>| match site.is_fenced && *range == survey.trampoline {
        true => hiding::parking_page(),
        false => hiding.ones,
    };
    let hidden = ours.map(|it| (it.clone(), backing(it))).into_iter();
    let hidden = hidden.chain(hiding.memory.iter().cloned());
    let mut space = AddressSpace {
        end: 1 << survey.host_address_bits(),
        traps: vec![(Vendor::unusable_addresses(*address_bits), Trap::Hidden)],
    };
    for (range, trap, backing) in (watched.map(|(range, trap)| (range, trap, None)))
        .chain(hidden.map(|(range, backing)| (range, Trap::Hidden, Some(backing))))
    {
        let permit = match trap {
            Trap::Nic => Permit::Nothing,
            _ => Permit::Reading,
        };
        for page in range.clone().step_by(PAGE_BYTES) {
            traps.set_page(GuestPhys(page), backing.unwrap_or(HostPhys(page)), permit);
        }
        space.traps.push((range, trap));
    }

    let host_flags = PageTableFlags::PRESENT | PageTableFlags::WRITABLE;
    let platform = Platform {
        host_tables: IdentityMap::new(survey.host_address_bits(), host_flags),
        traps,
        cpus: Cpus::new(&machine.cpus, (survey.trampoline.start / PAGE) as u8),
        controller,
        hidden: hiding.functions,
        home,
        guard,
    }
    .install();
    let (page, root) = (
        HostPhys(survey.trampoline.start),
        platform.host_tables.root(),
    );
    // SAFETY: the page was reserved for this.
    unsafe { trampoline::install(page, &platform.cpus, root) };
    decode::prepare();
    space.enforce();
    Status {
        stage,
        reserved_bytes: ours.iter().map(|range| range.end - range.start).sum(),
        ..Status::default()
    }
}

/// Goes on with `rest` on this CPU's own stack and the host's tables. Interrupts must be off.
pub fn leave_firmware<F: FnOnce(&'static Cpu) + 'static>(rest: F) -> ! {
    extern "sysv64" fn start<F: FnOnce(&'static Cpu)>(cpu: &'static Cpu, rest: Box<F>) -> ! {
        // SAFETY: this CPU is on its stack, with interrupts off.
        unsafe { host::enter(Platform::get().host_tables.root()) };
        rest(cpu);
        host::halt()
    }

    let cpu = Platform::get()
        .cpus
        .find(apic::id())
        .expect("it was surveyed");
    cpu.summon();
    // SAFETY: the stack is this CPU's own, and nothing on the old one is needed again.
    unsafe {
        asm!(
            "mov rsp, {stack}",
            "call {start}",
            stack = in(reg) cpu.stack_top(),
            start = sym start::<F>,
            in("rdi") cpu,
            in("rsi") Box::into_raw(Box::new(rest)),
            options(noreturn),
        )
    }
}
