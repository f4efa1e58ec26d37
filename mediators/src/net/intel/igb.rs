//! The 82576 (igb), of whose sixteen queues we use the first.

use alloc::boxed::Box;

use lostwax_hal::{Clock, Nic, PciFunction, Registers};

use super::descriptors::{Format, Table};
use super::regs::{self, QueueControl, ReceiveControl};
use crate::net::card::{self, Rings};
use crate::net::ring::{Direction, Ring, Shape, frame_bytes};
use crate::net::{CRC_BYTES, Driver, JUMBO_MTU, NicError, check_mtu, wait};
use crate::register::Block;

const NAME: &str = "Intel igb";

pub fn driver<F: PciFunction, C: Clock + 'static>() -> Driver<F, C> {
    Driver {
        name: NAME,
        max_mtu: JUMBO_MTU,
        mac: super::mac,
        start,
    }
}

fn start<F: PciFunction, C: Clock + 'static>(
    function: &F,
    clock: C,
    mtu: usize,
) -> Result<Box<dyn Nic>, NicError> {
    check_mtu(NAME, mtu, JUMBO_MTU)?;
    let (card, mac) = (super::registers(function)?, super::mac(function)?);
    super::reset(&card, &clock)?;
    card.write(regs::EXTENDED_INTERRUPT_MASK_CLEAR, u32::MAX);
    super::phy::wake(&card, &clock)?;

    let longest = frame_bytes(mtu) + CRC_BYTES;
    let kibibytes = longest.div_ceil(1024);
    card.write(regs::LONGEST_PACKET, longest as u32);
    let ring = |format: Format, shape| {
        // A reset leaves the first queues on, and a queue can be set up only while it is off.
        let queue = format.registers(&card);
        switch(&queue, &clock, false)?;
        if format == Format::AdvancedReceive {
            let layout = regs::ADVANCED_ONE_BUFFER | kibibytes as u32;
            queue.write(regs::RECEIVE_LAYOUT, layout);
        }
        let table = Table::install(&card, format, shape);
        switch(&queue, &clock, true)?;
        Ok(Ring::new(shape, table))
    };
    let rings = Rings {
        receive: ring(
            Format::AdvancedReceive,
            Shape::of(Direction::Receive, kibibytes << 10),
        )?,
        transmit: ring(Format::Transmit, Shape::of(Direction::Transmit, longest))?,
        header_bytes: 0,
    };
    let transmit = card.get(regs::TRANSMIT_CONTROL);
    super::enable(&card, mac, ReceiveControl::LONG_PACKETS, transmit);
    Ok(card::open(mac, mtu, rings, super::Running { card, clock }))
}

/// The card ignores a queue's tail until the queue reads as enabled.
fn switch(queue: &Block<impl Registers>, clock: &impl Clock, on: bool) -> Result<(), NicError> {
    let mut control = queue.get(regs::QUEUE_CONTROL);
    control.set(QueueControl::ENABLE, on);
    queue.set(regs::QUEUE_CONTROL, control);
    wait(clock, "switch its queues", || {
        queue
            .get(regs::QUEUE_CONTROL)
            .contains(QueueControl::ENABLE)
            == on
    })
}
