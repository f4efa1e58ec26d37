//! The device's queues. Nothing is ever put on the third, for events: see [`crate::ledger`].

use std::convert::Infallible;
use std::io;
use std::time::{Duration, Instant};

use lostwax_backend::port::Offer;
use lostwax_backend::transport::Transport;
use lostwax_backend::worker::Device;
use lostwax_cell::wait::Waits;
use lostwax_iobond::data::Function;
use lostwax_virtq::{Area, Chain, Fault, Memory, Queue, RING_FEATURES, Rings};
use zerocopy::IntoBytes;

use crate::packet::{HEADER_BYTES, Header, Operation};
use crate::protocol::{GUEST_CID, Status};
use crate::vigil::Vigil;
use crate::{Doors, Exchange, WINDOW_BYTES};

const RECEIVE: usize = 0;
const TRANSMIT: usize = 1;

/// How many packets go one way before any goes the other. The guest's are up to 16 times as long.
const TRANSMIT_BURST: usize = 16;
const RECEIVE_BURST: usize = 64;

/// A guest that has only given back credit is busy with what it has read, and an interrupt for that
/// packet's buffer would hold it up. So the buffer goes back with its next packet's, or after this.
const LONGEST_HOLD: Duration = Duration::from_millis(5);

/// Streams need no feature of their own.
pub fn offer() -> Offer {
    Offer {
        features: RING_FEATURES,
        configuration: Some(GUEST_CID.to_le_bytes().into()),
        queues: Function::Socket.queues(),
    }
}

pub struct Vsock {
    exchange: Exchange,
    receive: Option<Queue>,
    transmit: Option<Queue>,
    /// When the transmitted buffers that we hold must go back.
    held_until: Option<Instant>,
    vigil: Vigil,
    chain: Chain,
    payload: Vec<u8>,
}

impl Vsock {
    pub fn new(doors: Doors) -> io::Result<Self> {
        Ok(Self {
            exchange: Exchange::new(doors)?,
            receive: None,
            transmit: None,
            held_until: None,
            vigil: Vigil::default(),
            chain: Chain::default(),
            payload: vec![0; WINDOW_BYTES],
        })
    }

    /// Takes a packet from the guest, if there is one.
    fn hear(&mut self, memory: &Memory, now: Instant) -> Result<bool, Fault> {
        let Some(queue) = &mut self.transmit else {
            return Ok(false);
        };
        if !self.exchange.is_listening() || !queue.take(memory, &mut self.chain)? {
            return Ok(false);
        }
        let (from, mut header) = (&self.chain.readable, Header::default());
        from.read(memory, 0, header.as_mut_bytes())?;
        let present = from.len() as usize - HEADER_BYTES;
        let length = (header.length.get() as usize).min(present);
        let payload = &mut self.payload[..length.min(WINDOW_BYTES)];
        from.read(memory, HEADER_BYTES as u64, payload)?;
        queue.give_back(self.chain.head, 0);
        self.exchange.hear_guest(&header, payload);
        self.held_until = match header.operation() {
            Some(Operation::CreditUpdate) => self.held_until.or(Some(now + LONGEST_HOLD)),
            _ => Some(now),
        };
        Ok(true)
    }

    /// Gives the guest a packet, if there is one and a buffer for it.
    fn tell(&mut self, memory: &Memory) -> Result<bool, Fault> {
        let Some(queue) = &mut self.receive else {
            return Ok(false);
        };
        if !self.exchange.has_news() || !queue.take(memory, &mut self.chain)? {
            return Ok(false);
        }
        let to = &self.chain.writable;
        let room = (to.len() as usize).saturating_sub(HEADER_BYTES);
        if room == 0 {
            return Err(Fault::Shape);
        }
        let written = self.exchange.tell(room, |header, payload| {
            to.write(memory, 0, header.as_bytes())?;
            to.write(memory, HEADER_BYTES as u64, payload)?;
            Ok(HEADER_BYTES + payload.len())
        });
        queue.give_back(self.chain.head, written.expect("it has news")? as u32);
        Ok(true)
    }

    /// Moves up to `most` packets on a queue, and says whether there were any.
    fn burst(&mut self, number: usize, most: usize, to: &mut Transport, now: Instant) -> bool {
        for count in 0..most {
            let moved = match number {
                RECEIVE => self.tell(to.memory()),
                _ => self.hear(to.memory(), now),
            };
            match moved {
                Ok(true) => {}
                Ok(false) => return count > 0,
                Err(fault) => {
                    to.note(fault);
                    self.close(number, to);
                    return true;
                }
            }
        }
        true
    }

    /// No connection outlives either queue. The guest may: a VM's queues stop while it is paused.
    fn close(&mut self, number: usize, transport: &Transport) {
        let queue = match number {
            RECEIVE => self.receive.take(),
            TRANSMIT => self.transmit.take(),
            _ => None,
        };
        if let Some(mut queue) = queue {
            transport.publish(number, &mut queue);
            self.exchange.reset_all();
        }
    }
}

impl Device for Vsock {
    type Order = Infallible;
    type Status = Status;

    fn obey(&mut self, order: Infallible) -> io::Result<()> {
        match order {}
    }

    fn start(&mut self, number: usize, rings: Rings, features: u64, journal: Area, to: &Transport) {
        let queue = Queue::new(rings, features);
        to.catch_up(number, &queue);
        match number {
            RECEIVE => {
                // A driver that has received nothing has no connection.
                if queue.published() == 0 {
                    self.exchange.forget_resets();
                }
                self.exchange.keep_ledger(journal);
                self.receive = Some(queue);
            }
            TRANSMIT => self.transmit = Some(queue),
            _ => {}
        }
    }

    fn stop(&mut self, number: usize, transport: &mut Transport) -> io::Result<()> {
        self.close(number, transport);
        Ok(())
    }

    fn step(&mut self, transport: &mut Transport, now: Instant) -> io::Result<bool> {
        // Without a way to answer, the guest's packets can wait.
        let has_heard =
            self.receive.is_some() && self.burst(TRANSMIT, TRANSMIT_BURST, transport, now);
        let have_modules_moved = self.exchange.hear_modules()?;
        let has_told = self.burst(RECEIVE, RECEIVE_BURST, transport, now);
        if has_heard || has_told {
            // News that is left waits for buffers, which the guest is about to give back.
            let is_more_due = self.exchange.is_more_due() || self.exchange.has_news();
            self.vigil.note(is_more_due, now);
        }
        if let Some(queue) = &mut self.receive {
            transport.publish(RECEIVE, queue);
        }
        let is_due = self.held_until.take_if(|it| *it <= now).is_some();
        if let (Some(queue), true) = (&mut self.transmit, is_due) {
            transport.publish(TRANSMIT, queue);
        }
        Ok(has_heard || have_modules_moved || has_told)
    }

    fn doze<'a>(&'a self, waits: &mut Waits<'a>) {
        let now = Instant::now();
        waits.readable(&self.exchange);
        if let Some(time) = self.held_until {
            waits.at_most(time.saturating_duration_since(now));
        }
        if let Some(nap) = self.vigil.nap(now) {
            return waits.at_most(nap);
        }
        let Some(receive) = &self.receive else { return };
        if self.exchange.has_news() {
            waits.not_if(receive.ask_for_kicks());
        }
        if let (Some(transmit), true) = (&self.transmit, self.exchange.is_listening()) {
            waits.not_if(transmit.ask_for_kicks());
        }
    }

    fn wake(&self) {
        let queues = self.receive.iter().chain(&self.transmit);
        queues.for_each(Queue::cancel_kicks);
    }

    fn status(&mut self, transport: &Transport) -> Status {
        Status {
            connections: self.exchange.connections() as u64,
            notifications: transport.notifications(),
            faults: transport.faults() + self.exchange.breaches(),
            ..Status::default()
        }
    }
}
