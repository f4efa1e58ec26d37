//! The CPUs' parts of an instance: each one's registers and local APIC, and what they share.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;

use lostwax_hal::Part;
use lostwax_mediators::state::{StateError, apic as local_apic, decode, encode};
use lostwax_x86::ipi::ApicId;
use lostwax_x86::paging;
use lostwax_x86::snapshot::Snapshot;
use spin::mutex::SpinMutex;

use super::Home;
use crate::machine::apic::{self, Apic};
use crate::machine::clock::InstanceClock;
use crate::machine::memory::Ram;
use crate::machine::{config, extended};
use crate::smp::halt::{Halt, Seat};
use crate::vcpu::Vcpu;

const VERSION: u16 = 1;
const CLOCK: &str = "clock";
/// A CPU may have been stopped between naming a PCI register and using it.
const PCI_LATCH: &str = "PCI address port";
/// After a longer one an OS would find its CPUs locked up and its disk commands timed out. A clock
/// that is late does less harm.
const LONGEST_LEAP: Duration = Duration::from_secs(3);

fn names(ApicId(id): ApicId) -> [String; 2] {
    [format!("CPU {id}"), format!("local APIC {id}")]
}

pub fn find<'a>(parts: &'a [Part], name: &str) -> Result<&'a Part, StateError> {
    let found = parts.iter().find(|part| part.name == name);
    found.ok_or_else(|| StateError::Damaged(name.into()))
}

/// The names and the versions of all that there may be.
pub fn parts(ids: &[u32]) -> impl Iterator<Item = (String, u16)> {
    let versions = [VERSION, local_apic::VERSION];
    let of_cpu = move |&id: &u32| names(ApicId(id)).into_iter().zip(versions);
    let shared = [PCI_LATCH, CLOCK].map(|name| (name.into(), VERSION));
    ids.iter().flat_map(of_cpu).chain(shared)
}

/// Whether no CPU is in the middle of an interrupt, whose state could not be put back.
pub fn are_quiet(halt: &mut Halt) -> bool {
    let is_quiet = AtomicBool::new(true);
    halt.on_each(&|seat| {
        if seat.is_in_nmi || seat.vcpu.has_event() || !local_apic::is_quiet(&Apic::current()) {
            is_quiet.store(false, SeqCst);
        }
    });
    is_quiet.into_inner()
}

/// It destroys nothing. The clock comes last, so that no other part was taken at a later time.
pub fn save(halt: &mut Halt, home: &Home) -> Result<Vec<Part>, StateError> {
    let parts: SpinMutex<_> = SpinMutex::new(Vec::new());
    halt.on_each(&|seat| {
        let saved = save_one(seat, home);
        parts.lock().extend(saved.into_iter().flatten());
    });
    let shared = [
        Ok(encode(PCI_LATCH.into(), VERSION, &config::latch())),
        Ok(encode(CLOCK.into(), VERSION, &InstanceClock::reading())),
    ];
    parts.into_inner().into_iter().chain(shared).collect()
}

/// A CPU that the OS has never started waits in the firmware's memory, which stays here. At the
/// destination it waits for its INIT just the same.
fn save_one(seat: &mut Seat, home: &Home) -> Option<[Result<Part, StateError>; 2]> {
    let state = seat.vcpu.state().clone();
    let code = paging::translate(&state, &Ram, state.linear_rip());
    if !state.takes_interrupts() && code.is_some_and(|at| !home.has_ram_at(at.0)) {
        return None;
    }
    let ([cpu, local], apic) = (names(seat.cpu.id), Apic::current());
    let snapshot = extended::take(state, seat.vcpu.hidden_state());
    let local = local_apic::save(local, &apic, matches!(apic, Apic::X2apic));
    Some([Ok(encode(cpu, VERSION, &snapshot)), local])
}

/// Returns the CPUs that have a guest. This one must be among them.
pub fn check(parts: &[Part], ids: &[u32]) -> Result<Vec<ApicId>, StateError> {
    decode::<(u64, Duration)>(find(parts, CLOCK)?, VERSION)?;
    decode::<u32>(find(parts, PCI_LATCH)?, VERSION)?;
    let has_guest = |&id: &ApicId| id == apic::id() || find(parts, &names(id)[0]).is_ok();
    let running: Vec<_> = ids.iter().map(|&id| ApicId(id)).filter(has_guest).collect();
    for &id in &running {
        local_apic::check(read(parts, id)?.1)?;
    }
    Ok(running)
}

fn read(parts: &[Part], id: ApicId) -> Result<(Snapshot, &Part), StateError> {
    let [cpu, local] = names(id);
    let snapshot: Snapshot = decode(find(parts, &cpu)?, VERSION)?;
    match snapshot.has_sound_vectors(extended::vector_limits()) {
        true => Ok((snapshot, find(parts, &local)?)),
        false => Err(StateError::Damaged(cpu)),
    }
}

/// `elapsed` is the time since the parts were taken.
pub fn restore_clock(parts: &[Part], elapsed: Duration) -> Result<(), StateError> {
    let reading = decode(find(parts, CLOCK)?, VERSION)?;
    InstanceClock::resume(reading, elapsed.min(LONGEST_LEAP));
    Ok(())
}

pub fn restore(halt: &mut Halt, parts: &[Part]) -> Result<(), StateError> {
    config::set_latch(decode(find(parts, PCI_LATCH)?, VERSION)?);
    let outcome: SpinMutex<_> = SpinMutex::new(Ok(()));
    halt.on_each(&|seat| {
        if let Err(error) = restore_one(seat, parts) {
            *outcome.lock() = Err(error);
        }
    });
    outcome.into_inner()
}

fn restore_one(seat: &mut Seat, parts: &[Part]) -> Result<(), StateError> {
    let (snapshot, local) = read(parts, seat.cpu.id)?;
    // SAFETY: `read` has checked the vectors.
    unsafe { extended::load(&snapshot) };
    seat.vcpu.replace(snapshot.state, &snapshot.hidden);
    let apic = Apic::current();
    local_apic::restore(local, &apic, matches!(apic, Apic::X2apic))
}
