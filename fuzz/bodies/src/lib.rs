//! What the fuzz targets do with their input. Each takes any bytes, and panics if the product does,
//! or if it breaks a rule that the body checks.
//!
//! Random bytes seldom pass a checksum or a seal. So most bodies make a sound message, damage it as
//! the input says, and only then seal it.

#![forbid(unsafe_code)]

mod boot_config;
mod channel;
mod client;
mod damage;
mod disk_file;
mod frames;
mod iobond;
mod multicast;
mod node;
mod peer;
mod service;
mod tables;
mod x86;

use arbitrary::{Result, Unstructured};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
}

macro_rules! targets {
    ($($name:ident => $run:expr,)*) => {
        /// Each has a program of its name in `fuzz/Cargo.toml`.
        pub const TARGETS: &[Target] = &[$(Target { name: stringify!($name), run: $name }),*];

        $(pub fn $name(input: &[u8]) {
            $run(input)
        })*
    };
}

targets! {
    ahci => lostwax_sim::ahci::hostile::run,
    ide => lostwax_sim::ide::hostile::run,
    nvme => lostwax_sim::nvme::hostile::run,
    nic => lostwax_sim::net::hostile::run,
    nic_mediator => lostwax_sim::net::mediated::hostile::run,
    device_state => lostwax_sim::board::hostile::run,
    iobond => structured(iobond::run),
    channel => structured(channel::run),
    udp => structured(frames::run),
    client => structured(client::run),
    group => structured(multicast::group),
    scheduler => structured(multicast::scheduler),
    startup => structured(node::hostile_service),
    fill_map => structured(node::damaged_map),
    service => structured(service::run),
    boot_config => structured(boot_config::run),
    disk_file => structured(disk_file::run),
    tables => structured(tables::run),
    emulator => structured(x86::emulator),
    paging => structured(x86::paging),
}

/// A body stops early if the input runs out.
fn structured(body: fn(&mut Unstructured<'_>) -> Result<()>) -> impl Fn(&[u8]) {
    move |input| _ = body(&mut Unstructured::new(input))
}
