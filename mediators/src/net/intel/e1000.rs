//! The 82540EM (e1000) and the 82574L (e1000e).

use alloc::boxed::Box;

use lostwax_hal::{Clock, Nic, PciFunction, Pool};

use super::descriptors::{Format, Table};
use super::regs::{self, ReceiveControl, TransmitControl};
use crate::net::card::{self, Rings};
use crate::net::ring::{Direction, Ring, Shape, frame_bytes};
use crate::net::{CRC_BYTES, Driver, JUMBO_MTU, NicError, STANDARD_MTU, check_mtu};

const NAME: &str = "Intel e1000";

pub fn driver<F: PciFunction, C: Clock + 'static>() -> Driver<F, C> {
    Driver {
        name: NAME,
        max_mtu: JUMBO_MTU,
        mac: super::mac,
        start: |function, clock, mtu| start(function, clock, mtu, Pool::Management),
    }
}

pub fn start<F: PciFunction, C: Clock + 'static>(
    function: &F,
    clock: C,
    mtu: usize,
    pool: Pool,
) -> Result<Box<dyn Nic>, NicError> {
    check_mtu(NAME, mtu, JUMBO_MTU)?;
    let (card, mac) = (super::registers(function)?, super::mac(function)?);
    super::reset(&card, &clock)?;

    let (buffer_bytes, mut receive) = match frame_bytes(mtu) + CRC_BYTES {
        ..=2048 => (2048, ReceiveControl::empty()),
        2049..=4096 => (4096, ReceiveControl::BUFFERS_OF_4096),
        4097..=8192 => (8192, ReceiveControl::BUFFERS_OF_8192),
        _ => (16384, ReceiveControl::BUFFERS_OF_16384),
    };
    receive.set(ReceiveControl::LONG_PACKETS, mtu > STANDARD_MTU);
    let ring = |format, shape| {
        let shape = Shape { pool, ..shape };
        Ring::new(shape, Table::install(&card, format, shape))
    };
    let rings = Rings {
        receive: ring(
            Format::LegacyReceive,
            Shape::of(Direction::Receive, buffer_bytes),
        ),
        transmit: ring(
            Format::Transmit,
            Shape::of(Direction::Transmit, frame_bytes(mtu)),
        ),
        header_bytes: 0,
    };
    card.write(regs::TRANSMIT_GAP, regs::COPPER_GAP);
    let transmit = TransmitControl::COLLISION_THRESHOLD | TransmitControl::COLLISION_DISTANCE;
    super::enable(&card, mac, receive, transmit);
    Ok(card::open(mac, mtu, rings, super::Running { card, clock }))
}
