//! An IO-Bond card in software. It stands in for the FPGA, and for nothing else.
//!
//! Towards the base it has the registers of `docs/iobond.md`. Its board is a [`Machine`] that
//! reaches the virtio functions by vhost-user.

#![forbid(unsafe_code)]

mod card;
mod function;
mod guest;
mod relay;
pub mod vsock;

use std::io;
use std::os::unix::net::UnixStream;

pub use card::Card;
pub use guest::GuestEnd;
use lostwax_iobond::control::Command;

#[derive(Default)]
pub struct Description {
    pub model: String,
    pub cpus: u32,
    pub memory_mib: u32,
    pub flash_bytes: u32,
    pub firmware_version: u64,
}

/// A running board's connections to its card. It is off once it has closed a function's.
pub struct Wires {
    /// The disk and the NIC.
    pub functions: [UnixStream; 2],
    /// The vsock function, if the board was to have it.
    pub channel: Option<UnixStream>,
    pub serial: UnixStream,
}

/// A board's CPUs, memory and flash.
pub trait Machine {
    fn describe(&self) -> Description;

    fn power_on(
        &mut self,
        mac: [u8; 6],
        from_network: bool,
        has_channel: bool,
    ) -> io::Result<Wires>;

    fn power_off(&mut self) -> io::Result<()>;

    /// The power button or an NMI.
    fn press(&mut self, _button: Command) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn erase_variables(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn flash(&mut self, _version: u64, _code: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// A new session of RFB.
    fn display(&mut self) -> io::Result<UnixStream> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
