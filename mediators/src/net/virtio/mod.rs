//! virtio-net through the 1.0 PCI interface, which transitional devices have too.
//!
//! The virtio-drivers crate does not fit here: its `Hal` is an unsafe trait, and it reaches the
//! registers by pointer instead of through [`Registers`].

mod queue;
mod regs;
mod transport;

use alloc::boxed::Box;
use core::array;

use lostwax_hal::{Clock, GroupAddresses, Nic, PciFunction, Registers};

use super::card::{self, Controls, Rings};
use super::ring::{Direction, frame_bytes};
use super::{Driver, JUMBO_MTU, NicError, check_mtu};
use crate::register::Register;
use queue::Queue;
use regs::{Features, HEADER_BYTES, Status};
use transport::Transport;

const NAME: &str = "virtio-net";

pub fn driver<F: PciFunction, C: Clock + 'static>() -> Driver<F, C> {
    Driver {
        name: NAME,
        max_mtu: JUMBO_MTU,
        mac: |function| Transport::find(function).map(|transport| mac(&transport)),
        start,
    }
}

fn mac(transport: &Transport<impl Registers>) -> [u8; 6] {
    array::from_fn(|n| transport.device.load(Register::at(regs::MAC + n)))
}

fn start<F: PciFunction, C: Clock + 'static>(
    function: &F,
    clock: C,
    mtu: usize,
) -> Result<Box<dyn Nic>, NicError> {
    check_mtu(NAME, mtu, JUMBO_MTU)?;
    let transport = Transport::find(function)?;
    transport.reset(&clock)?;
    let rings = set_up(&transport, mtu).inspect_err(|_| transport.advance(Status::FAILED))?;
    transport.advance(Status::DRIVER_OK);
    let mac = mac(&transport);
    Ok(card::open(mac, mtu, rings, Running { transport, clock }))
}

struct Running<R, C> {
    transport: Transport<R>,
    clock: C,
}

impl<R: Registers + Clone, C: Clock> Controls for Running<R, C> {
    /// Without the control queue, which we do not negotiate, the device filters nothing.
    fn accept_groups(&self, _: Option<GroupAddresses>) {}

    fn reset(&self) -> Result<(), NicError> {
        self.transport.reset(&self.clock)
    }
}

fn set_up<R: Registers + Clone + 'static>(
    transport: &Transport<R>,
    mtu: usize,
) -> Result<Rings, NicError> {
    // Accepting the device's MTU would oblige us to receive frames of that size, so we only read it.
    let offered = transport.negotiate(Features::all() - Features::MTU)?;
    if !offered.contains(Features::MAC) {
        return Err(NicError::Unsupported("it has no MAC address of its own"));
    }
    if offered.contains(Features::MTU) {
        check_mtu(NAME, mtu, transport.device.load(regs::MTU).into())?;
    }
    let buffer_bytes = HEADER_BYTES + frame_bytes(mtu);
    Ok(Rings {
        receive: Queue::install(transport, Direction::Receive, buffer_bytes)?,
        transmit: Queue::install(transport, Direction::Transmit, buffer_bytes)?,
        header_bytes: HEADER_BYTES,
    })
}
