//! Letting the cipher and the hash use vector instructions, where those are faster.
//!
//! [`lostwax_vector`] keeps the registers. The host's part is its own CR0 and CR4, which both
//! extensions load at each exit, so that the guest's settings there never matter.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_vector::{Cipher, Unit, allow};
use x86_64::instructions::interrupts;
use x86_64::registers::control::{Cr0, Cr0Flags, Cr4, Cr4Flags};
use x86_64::registers::xcontrol::{XCr0, XCr0Flags};

use super::clock;

const FAULTING: Cr0Flags = Cr0Flags::EMULATE_COPROCESSOR.union(Cr0Flags::TASK_SWITCHED);

/// What a standard frame carries.
const TRIAL_BYTES: usize = 1420;
const TRIALS: usize = 8;

/// For each of [`Unit::ALL`].
static CHOSEN: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Under the firmware. Unless `wanted` says, a unit must be faster than all narrower ones.
pub fn choose(wanted: Option<bool>) {
    let mut units: Vec<_> = Unit::ALL.into_iter().filter(|it| it.is_present()).collect();
    match wanted {
        Some(wanted) => units.retain(|_| wanted),
        None => interrupts::without_interrupts(|| keep_faster(&mut units)),
    }
    match units.last() {
        Some(unit) => log::info!("bulk data goes through {unit}"),
        None => log::info!("bulk data goes through no vector registers"),
    }
    for (unit, chosen) in Unit::ALL.iter().zip(&CHOSEN) {
        chosen.store(units.contains(unit), Relaxed);
    }
    // UEFI has SSE on (2.3.4). To turn on more would change the state in which the OS starts.
    let has_sse = !Cr0::read().intersects(FAULTING) && Cr4::read().contains(Cr4Flags::OSFXSR);
    // SAFETY: SSE is on, and only this CPU makes calls until it has been through `enter`.
    unsafe { allow(chosen().filter(|&unit| unit == Unit::Sse41 && has_sse)) };
}

/// For each CPU that becomes the host's. The first must not go back to the firmware.
pub fn enter() {
    enable();
    // SAFETY: every CPU comes here before it does any work, and the host never clears those bits.
    unsafe { allow(chosen()) };
}

fn chosen() -> impl Iterator<Item = Unit> {
    let units = Unit::ALL.into_iter().zip(&CHOSEN);
    units.filter_map(|(unit, chosen)| chosen.load(Relaxed).then_some(unit))
}

fn enable() {
    let mut flags = Cr4::read() | Cr4Flags::OSFXSR;
    if Unit::Avx2.is_present() {
        flags |= Cr4Flags::OSXSAVE;
    }
    // SAFETY: this only allows more instructions, which the CPU has.
    unsafe {
        Cr0::write(Cr0::read() - FAULTING);
        Cr4::write(flags);
    }
}

/// A CPU that splits wide instructions up, or emulates them, may do better without.
fn keep_faster(units: &mut Vec<Unit>) {
    let (cr0, cr4) = (Cr0::read(), Cr4::read());
    enable();
    let xcr0 = units.contains(&Unit::Avx2).then(XCr0::read_raw);
    // SAFETY: the CPU has these units, and nothing else runs until all is as the firmware had it.
    unsafe {
        if let Some(xcr0) = xcr0 {
            XCr0::write_raw(xcr0 | (XCr0Flags::SSE | XCr0Flags::AVX).bits());
        }
        allow(None);
        let mut best = trial();
        units.retain(|&unit| {
            allow([unit]);
            let ticks = trial();
            let is_faster = ticks < best;
            best = best.min(ticks);
            is_faster
        });
        allow(None);
        if let Some(xcr0) = xcr0 {
            XCr0::write_raw(xcr0);
        }
        Cr4::write(cr4);
        Cr0::write(cr0);
    }
}

/// The ticks that it takes to seal a frame. A cold cache or an SMI can only add to them.
fn trial() -> u64 {
    let (cipher, mut body) = (Cipher::new(&[0; 32]), [0; TRIAL_BYTES]);
    let attempt = |_| {
        let start = clock::ticks();
        let _ = core::hint::black_box(cipher.seal([0; 12], &[], &mut body));
        clock::ticks().wrapping_sub(start)
    };
    (0..TRIALS).map(attempt).fold(u64::MAX, u64::min)
}
