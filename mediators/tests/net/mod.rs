//! The NIC drivers. What all must do is tried on every model.

mod alarm;
mod groups;
mod mediated;
mod models;
mod rings;
mod starting;

use std::iter;

use lostwax_hal::Nic;
use lostwax_sim::net::{Card, MAC, Model};
use lostwax_sim::pattern;

/// An Ethernet header and a tag.
const OVERHEAD: usize = 18;

fn started(model: Model, mtu: usize) -> (Box<dyn Card>, Box<dyn Nic>) {
    let card = model.card();
    let nic = model.start(&*card, mtu).unwrap();
    (card, nic)
}

/// Runs a test on each model, at the least, the standard and the greatest MTU.
fn on_every_card(test: impl Fn(&dyn Card, &mut dyn Nic)) {
    for model in Model::ALL {
        for mtu in [1280, 1500, model.driver().max_mtu] {
            println!("{model:?} with an MTU of {mtu}");
            let (card, mut nic) = started(model, mtu);
            test(&*card, &mut *nic);
        }
    }
}

/// A frame for our address that is like no other `n`'s.
fn frame(n: usize) -> Vec<u8> {
    [&MAC[..], &n.to_le_bytes(), &pattern(n as u64, 46 + n % 50)].concat()
}

fn sized(bytes: usize) -> Vec<u8> {
    [&MAC[..], &pattern(0, bytes - MAC.len())].concat()
}

fn receive_all(nic: &mut dyn Nic) -> Vec<Vec<u8>> {
    let mut buffer = vec![0; 20_000];
    iter::from_fn(|| {
        nic.receive(&mut buffer)
            .map(|length| buffer[..length].to_vec())
    })
    .collect()
}
