//! A card whose frames have arrived already.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::net::{Ipv4Addr, SocketAddrV4};

use lostwax_hal::Nic;
use lostwax_udp::Udp;
use lostwax_wire::Addressing;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const NODE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 11), 0xC000);
const SERVICE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7470);

#[derive(Clone)]
pub struct Ring {
    mtu: usize,
    frames: Rc<RefCell<Frames>>,
}

/// Like a driver, it frees no memory as it takes a frame.
#[derive(Default)]
struct Frames {
    waiting: VecDeque<Vec<u8>>,
    taken: Vec<Vec<u8>>,
}

impl Ring {
    pub fn with_node(mtu: usize) -> (Self, Udp) {
        let frames = Rc::default();
        let ring = Self { mtu, frames };
        let addressing = Addressing::Static {
            address: *NODE.ip(),
            prefix: 24,
            gateway: None,
        };
        let udp = Udp::new(Box::new(ring.clone()), addressing, SERVICE, 0);
        (ring, udp)
    }

    /// In Ethernet, IPv4 and UDP.
    pub fn put(&self, payload: &[u8]) {
        let halves =
            |it: SocketAddrV4| [(it.ip().to_bits() >> 16) as u16, it.ip().to_bits() as u16];
        let ([a, b], [c, d], bytes) = (halves(SERVICE), halves(NODE), payload.len() as u16);
        let mut ip = [0x4500, bytes + 28, 0, 0x4000, 0x4011, 0, a, b, c, d];
        let sum: u32 = ip.into_iter().map(u32::from).sum();
        ip[5] = !(sum % 0xFFFF) as u16;
        let udp = [SERVICE.port(), NODE.port(), bytes + 8, 0];

        let mut frames = self.frames.borrow_mut();
        let mut frame = frames.taken.pop().unwrap_or_default();
        frame.clear();
        frame.extend(MAC.into_iter().chain([2, 0, 0, 0, 0, 2, 0x08, 0]));
        frame.extend(ip.into_iter().chain(udp).flat_map(u16::to_be_bytes));
        frame.extend_from_slice(payload);
        frames.waiting.push_back(frame);
    }
}

impl Nic for Ring {
    fn mac(&self) -> [u8; 6] {
        MAC
    }

    fn mtu(&self) -> usize {
        self.mtu
    }

    fn backlog(&self) -> usize {
        usize::MAX
    }

    fn transmit(&mut self, _: &[u8]) {}

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let mut frames = self.frames.borrow_mut();
        let frame = frames.waiting.pop_front()?;
        let length = frame.len();
        into[..length].copy_from_slice(&frame);
        frames.taken.push(frame);
        Some(length)
    }

    fn stop(&mut self) {}
}
