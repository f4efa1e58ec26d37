//! VT-x. "SDM" is the Intel 64 Software Developer's Manual, volume 3.
//!
//! Interrupts are not intercepted: the guest owns the APIC and takes its own. NMIs are, because the
//! host cannot hold them back. It counts those that come, and injects the guest's.

mod capabilities;
mod entry;
mod events;
mod exits;
mod features;
mod operation;
mod segments;
mod state;
mod vmcs;

use alloc::vec;
use alloc::vec::Vec;
use core::arch::naked_asm;
use core::arch::x86_64::{__cpuid, CpuidResult};
use core::ops::Range;
use core::time::Duration;

use lostwax_hal::PAGE_BYTES;
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::GuestState;
use x86_64::registers::rflags::RFlags;

use crate::machine::clock::{self, Tsc};
use crate::machine::held::Held;
use crate::machine::msr::Msr;
use crate::traps::Traps;
use crate::vcpu::{Exit, Fault, Pages, Requirement, Vcpu, Watch};
use capabilities::{Controls, pin, primary};
use events::{Delivery, Event};
use vmcs::{Blocking, activity, control, guest, info, reason};

/// The MSR map has a quarter for the reads of the registers from each base, and then the same for
/// writes (SDM 25.6.9).
const MSR_BASES: [u32; 2] = [0, 0xC000_0000];
const MSRS_PER_BASE: usize = PAGE_BYTES * 8 / 4;

const DEBUG_CONTROL: Msr = Msr(0x1D9);
/// In the pending debug traps.
const SINGLE_STEP: u64 = 1 << 14;
/// Some CPUs mistake the reason of an exit that a timer of 1 causes.
const SHORTEST_TIMER: u64 = 2;

pub struct Vmx {
    state: GuestState,
    /// RIP when the guest stopped.
    stopped_at: u64,
    blocking: Blocking,
    event: Option<Event>,
    nmi: Delivery,
    held: &'static Held,
    controls: Controls,
    timer_shift: u32,
    /// The time-stamp counter's reading at the next [`Exit::Timer`]. Other exits do not put it off.
    deadline: Option<u64>,
    is_launched: bool,
    is_stale: bool,
    /// Whether it waits for its start-up.
    is_dormant: bool,
    /// An INIT that has spoilt a [seal](Vcpu::seal).
    owes_init: bool,
}

impl Vcpu for Vmx {
    fn requirements() -> Vec<Requirement> {
        if !Self::is_present() {
            let lack = "this CPU has no VT-x (VMX), or the firmware's settings hide it";
            return vec![Requirement::new("VT-x", false, lack)];
        }
        capabilities::requirements()
    }

    fn has_timer() -> bool {
        true
    }

    fn outlives_init() -> bool {
        true
    }

    fn reserved_address_bits() -> u32 {
        features::key_bits()
    }

    fn unusable_addresses(_: u32) -> Range<u64> {
        0..0
    }

    fn nested_map(address_bits: u32) -> IdentityMap {
        IdentityMap::extended(address_bits, capabilities::memory_types(address_bits))
    }

    fn nested_exceptions(address_bits: u32) -> usize {
        let ranges = capabilities::memory_types(address_bits).ranges();
        ranges.expect("it is a requirement")
    }

    fn msr_bits(Msr(msr): Msr) -> Option<[usize; 2]> {
        (0..).zip(MSR_BASES).find_map(|(quarter, base)| {
            let offset = Some(msr.checked_sub(base)? as usize).filter(|&n| n < MSRS_PER_BASE)?;
            Some([quarter, quarter + 2].map(|it| it * MSRS_PER_BASE + offset))
        })
    }

    fn own_msrs() -> &'static [Msr] {
        &features::OWN_MSRS
    }

    fn mask_cpuid(leaf: u32, subleaf: u32, answer: &mut CpuidResult) {
        features::mask(leaf, subleaf, answer);
    }

    unsafe fn start(traps: &'static Traps, pages: &'static mut Pages, state: GuestState) -> Self {
        let (controls, hidden) = (Controls::fixed(), state::hidden_in_cpu(&state));
        // SAFETY: as the caller promises.
        unsafe { operation::begin(pages, traps, &controls) };
        let mut vcpu = Self {
            state: state.clone(),
            stopped_at: 0,
            blocking: Blocking::empty(),
            event: None,
            nmi: Delivery::default(),
            held: Held::current(),
            controls,
            timer_shift: capabilities::timer_shift(),
            deadline: None,
            is_launched: false,
            is_stale: true,
            is_dormant: false,
            owes_init: false,
        };
        vcpu.replace(state, &hidden);
        vcpu
    }

    fn run(&mut self, watch: Watch) -> Exit {
        if core::mem::take(&mut self.owes_init) {
            return self.await_startup();
        }
        if self.is_dormant {
            return match self.enter(pin::NMIS, 0, 0) {
                Some(reason) => self.exit(reason),
                None => Exit::Handled,
            };
        }
        self.end_instruction();
        if let Some(exit) = self.pass_on_held(watch.nmi) {
            return exit;
        }
        let Some(timer) = self.set_timer(watch.timer) else {
            return self.expire();
        };
        let when = |is_wanted, controls| if is_wanted { controls } else { 0 };
        let exits = when(watch.sleep, primary::SLEEP)
            | when(watch.timestamp, primary::TIMESTAMP)
            | when(self.nmi.needs_window(), primary::NMI_WINDOW);
        control::TIME_OFFSET.set(watch.time_offset);
        let Some(reason) = self.enter(pin::NMIS | timer, exits, self.nmi.heeded()) else {
            return Exit::Handled;
        };
        self.load(reason);
        self.exit(reason)
    }

    /// The host's handler has had it already.
    fn admit_nmi() {}

    fn raise_nmi() {
        Held::current().add_nmi();
    }

    fn recovery(rip: u64) -> u64 {
        entry::recovery(rip)
    }

    fn flush_tlb(&mut self) {
        self.is_stale = true;
    }

    fn state(&mut self) -> &mut GuestState {
        &mut self.state
    }

    fn inject(&mut self, fault: Fault) {
        self.raise(fault);
    }

    fn has_event(&self) -> bool {
        self.event.is_some() || self.nmi.is_owed
    }

    fn hidden_state(&mut self) -> HiddenState {
        self.end_instruction();
        state::read_hidden(&self.controls, self.blocking)
    }

    fn replace(&mut self, state: GuestState, hidden: &HiddenState) {
        state::write_all(&state, hidden, &self.controls);
        self.blocking = match (hidden.interrupt_shadow, state.takes_interrupts()) {
            (false, _) => Blocking::empty(),
            (true, true) => Blocking::STI,
            (true, false) => Blocking::MOV_SS,
        };
        (self.event, self.nmi) = (None, Delivery::default());
        (self.is_stale, self.is_dormant) = (true, false);
        (self.stopped_at, self.state) = (state.rip, state);
    }

    /// An entry without virtual NMIs blocks real ones if the guest's state says so, and an exit
    /// leaves them blocked (27.7.1, 28.5.5). A timer of zero makes that exit come at once.
    fn seal(&mut self) -> bool {
        if self.has_event() || !self.blocking.is_empty() {
            return false;
        }
        self.blocking = Blocking::NMI;
        guest::TIMER.set(0_u8);
        let reason = self.enter(pin::TIMER, 0, Held::ALL);
        self.blocking = Blocking::empty();
        self.owes_init = reason == Some(reason::INIT);
        reason == Some(reason::TIMER) && !self.held.has(Held::ALL)
    }

    /// VT-x goes off here already, since it does not let the host turn paging off.
    unsafe fn hand_back(&mut self) {
        let (hidden, debug_control) = (self.hidden_state(), guest::DEBUG_CONTROL.get());
        // SAFETY: NMIs are blocked, and the CPU took these values from the guest.
        unsafe {
            Self::release();
            segments::load(&hidden);
            let efer = Msr::EFER.write(self.state.efer.bits());
            efer.expect("the value that the guest was running with");
            if debug_control != 0 {
                let _ = DEBUG_CONTROL.write(debug_control);
            }
        }
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn release() {
        naked_asm!("jmp {}", sym operation::end)
    }
}

impl Vmx {
    pub fn is_present() -> bool {
        __cpuid(1).ecx & features::HAS_VMX != 0
    }

    /// Does what the CPU does after an instruction, if we have carried one out.
    fn end_instruction(&mut self) {
        if core::mem::replace(&mut self.stopped_at, self.state.rip) == self.state.rip {
            return;
        }
        self.blocking -= Blocking::SHADOW;
        if self.state.rflags.contains(RFlags::TRAP_FLAG) {
            guest::DEBUG_TRAPS.set(guest::DEBUG_TRAPS.get() | SINGLE_STEP);
        }
    }

    /// Returns the control that it needs, or `None` if it has run out.
    fn set_timer(&mut self, period: Option<Duration>) -> Option<u32> {
        let Some(period) = period else {
            self.deadline = None;
            return Some(0);
        };
        let now = clock::ticks();
        let latest = now.saturating_add(Tsc::ticks_in(period));
        let deadline = *self
            .deadline
            .insert(self.deadline.map_or(latest, |it| it.min(latest)));
        let count = deadline.checked_sub(now)? >> self.timer_shift;
        guest::TIMER.set(count.clamp(SHORTEST_TIMER, u32::MAX.into()));
        Some(pin::TIMER)
    }

    /// Returns the reason of the exit, or `None` if one of the `heeded` events has come first.
    fn enter(&mut self, pin: u32, primary: u32, heeded: u8) -> Option<u16> {
        if core::mem::take(&mut self.is_stale) {
            operation::flush_tlb();
        }
        control::PIN.set(self.controls.pin | pin);
        control::PRIMARY.set(self.controls.primary | primary);
        state::write(&self.state);
        guest::BLOCKING.set(self.blocking.bits());
        Event::write(self.event);
        // SAFETY: `start` has filled in the rest.
        let has_run =
            unsafe { entry::enter(&mut self.state.gprs, self.held, heeded, self.is_launched) };
        has_run.then(|| {
            let reason = info::REASON.get();
            self.is_launched |= reason & reason::ENTRY_FAILED == 0;
            reason as u16
        })
    }

    fn load(&mut self, reason: u16) {
        state::read(&mut self.state);
        self.blocking = Blocking::from_bits_truncate(guest::BLOCKING.get());
        self.event = Event::interrupted();
        if self.event.is_some_and(Event::is_nmi) {
            self.blocking -= Blocking::NMI;
        }
        // It goes on as after an interrupt that it has missed. One that takes none halts again.
        if guest::ACTIVITY.get() == activity::HALTED {
            guest::ACTIVITY.set(activity::ACTIVE);
            if reason == reason::TIMER && !self.state.takes_interrupts() {
                self.state.rip = self.state.rip.wrapping_sub(1);
            }
        }
        self.stopped_at = self.state.rip;
    }
}
