//! Frames from the management network, into ARP, DHCP, ICMP, IGMP and UDP.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use lostwax_hal::{Datagrams, FRAME_OVERHEAD_BYTES, Nic};
use lostwax_sim::net::mediated::frames::udp;
use lostwax_udp::Udp;
use lostwax_wire::Addressing;
use smoltcp::wire::{Icmpv4Packet, Ipv4Packet};

use crate::damage::damage;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 10];
const OTHER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
const NODE: [u8; 4] = [192, 0, 2, 10];
const NEAR: [u8; 4] = [192, 0, 2, 1];
const FAR: [u8; 4] = [198, 51, 100, 1];
const GROUP: [u8; 4] = [239, 0, 0, 1];
const GROUP_MAC: [u8; 6] = [1, 0, 0x5E, 0, 0, 1];
const ODD: [[u8; 4]; 7] = [
    NODE,
    FAR,
    [0; 4],
    [255; 4],
    [192, 0, 2, 255],
    [224, 0, 0, 1],
    [127, 0, 0, 1],
];

/// The first dynamic port, which the node takes when its random number is 0.
const PORT: u16 = 0xC000;
const DHCP_PORTS: [u8; 4] = [0, 68, 0, 67];

/// Both ends of the cable.
#[derive(Default)]
struct Cable {
    mtu: usize,
    tag: Vec<u8>,
    arriving: Option<Vec<u8>>,
    /// Of the node's last DHCP request.
    transaction: Vec<u8>,
}

struct Card(Rc<RefCell<Cable>>);

impl Nic for Card {
    fn mac(&self) -> [u8; 6] {
        MAC
    }

    fn mtu(&self) -> usize {
        self.0.borrow().mtu
    }

    fn backlog(&self) -> usize {
        1
    }

    fn transmit(&mut self, frame: &[u8]) {
        let cable = &mut *self.0.borrow_mut();
        assert_eq!(frame[6..12], MAC);
        let packet = &frame[12..].strip_prefix(&*cable.tag).expect("our tag")[2..];
        assert!(packet.len() <= cable.mtu);
        if packet.get(20..24) == Some(&DHCP_PORTS) {
            cable.transaction = packet[32..36].to_vec();
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let frame = self.0.borrow_mut().arriving.take()?;
        into.get_mut(..frame.len())?.copy_from_slice(&frame);
        Some(frame.len())
    }

    fn stop(&mut self) {}
}

pub fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (mtu, vlan) = (
        *input.choose(&[1280, 1500, 9000])?,
        input.arbitrary::<bool>()?,
    );
    let cable = Rc::new(RefCell::new(Cable {
        mtu,
        tag: if vlan { vec![0x81, 0, 0, 7] } else { vec![] },
        ..Cable::default()
    }));
    let fixed = Addressing::Static {
        address: NODE.into(),
        prefix: 24,
        gateway: Some(NEAR.into()),
    };
    let addressing = *input.choose(&[Addressing::Dhcp, fixed])?;
    let service = SocketAddrV4::new(Ipv4Addr::from(*input.choose(&[NEAR, FAR])?), 7470);
    let card = Box::new(Card(Rc::clone(&cable)));
    let mut udp = Udp::new(card, addressing, service, 0).with_vlan(vlan.then_some(7));

    let (mut now, mut buffer) = (Duration::ZERO, vec![0; mtu + FRAME_OVERHEAD_BYTES]);
    while !input.is_empty() {
        let payload_bytes = udp.payload_bytes();
        match input.int_in_range(0..=6)? {
            0 => now += Duration::from_millis(input.arbitrary::<u16>()?.into()),
            1 => udp.send(now, &buffer[..input.int_in_range(0..=payload_bytes)?]),
            2 => {
                let group = SocketAddrV4::new(GROUP.into(), PORT);
                udp.listen(now, input.ratio(3, 4)?.then_some(group));
            }
            _ => {
                let frame = frame(input, &cable.borrow())?;
                cable.borrow_mut().arriving = Some(frame);
            }
        }
        assert!(udp.receive(now, &mut buffer) <= Some(payload_bytes));
    }
    Ok(())
}

/// Mostly the address that belongs there.
fn address(input: &mut Unstructured<'_>, usual: [u8; 4]) -> Result<[u8; 4]> {
    Ok(if input.ratio(3, 4)? {
        usual
    } else {
        *input.choose(&ODD)?
    })
}

fn frame(input: &mut Unstructured<'_>, cable: &Cable) -> Result<Vec<u8>> {
    let (mac, to) = *input.choose(&[(MAC, NODE), (MAC, NODE), (GROUP_MAC, GROUP)])?;
    let (from, to) = (address(input, NEAR)?, address(input, to)?);
    let filler = vec![0x5A; input.int_in_range(0..=cable.mtu)?];
    let (kind, packet) = match input.int_in_range(0..=5)? {
        0 => {
            let start = [0, 1, 8, 0, 6, 4, 0, input.int_in_range(1..=2)?];
            ([8, 6], [&start[..], &OTHER_MAC, &from, &MAC, &to].concat())
        }
        1 => {
            let kind = *input.choose(&[8, 0, 3, 11])?;
            let mut message = Icmpv4Packet::new_unchecked([&[kind, 0, 0, 0][..], &filler].concat());
            message.fill_checksum();
            ([8, 0], ip(1, from, to, &message.into_inner()))
        }
        2 => {
            let port = *input.choose(&[PORT, 9])?;
            let payload = [&b"LW\x01\x05"[..], &filler].concat();
            ([8, 0], ip(17, from, to, &udp(7470, port, &payload)))
        }
        3 => {
            let query = [[0x11, 10, 0, 0], address(input, GROUP)?];
            ([8, 0], ip(2, from, to, query.as_flattened()))
        }
        _ => (
            [8, 0],
            ip(17, from, to, &udp(67, 68, &lease(input, cable)?)),
        ),
    };
    let mut packet = damage(input, packet)?;
    if kind == [8, 0]
        && let Ok(mut ip) = Ipv4Packet::new_checked(&mut packet)
    {
        ip.fill_checksum();
    }
    let header = damage(input, [&mac[..], &OTHER_MAC, &cable.tag, &kind].concat())?;
    Ok([header, packet].concat())
}

fn ip(protocol: u8, from: [u8; 4], to: [u8; 4], payload: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let header = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0];
    [&header[..], &from, &to, payload].concat()
}

/// An offer, an acknowledgement or a refusal (RFC 2131, 2).
fn lease(input: &mut Unstructured<'_>, cable: &Cable) -> Result<Vec<u8>> {
    let mut message = [&[2, 1, 6, 0][..], &cable.transaction].concat();
    message.resize(16, 0);
    message.extend([address(input, NODE)?, [0; 4], [0; 4]].as_flattened());
    message.extend(MAC);
    message.resize(236, 0);
    message.extend([99, 130, 83, 99, 53, 1, *input.choose(&[2, 5, 5, 6])?]);
    let seconds = input.choose(&[60, 60, 0, 1, u32::MAX])?.to_be_bytes();
    let mask = address(input, [255, 255, 255, 0])?;
    let (router, server) = (address(input, NEAR)?, address(input, NEAR)?);
    for (option, value) in [(1, mask), (3, router), (51, seconds), (54, server)] {
        message.extend([option, 4].into_iter().chain(value));
    }
    message.push(255);
    Ok(message)
}
