//! Realtek's C+ design, as in the RTL8139C+: a bit in each descriptor says who owns it.

mod pointers;
mod regs;
mod ring;
pub mod state;

use alloc::boxed::Box;
use core::mem::offset_of;

use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use lostwax_hal::{
    Clock, DmaBuffer, FRAME_OVERHEAD_BYTES, GroupAddresses, HostPhys, Nic, PciFunction, Pool,
    Registers, Window,
};

use super::card::{self, Controls, Rings};
use super::ring::{Descriptors, Direction, Returned, Ring, Shape, frame_bytes};
use super::{CRC_BYTES, Driver, NicError, check_mtu, mac_in, wait};
use crate::register::Block;
use regs::{CPlusCommand, Command, Descriptor, Events, Flags, Poll, ReceiveConfig, TransmitConfig};

const NAME: &str = "Realtek RTL8139C+";
const MAX_MTU: usize = regs::LONGEST_FRAME - FRAME_OVERHEAD_BYTES - CRC_BYTES;

pub fn driver<F: PciFunction, C: Clock + 'static>() -> Driver<F, C> {
    Driver {
        name: NAME,
        max_mtu: MAX_MTU,
        mac,
        start,
    }
}

fn registers<F: PciFunction>(function: &F) -> Result<Block<F::Registers>, NicError> {
    let block = |registers| Block { registers, base: 0 };
    if block(function.config()).load(regs::REVISION) < regs::FIRST_C_PLUS_REVISION {
        return Err(NicError::Unsupported("it is an RTL8139 older than the C+"));
    }
    let registers = function.window(Window::Bar(1));
    registers.map(block).ok_or(NicError::Unmapped)
}

fn mac<F: PciFunction>(function: &F) -> Result<[u8; 6], NicError> {
    Ok(mac_in(registers(function)?.read_address(regs::ADDRESS)))
}

fn start<F: PciFunction, C: Clock + 'static>(
    function: &F,
    clock: C,
    mtu: usize,
) -> Result<Box<dyn Nic>, NicError> {
    check_mtu(NAME, mtu, MAX_MTU)?;
    let card = registers(function)?;
    reset(&card, &clock)?;

    // Entering C+ mode may spoil the rings' addresses, so it comes first.
    card.set(regs::C_PLUS_COMMAND, CPlusCommand::all());
    let ring = |direction, address| {
        let shape = Shape::of(direction, frame_bytes(mtu) + CRC_BYTES);
        let shape = shape.at_most(regs::MAX_DESCRIPTORS);
        let table = Table {
            card: card.clone(),
            direction,
            memory: DmaBuffer::in_pool(Pool::Management, shape.slots * size_of::<Descriptor>()),
            last_slot: shape.slots - 1,
        };
        card.write_address(address, table.memory.address(0).0);
        Ring::new(shape, table)
    };
    let rings = Rings {
        receive: ring(Direction::Receive, regs::RECEIVE_RING),
        transmit: ring(Direction::Transmit, regs::TRANSMIT_RING),
        header_bytes: 0,
    };
    // A unit takes its settings only while it is on.
    card.set(regs::COMMAND, Command::RECEIVE | Command::TRANSMIT);
    card.store(regs::TRANSMIT_THRESHOLD, regs::HIGHEST_THRESHOLD);
    card.set(regs::TRANSMIT_CONFIG, TransmitConfig::all());
    card.write_address(regs::MULTICAST_FILTER, 0);
    card.set(regs::RECEIVE_CONFIG, ReceiveConfig::all());
    let mac = mac_in(card.read_address(regs::ADDRESS));
    Ok(card::open(mac, mtu, rings, Running { card, clock }))
}

struct Running<R, C> {
    card: Block<R>,
    clock: C,
}

impl<R: Registers, C: Clock> Controls for Running<R, C> {
    fn accept_groups(&self, addresses: Option<GroupAddresses>) {
        let hashes = addresses.into_iter().flatten().map(hash);
        let filter = hashes.fold(0, |filter, hash| filter | 1 << hash);
        self.card.write_address(regs::MULTICAST_FILTER, filter);
    }

    fn reset(&self) -> Result<(), NicError> {
        reset(&self.card, &self.clock)
    }
}

/// The top six bits of Ethernet's CRC register, once an address has gone through it.
fn hash(address: [u8; 6]) -> u32 {
    const ETHERNET: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC);
    (!ETHERNET.checksum(&address)).reverse_bits() >> 26
}

/// Both units are off even if the reset never ends.
fn reset(card: &Block<impl Registers>, clock: &impl Clock) -> Result<(), NicError> {
    card.set(regs::INTERRUPT_MASK, Events::empty());
    card.set(regs::COMMAND, Command::empty());
    card.set(regs::C_PLUS_COMMAND, CPlusCommand::empty());
    card.set(regs::COMMAND, Command::RESET);
    wait(clock, "come out of reset", || {
        !card.get(regs::COMMAND).contains(Command::RESET)
    })
}

struct Table<R> {
    card: Block<R>,
    direction: Direction,
    memory: DmaBuffer,
    last_slot: usize,
}

const WHOLE_FRAME: Flags = Flags::FIRST_SEGMENT.union(Flags::LAST_SEGMENT);

impl<R: Registers> Descriptors for Table<R> {
    fn give(&mut self, slot: usize, buffer: HostPhys, bytes: usize) {
        let mut flags = Flags::CARD_OWNS | Flags::from_bits_retain(bytes as u32);
        flags.set(Flags::END_OF_RING, slot == self.last_slot);
        flags.set(WHOLE_FRAME, self.direction == Direction::Transmit);
        let (memory, offset) = (&mut self.memory, slot * size_of::<Descriptor>());
        memory.store(offset + offset_of!(Descriptor, vlan), 0_u32);
        memory.store(offset + offset_of!(Descriptor, address), buffer.0);
        // Last, since the card may act on it at once.
        memory.store(offset + offset_of!(Descriptor, flags), flags.bits());
    }

    fn notify(&mut self) {
        match self.direction {
            Direction::Transmit => self.card.set(regs::TRANSMIT_POLL, Poll::NORMAL_PRIORITY),
            // The card finds new buffers by itself, once any overflow has been acknowledged.
            Direction::Receive => self.card.set(regs::INTERRUPT_STATUS, Events::all()),
        }
    }

    fn take(&mut self, slot: usize) -> Option<Returned> {
        let offset = slot * size_of::<Descriptor>() + offset_of!(Descriptor, flags);
        let flags = Flags::from_bits_retain(self.memory.load(offset));
        let damaged = flags.intersects(Flags::RECEIVE_ERROR | Flags::FIFO_OVERFLOW);
        let length = ((flags & Flags::LENGTH).bits() as usize).checked_sub(CRC_BYTES);
        let filled = length.filter(|_| flags.contains(WHOLE_FRAME) && !damaged);
        (!flags.contains(Flags::CARD_OWNS)).then_some(Returned { slot, filled })
    }
}
