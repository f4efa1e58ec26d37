//! The exit loop, which is the same for every vendor.

pub mod count;
pub mod cpuid;
mod disk;
mod memory;
pub mod msr;
mod nic;
mod nmi;
mod pci;
pub mod ports;
mod restart;
mod watched;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use lostwax_x86::ipi::{Ipi, Kind};
use lostwax_x86::state::{Gpr, GuestState};

use crate::departure::Order;
use crate::machine::apic::{Apic, Register};
use crate::machine::clock::InstanceClock;
use crate::machine::host;
use crate::machine::msr::{Msr, Refused};
use crate::platform::Platform;
use crate::residence::{errand, ticks};
use crate::smp::Cpu;
use crate::smp::halt::{self, Seat};
use crate::vcpu::{Exit, Fault, NmiWatch, Vcpu, Watch};
use crate::vendor::Vendor;
use crate::{crash, guard, leave, residence, runtime};
use count::Reason;

/// What RDTSCP puts in ECX.
const TSC_AUX: Msr = Msr(0xC000_0103);

/// Why an instruction was not carried out.
#[derive(Debug, Clone, Copy)]
pub enum Setback {
    /// The guest runs it again.
    Retry,
    Fault(Fault),
}

impl From<Refused> for Setback {
    fn from(_: Refused) -> Self {
        Self::Fault(Fault::GeneralProtection)
    }
}

/// One CPU's part of the hypervisor.
struct Context {
    cpu: &'static Cpu,
    /// Whether the guest's next sleep is an exit.
    ///
    /// With nothing to do it is not, so that the CPU really sleeps. Whatever may bring new work
    /// sets it again.
    wants_idle_time: bool,
    parking: bool,
    nmi_watch: NmiWatch,
    /// Whether a CPU that stays has cleared its stack of keys.
    wiped: bool,
    /// What this exit is counted as.
    reason: Reason,
}

/// Runs a guest on this CPU until it has left the hypervisor.
///
/// # Safety
///
/// `cpu` must be this CPU, which must be on that stack and the host's tables.
pub unsafe fn run(cpu: &'static Cpu, state: GuestState) -> ! {
    let platform = Platform::get();
    // SAFETY: as the caller promises. All CPUs of a machine are alike, and the first was checked.
    let (mut vcpu, detour) = unsafe {
        let private = cpu.arrive();
        let vcpu = Vendor::start(&platform.traps, &mut private.pages, state);
        (vcpu, &mut *private.detour)
    };
    let mut context = Context::new(cpu);
    loop {
        if halt::is_called() {
            let is_in_nmi = context.nmi_watch == NmiWatch::Return;
            let seat = &mut Seat {
                cpu,
                vcpu: &mut vcpu,
                is_in_nmi,
            };
            halt::attend(seat, errand::lead);
            context.wants_idle_time = true;
        }
        let exit = context.run_guest(&mut vcpu);
        if let Exit::Cpuid { .. } | Exit::Timestamp { .. } = exit {
            match Order::current() {
                // The guest would get an NMI of ours that is still on its way.
                _ if cpu.kicked.load(SeqCst) => {}
                Order::Rehearse if leave::is_possible(&mut vcpu) => {
                    cpu.can_leave.store(true, SeqCst)
                }
                Order::Leave => leave::attempt(cpu, &mut vcpu, detour),
                _ => {}
            }
        }
        let state = vcpu.state();
        match context.handle(exit, state) {
            Ok(length) => state.skip(length),
            Err(Setback::Retry) => {}
            Err(Setback::Fault(fault)) => vcpu.inject(fault),
        }
        context.reason.count();
    }
}

impl Context {
    fn new(cpu: &'static Cpu) -> Self {
        Self {
            cpu,
            wants_idle_time: true,
            parking: false,
            nmi_watch: match Platform::get().is_resident() {
                true => NmiWatch::Arrival,
                false => NmiWatch::Nothing,
            },
            wiped: false,
            reason: Reason::Other,
        }
    }

    fn run_guest(&mut self, vcpu: &mut impl Vcpu) -> Exit {
        let parking = core::mem::take(&mut self.parking);
        self.cpu.enter_guest(parking);
        // Read after the store: either we see the news, or its sender sees us in the guest.
        let order = Order::current();
        if self.cpu.stale.swap(false, SeqCst) {
            vcpu.flush_tlb();
        }
        if order == Order::Leave && parking {
            self.cpu.wipe_stack();
            self.cpu.depart();
            leave::stop();
        }
        if order == Order::Stay && !core::mem::replace(&mut self.wiped, true) {
            self.cpu.wipe_stack();
        }
        let seeking = order == Order::Leave
            || (order == Order::Rehearse && !self.cpu.can_leave.load(Relaxed));
        let timestamp = seeking && vcpu.state().bitness() == 64;
        let exit = vcpu.run(Watch {
            sleep: self.wants_idle_time
                && !parking
                && (!matches!(order, Order::Stay | Order::Reside) || errand::is_under_way()),
            timestamp,
            nmi: self.nmi_watch,
            time_offset: InstanceClock::offset(),
            timer: ticks::period(self.cpu).filter(|_| !parking && order != Order::Stay),
        });
        match exit {
            Exit::Init => self.restart(vcpu),
            _ => self.cpu.enter_host(),
        }
        crash::heed();
        self.reason = match exit {
            Exit::Cpuid { .. } => Reason::Cpuid,
            Exit::Sleep { .. } => Reason::Sleep,
            Exit::ReadMsr { .. } | Exit::WriteMsr { .. } => Reason::Msr,
            _ => Reason::Other,
        };
        exit
    }

    /// Carries out the instruction, and returns its length.
    fn handle(&mut self, exit: Exit, state: &mut GuestState) -> Result<u8, Setback> {
        match exit {
            Exit::Cpuid { length } => {
                cpuid::handle(state);
                Ok(length)
            }
            Exit::Timestamp { length, with_cpu } => {
                if with_cpu {
                    state[Gpr::RCX] = TSC_AUX.read()?;
                }
                state.set_edx_eax(InstanceClock::ticks());
                Ok(length)
            }
            Exit::Sleep { for_good: true, .. } => {
                self.cpu.awake.store(false, Relaxed);
                self.parking = true;
                Err(Setback::Retry)
            }
            // The sleep ends at once, which any guest takes for an interrupt that it missed. To
            // run it again would open a gap after its STI in which a real one could be.
            Exit::Sleep { length, .. } => {
                self.cpu.awake.store(false, Relaxed);
                self.wants_idle_time = match errand::is_under_way() {
                    true => errand::idle(self.cpu),
                    false => runtime::idle(self.cpu.id),
                };
                Ok(length)
            }
            Exit::ReadMsr { length } => msr::read(state).map(|()| length),
            Exit::WriteMsr { length } => self.write_msr(state).map(|()| length),
            Exit::Port(access) => self.access_port(state, access),
            Exit::Memory { address } => self.access_memory(state, address),
            Exit::StrayAccess { address } => Err(memory::stray(address)),
            Exit::DiscardCaches { length } => {
                host::write_back_caches();
                Ok(length)
            }
            Exit::Nmi => {
                self.sort_nmi();
                Err(Setback::Retry)
            }
            Exit::Return => {
                self.end_nmi();
                Err(Setback::Retry)
            }
            Exit::Timer => {
                self.tick();
                Err(Setback::Retry)
            }
            Exit::Shutdown => host::reset(),
            Exit::Impossible => {
                log::error!("the guest's CPU is in a state that cannot run; resetting the machine");
                host::reset()
            }
            Exit::Init | Exit::Startup { .. } | Exit::Handled => Ok(0),
        }
    }

    fn send_ipi(&self, apic: &Apic, ipi: Ipi) -> Result<(), Setback> {
        let cpus = &Platform::get().cpus;
        let ipi = match ipi.kind() {
            // That CPU would run the firmware natively, in memory that the guest has prepared.
            Kind::Init if guard::is_fenced() && cpus.reaches_first(self.cpu, ipi) => host::reset(),
            Kind::Init => return cpus.send_init(self.cpu, apic, ipi).ok_or(Setback::Retry),
            _ if ipi.is_deassert() => return Ok(()),
            Kind::Startup { vector }
                if matches!(
                    Order::current(),
                    Order::Mediate | Order::Reside | Order::Rehearse
                ) =>
            {
                cpus.redirect_startup(self.cpu, ipi, vector)
            }
            _ => ipi,
        };
        Ok(apic.forward(ipi)?)
    }

    /// The guest is at work, and lends us a moment.
    fn tick(&mut self) {
        self.wants_idle_time = true;
        self.cpu.awake.store(true, Relaxed);
        runtime::tick();
        residence::tick(self.cpu);
        if Order::current() == Order::Stay {
            ticks::want(false);
        }
    }

    fn wrote_apic(&mut self, register: Register) {
        match register {
            Register::END_OF_INTERRUPT => {
                self.tick();
            }
            // A CPU that is going offline turns its APIC off, and we must see it park.
            Register::SPURIOUS_VECTOR => self.wants_idle_time = true,
            _ => {}
        }
    }
}
