//! virtio-net (virtio 1.2, section 5.1).
//!
//! No offload is offered, so a guest sees the same NIC on a tap and on a switch, and a frame's
//! header never needs to be believed.

mod receive;
pub mod switch;
mod tap;
mod transmit;

use std::io;
use std::time::Instant;

use lostwax_cell::limit::Throttle;
use lostwax_cell::wait::Waits;
use lostwax_iobond::data::Function;
use lostwax_virtq::{Area, Bytes, Queue, RING_FEATURES, Rings, feature};
use virtio_bindings::virtio_net::{VIRTIO_NET_F_MAC, VIRTIO_NET_F_MRG_RXBUF};

use crate::port::Offer;
use crate::protocol::{Handle, Handles, Limits, NetStatus, Plan};
use crate::transport::Transport;
use crate::worker::Device;
use receive::Receiver;
use transmit::Transmitter;

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// `virtio_net_hdr`, with its count of buffers.
const HEADER_BYTES: usize = 12;
const MIN_FRAME_BYTES: usize = 14;
const MAX_FRAME_BYTES: usize = 9216;
/// How many frames go one way before any goes the other.
const BURST: usize = 32;

pub(crate) fn offer(plan: &Plan) -> Offer {
    Offer {
        features: RING_FEATURES | feature(VIRTIO_NET_F_MAC) | feature(VIRTIO_NET_F_MRG_RXBUF),
        configuration: Some(plan.mac.into()),
        queues: Function::Network.queues(),
    }
}

/// The way to the network. Its buffers are out of the guest's reach.
trait Uplink {
    /// How many frames it would take now.
    fn room(&self) -> usize;

    /// Where to put the next frame: [`MAX_FRAME_BYTES`].
    fn outgoing(&self) -> Bytes<'_>;

    /// Says whether the frame is on its way.
    fn send(&mut self, length: usize) -> bool;

    /// The next frame, which stays until it is [consumed](Self::consume).
    fn incoming(&mut self) -> Option<Bytes<'_>>;

    fn consume(&mut self);

    /// Ends a burst.
    fn flush(&mut self) {}

    fn await_room<'a>(&'a self, _waits: &mut Waits<'a>) {}

    fn await_frames<'a>(&'a self, waits: &mut Waits<'a>);

    fn wake(&self) {}
}

pub(crate) enum Order {
    Uplink(Handles),
    Limit(Limits),
}

pub(crate) struct Net {
    mac: [u8; 6],
    uplink: Option<Box<dyn Uplink>>,
    receiver: Option<Receiver>,
    transmitter: Option<Transmitter>,
    sent: Throttle,
    received: Throttle,
    counts: NetStatus,
}

impl Net {
    pub fn new(plan: &Plan) -> Self {
        Self {
            mac: plan.mac,
            uplink: None,
            receiver: None,
            transmitter: None,
            sent: Throttle::default(),
            received: Throttle::default(),
            counts: NetStatus::default(),
        }
    }
}

impl Device for Net {
    type Order = Order;
    type Status = NetStatus;

    fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Limit(limits) => {
                self.sent.set(limits.packets, limits.network_bytes);
                self.received.set(limits.packets, limits.network_bytes);
            }
            Order::Uplink(handles) if handles.is_empty() => self.uplink = None,
            Order::Uplink(mut handles) => {
                self.uplink = Some(match handles.take(Handle::Tap) {
                    Ok(tap) => Box::new(tap::Tap::new(tap)?),
                    Err(_) => Box::new(switch::Switch::new(handles)?),
                });
            }
        }
        Ok(())
    }

    fn start(&mut self, number: usize, rings: Rings, features: u64, _: Area, to: &Transport) {
        let queue = Queue::new(rings, features);
        to.catch_up(number, &queue);
        match number {
            RECEIVE => {
                let may_merge = features & feature(VIRTIO_NET_F_MRG_RXBUF) != 0;
                self.receiver = Some(Receiver::new(queue, may_merge));
            }
            _ => self.transmitter = Some(Transmitter::new(queue, self.mac)),
        }
    }

    fn stop(&mut self, number: usize, _: &mut Transport) -> io::Result<()> {
        match number {
            RECEIVE => self.receiver = None,
            TRANSMIT => self.transmitter = None,
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, transport: &mut Transport, now: Instant) -> io::Result<bool> {
        let (mut frames, counts) = (0, &mut self.counts);
        self.sent.refill(now);
        self.received.refill(now);
        if let Some(it) = &mut self.transmitter {
            let uplink = self.uplink.as_deref_mut();
            let burst = it.burst(transport.memory(), uplink, &mut self.sent, counts);
            transport.publish(TRANSMIT, &mut it.queue);
            frames += burst.unwrap_or_else(|fault| {
                transport.note(fault);
                self.transmitter = None;
                0
            });
        }
        if let Some(uplink) = &mut self.uplink {
            uplink.flush();
        }
        if let (Some(it), Some(uplink)) = (&mut self.receiver, &mut self.uplink) {
            let burst = it.burst(
                transport.memory(),
                &mut **uplink,
                &mut self.received,
                counts,
            );
            transport.publish(RECEIVE, &mut it.queue);
            uplink.flush();
            frames += burst.unwrap_or_else(|fault| {
                transport.note(fault);
                self.receiver = None;
                0
            });
        }
        Ok(frames > 0)
    }

    fn doze<'a>(&'a self, waits: &mut Waits<'a>) {
        let uplink = self.uplink.as_deref();
        if let Some(transmitter) = &self.transmitter {
            match (self.sent.wait(), uplink.filter(|it| it.room() == 0)) {
                (Some(time), _) => waits.at_most(time),
                (None, Some(full)) => full.await_room(waits),
                (None, None) => waits.not_if(transmitter.queue.ask_for_kicks()),
            }
        }
        if let (Some(receiver), Some(uplink)) = (&self.receiver, uplink) {
            match self.received.wait() {
                Some(time) => waits.at_most(time),
                None if receiver.lacks_buffers => waits.not_if(receiver.queue.ask_for_kicks()),
                None => uplink.await_frames(waits),
            }
        }
    }

    fn wake(&self) {
        self.uplink.iter().for_each(|uplink| uplink.wake());
        self.receiver.iter().for_each(|it| it.queue.refuse_kicks());
        self.transmitter
            .iter()
            .for_each(|it| it.queue.refuse_kicks());
    }

    fn status(&mut self, transport: &Transport) -> NetStatus {
        NetStatus {
            sent: self.sent.flow(),
            received: self.received.flow(),
            faults: transport.faults(),
            ..self.counts
        }
    }
}
