//! A [`Nic`] as smoltcp wants it: one untagged network.

use alloc::boxed::Box;
use alloc::vec;
use core::ops::Range;

use lostwax_hal::{FRAME_OVERHEAD_BYTES, Nic};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, Ipv4Packet};

use crate::vlan::Vlan;

pub(crate) struct Device {
    pub port: Port,
    incoming: Box<[u8]>,
    /// Where in `incoming` a frame waits for smoltcp.
    waiting: Option<Range<usize>>,
}

/// All that it takes to send, which smoltcp may do while it holds a received frame.
pub(crate) struct Port {
    pub nic: Box<dyn Nic>,
    pub vlan: Vlan,
    outgoing: Box<[u8]>,
}

impl Device {
    pub fn new(nic: Box<dyn Nic>) -> Self {
        let frame: Box<[u8]> = vec![0; nic.mtu() + FRAME_OVERHEAD_BYTES].into();
        Self {
            incoming: frame.clone(),
            waiting: None,
            port: Port {
                nic,
                vlan: Vlan(None),
                outgoing: frame,
            },
        }
    }

    /// Takes the card's next frame.
    pub fn take_frame(&mut self) -> Option<Frame<'_>> {
        let length = self.port.nic.receive(&mut self.incoming)?;
        let frame = self.port.vlan.untag(&mut self.incoming[..length]);
        Some(
            match frame.filter(|it| it.len() <= self.port.frame_bytes()) {
                Some(frame) if is_for_a_group(frame) => Frame::Multicast(frame),
                Some(frame) if !is_from_nowhere(frame) => {
                    self.waiting = Some(length - frame.len()..length);
                    Frame::Waiting
                }
                _ => Frame::Foreign,
            },
        )
    }
}

pub(crate) enum Frame<'a> {
    /// It is for smoltcp, which finds it at its next poll.
    Waiting,
    Multicast(&'a [u8]),
    Foreign,
}

pub(crate) struct Received<'a>(&'a [u8]);

impl phy::Device for Device {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = &'a mut Port;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, &mut Port)> {
        let frame = &self.incoming[self.waiting.take()?];
        Some((Received(frame), &mut self.port))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Port> {
        self.port.nic.has_room().then_some(&mut self.port)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = self.port.frame_bytes();
        // The seal is a far stronger check, and this would be one more pass over every byte.
        capabilities.checksum.udp = Checksum::Tx;
        capabilities
    }
}

fn is_for_a_group(frame: &[u8]) -> bool {
    let destination = EthernetFrame::new_checked(frame).map(|frame| frame.dst_addr());
    destination.is_ok_and(|it| it.is_multicast() && !it.is_broadcast())
}

/// smoltcp takes a lease from a server at 0.0.0.0, and panics when it is time to renew it there.
fn is_from_nowhere(frame: &[u8]) -> bool {
    EthernetFrame::new_checked(frame).is_ok_and(|frame| {
        frame.ethertype() == EthernetProtocol::Ipv4
            && Ipv4Packet::new_checked(frame.payload())
                .is_ok_and(|ip| ip.src_addr().is_unspecified())
    })
}

impl Port {
    /// The longest frame, without its tag.
    fn frame_bytes(&self) -> usize {
        self.nic.mtu() + ETHERNET_HEADER_LEN
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Port {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let room = &mut self.outgoing[..Vlan::TAG_BYTES + length];
        room.fill(0);
        let result = fill(&mut room[Vlan::TAG_BYTES..]);
        self.nic.transmit(self.vlan.tag(room));
        result
    }
}
