//! A guest that writes anything to its devices while they move, and states that are damaged.

use lostwax_hal::{Board, Landing, Registers, Width};
use lostwax_mediators::state::{LegacyWatch, apic};

use super::apic::Apic;
use super::driver::{Guest, RECEIVE_RING, SLOTS, TRANSMIT_RING, frame};
use super::{MODELS, Machine, NIC, Time};
use crate::net::Model;
use crate::ram::RAM_BYTES;
use crate::script::Script;

/// Those of both makes that say where the rings are and how they are used.
const REGISTERS: [usize; 20] = [
    0x10, 0x20, 0x24, 0x37, 0x44, 0xE0, 0xE4, 0xE8, 0x100, 0x400, 0x2170, 0x2800, 0x2804, 0x2808,
    0x2810, 0x2818, 0x3800, 0x3808, 0x3810, 0x3818,
];

/// Reads any bytes as a script, and panics if a module does.
pub fn run(input: &[u8]) {
    let script = &mut Script(input);
    let (model, time) = (script.pick(&MODELS), Time::default());
    let (source, destination) = (Machine::new(model, &time), Machine::new(model, &time));
    let mut guest = Guest::boot(&source);
    (0..script.below(8)).for_each(|_| misbehave(&mut guest, script));
    guest.begin_copy(&destination);
    (0..script.below(16)).for_each(|_| misbehave(&mut guest, script));

    let mut copy = guest.copy.take().expect("a copy");
    copy.devices.collect(&mut copy.dirty);
    let memory = |machine: &Machine| machine.ram.get(0, RAM_BYTES as usize);
    let before = memory(&source);
    copy.devices.is_quiet();
    let saved = copy.devices.save(&source.watch.borrow(), &mut copy.dirty);
    let Ok(mut parts) = saved else { return };
    // A Realtek whose rings are garbled may put our frames wherever its guest has sent it.
    let is_kept = model == Model::Rtl8139 || before == memory(&source);
    assert!(is_kept, "saving changed the guest's memory");
    copy.dirty.copy(&source, &destination);

    let mut devices = destination.devices();
    assert_eq!(devices.check(&parts), Ok(()));
    for _ in 0..script.below(8) {
        let part = script.below(parts.len());
        damage(&mut parts[part].bytes, script);
    }
    devices.prepare();
    let landing = script.pick(&[Landing::Elsewhere, Landing::Later, Landing::Home]);
    let _ = devices.restore(&parts, landing, &mut LegacyWatch::new());

    let is_x2apic = script.below(2) == 1;
    let saved = apic::save("APIC".into(), &Apic::new(is_x2apic), is_x2apic);
    let mut part = saved.expect("an idle APIC");
    (0..script.below(8)).for_each(|_| damage(&mut part.bytes, script));
    let restored = apic::restore(&part, &Apic::new(is_x2apic), is_x2apic);
    assert_eq!(restored, apic::check(&part));
}

fn misbehave(guest: &mut Guest, script: &mut Script<'_>) {
    let value = match script.below(3) {
        0 => script.address(),
        1 => script.number(1),
        _ => script.number(8),
    };
    match script.below(6) {
        0 => guest.set(script.pick(&REGISTERS), value as u32),
        1 => {
            let ring = script.pick(&[RECEIVE_RING, TRANSMIT_RING]);
            guest.put(ring + 8 * script.below(2 * SLOTS as usize) as u64, value);
        }
        2 => (guest.machine.config(NIC)).store(2 * script.below(128), Width::Word, value as u32),
        3 => (guest.machine).out(&[(script.pick(LegacyWatch::PORTS), value as u8)]),
        4 => _ = guest.machine.arrive(&frame(value)),
        _ => _ = guest.poll(),
    }
}

/// A number takes as many bytes as have their top bit set, so one that grows leaves the rest readable.
fn damage(bytes: &mut Vec<u8>, script: &mut Script<'_>) {
    let at = script.below(bytes.len());
    match script.below(2) {
        0 => bytes[at] ^= script.number(1) as u8 & 0x7F,
        _ => _ = bytes.splice(at..at, vec![0xFF; script.below(10)]),
    }
}
