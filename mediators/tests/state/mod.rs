//! Devices that move from one simulated machine to another.

mod apic;
mod chipset;
mod hostile;
mod nics;
mod pci;
mod timers;

use std::time::Duration;

use lostwax_hal::{Board, Landing, Part, Registers, Width};
use lostwax_mediators::state::{Devices, StateError};
use lostwax_sim::board::{Dirty, Machine, Time};
use lostwax_sim::net::Model;
use lostwax_sim::ram::RAM_BYTES;

const PAUSE: Duration = Duration::from_millis(200);

fn machine(model: Model) -> Machine {
    Machine::new(model, &Time::default())
}

/// A like machine that is powered on a while later.
fn spare_for(source: &Machine) -> Machine {
    source.time.advance(Duration::from_millis(1234));
    Machine::new(source.model, &source.time)
}

fn memory(machine: &Machine) -> Vec<u8> {
    machine.ram.get(0, RAM_BYTES as usize)
}

fn save(devices: &mut Devices<Machine>, machine: &Machine) -> Result<Vec<Part>, StateError> {
    devices.save(&machine.watch.borrow(), &mut Dirty::default())
}

/// Restores after a pause.
fn land(parts: &[Part], on: &Machine) -> Devices<Machine> {
    let mut devices = on.devices();
    devices.prepare();
    on.time.advance(PAUSE);
    let restored = devices.restore(parts, Landing::Elsewhere, &mut on.watch.borrow_mut());
    assert_eq!(restored, Ok(()));
    devices
}

/// Moves all the memory and the devices.
fn moved(source: &Machine) -> Machine {
    let destination = spare_for(source);
    let parts = save(&mut source.devices(), source).unwrap();
    destination.ram.put(0, &memory(source));
    land(&parts, &destination);
    destination
}

fn refusal<T>(outcome: Result<T, StateError>) -> String {
    outcome.err().expect("a refusal").to_string()
}
