//! What a guest runs on: a compute board behind its card, or a virtual machine.

mod card;
mod monitor;
mod vm;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub use card::Card;
use lostwax_backend::protocol::{Handles, Order};
use lostwax_cell::wait::Signal;
use lostwax_channel::protocol as channel;
use lostwax_iobond::Line;
pub use vm::{Vm, VmPlan};

use crate::Result;
use crate::firmware::{Image, Version};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    pub model: String,
    pub cpus: u32,
    pub memory_mib: u32,
    /// A VM's firmware is a package of the host.
    pub firmware: Option<Version>,
    pub is_on: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Button {
    Power,
    Nmi,
}

#[derive(Debug, Clone, Copy)]
pub struct Launch {
    pub mac: [u8; 6],
    pub from_network: bool,
    /// The guest has a vsock device.
    pub has_channel: bool,
}

/// A session of RFB.
pub enum Display {
    /// With the doorbell to ring after each change to the line.
    Line(Line, Arc<Signal>),
    Socket(UnixStream),
}

/// A power-on is [`prepare`](Self::prepare), [`plug`](Self::plug), [`power_on`](Self::power_on).
pub trait Hardware: Send {
    fn describe(&mut self) -> Result<Description>;

    /// No back end may be left of the last time that it was on.
    fn prepare(&mut self, launch: Launch) -> Result<()>;

    /// What a new back end needs to serve it.
    fn plug(&mut self) -> Result<(Order, Handles)>;

    /// The same for a channel, before the power-on. A VM has it only once for each.
    fn plug_channel(&mut self) -> Result<(channel::Order, Handles)>;

    fn power_on(&mut self, launch: Launch) -> Result<()>;

    fn power_off(&mut self) -> Result<()>;

    fn press(&mut self, button: Button) -> Result<()>;

    /// Leaves nothing of a tenant in it. It must be off, with no back end.
    fn wipe(&mut self) -> Result<()>;

    /// Whether it would take this image, whose signature has been checked.
    fn check_firmware(&mut self, image: &Image<'_>) -> Result<()>;

    /// The image runs from the next power-on.
    fn flash(&mut self, image: &Image<'_>) -> Result<()>;

    /// It ends the session before.
    fn open_display(&mut self) -> Result<Display>;
}
