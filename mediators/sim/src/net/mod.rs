//! Network cards, which send only when they are told to.
//!
//! Each starts as a firmware's driver may leave it: running, with its interrupts on. Each panics if
//! its driver breaks a rule of its manual.

pub mod hostile;
pub mod intel;
pub mod mediated;
pub mod realtek;
pub mod virtio;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use lostwax_hal::{Nic, Registers, Width};
use lostwax_mediators::PciId;
use lostwax_mediators::net::{Driver, NicError, driver_for};

use crate::clock::FakeClock;
use crate::function::Function;
use crate::{dma, number};

pub const MAC: [u8; 6] = [0x52, 0x54, 0x00, 0xAB, 0xCD, 0xEF];

/// What stands for a frame's check sequence.
const FCS: &[u8] = b"FCS!";

pub trait Card {
    fn function(&self) -> Function;

    fn state(&self) -> &State;

    /// A frame comes in from the wire, perhaps damaged. Says whether it took a buffer.
    fn arrive(&self, frame: &[u8], damaged: bool) -> bool;

    /// Puts all queued frames on the wire.
    fn send(&self) -> Vec<Vec<u8>>;

    /// Hands a receive buffer back with any bits for its status, as a faulty card might.
    fn lie(&self, status: u64);

    /// Whether it may use the memory that it was given.
    fn is_running(&self) -> bool;

    fn may_interrupt(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Model {
    E1000,
    E1000e,
    Igb,
    Rtl8139,
    Virtio,
    TransitionalVirtio,
}

impl Model {
    pub const ALL: [Self; 6] = [
        Self::E1000,
        Self::E1000e,
        Self::Igb,
        Self::Rtl8139,
        Self::Virtio,
        Self::TransitionalVirtio,
    ];

    pub fn card(self) -> Box<dyn Card> {
        match self {
            Self::E1000 | Self::E1000e | Self::Igb => Box::new(intel::Intel::new(self)),
            Self::Rtl8139 => Box::new(realtek::Realtek::new(realtek::C_PLUS)),
            Self::Virtio | Self::TransitionalVirtio => {
                Box::new(virtio::Virtio::new(virtio::Options::default()))
            }
        }
    }

    pub fn driver(self) -> Driver<Function, FakeClock> {
        let (vendor, device) = match self {
            Self::E1000 => (0x8086, 0x100E),
            Self::E1000e => (0x8086, 0x10D3),
            Self::Igb => (0x8086, 0x10C9),
            Self::Rtl8139 => (0x10EC, 0x8139),
            Self::Virtio => (0x1AF4, 0x1041),
            Self::TransitionalVirtio => (0x1AF4, 0x1000),
        };
        driver_for(network_id(vendor, device)).expect("a driver")
    }

    pub fn start(self, card: &dyn Card, mtu: usize) -> Result<Box<dyn Nic>, NicError> {
        (self.driver().start)(&card.function(), FakeClock::default(), mtu)
    }
}

pub fn network_id(vendor: u16, device: u16) -> PciId {
    PciId {
        vendor,
        device,
        class: 0x02,
        subclass: 0,
        interface: 0,
    }
}

/// A card's registers, by offset, and what a test may ask of any card.
#[derive(Clone, Default)]
pub struct State {
    /// Whether a reset never ends.
    pub wedged: Rc<Cell<bool>>,
    /// How many times the driver has written a register.
    pub writes: Rc<Cell<usize>>,
    registers: Rc<RefCell<BTreeMap<usize, u32>>>,
}

impl State {
    pub fn get(&self, register: usize) -> u32 {
        self.registers.borrow().get(&register).copied().unwrap_or(0)
    }

    fn has(&self, register: usize, bits: u32) -> bool {
        self.get(register) & bits == bits
    }

    fn wide(&self, register: usize) -> u64 {
        u64::from(self.get(register)) | u64::from(self.get(register + 4)) << 32
    }

    fn set(&self, register: usize, value: u32) {
        self.registers.borrow_mut().insert(register, value);
    }

    fn clear(&self) {
        self.registers.borrow_mut().clear();
    }
}

/// Registers that only read, as bytes.
struct Rom(Vec<u8>);

impl Registers for Rom {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let bytes = self.0.get(offset..offset + width.bytes());
        bytes.map_or(width.mask(), |bytes| number(bytes) as u32)
    }

    fn store(&self, offset: usize, _: Width, _: u32) {
        panic!("a write to the read-only register {offset:#x}");
    }
}

fn read(address: u64, length: usize) -> Vec<u8> {
    dma::access(address, length, |bytes| bytes.to_vec()).expect("the driver's own memory")
}

fn write(address: u64, bytes: &[u8]) {
    let copy = |room: &mut [u8]| room.copy_from_slice(bytes);
    dma::access(address, bytes.len(), copy).expect("the driver's own memory");
}

/// Puts bytes in a buffer, all of which the card is entitled to.
fn fill(address: u64, buffer_bytes: usize, bytes: &[u8]) {
    let copy = |room: &mut [u8]| room[..bytes.len()].copy_from_slice(bytes);
    dma::access(address, buffer_bytes, copy).expect("a whole buffer");
}

fn is_broadcast(frame: &[u8]) -> bool {
    frame.starts_with(&[0xFF; 6])
}

fn is_multicast(frame: &[u8]) -> bool {
    frame[0] & 1 == 1
}
