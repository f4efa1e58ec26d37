//! Nodes that copy the same chunks, each through losses of its own, sharing multicast if they can.

mod port;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use lostwax_wire::multicast::{Listener, MAX_BATCH_CHUNKS, is_group_datagram};
use lostwax_wire::{Blob, ChunkIndex, Event, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES, Object};

use crate::{Error, Node, Read, Reference};
pub use port::Loss;
use port::Port;

/// The hypervisor's limits, by unicast and in all.
const BACKGROUND_CHUNKS: usize = 8;
const HELD_CHUNKS: usize = BACKGROUND_CHUNKS + MAX_BATCH_CHUNKS;

const PATIENCE: Duration = Duration::from_secs(30);

/// One node's background copy, with the hypervisor's own [`Listener`] and no disk to wait for.
pub struct Copier<'a> {
    node: Node,
    port: Port,
    listener: Listener,
    reference: &'a Reference,
    /// Each chunk is in one of these until it has been checked.
    lacking: BTreeSet<ChunkIndex>,
    in_flight: BTreeSet<ChunkIndex>,
    /// How many came from the listener, its repairs included.
    pub shared: u64,
}

impl<'a> Copier<'a> {
    /// The node must have been made without receive offload.
    pub fn new(
        node: Node,
        loss: Loss,
        reference: &'a Reference,
        read: Read,
    ) -> Result<Self, Error> {
        Ok(Self {
            port: Port::new(&node.socket, loss)?,
            node,
            listener: Listener::default(),
            reference,
            lacking: (read.first..read.first + read.count)
                .map(ChunkIndex)
                .collect(),
            in_flight: BTreeSet::new(),
            shared: 0,
        })
    }

    /// Runs until it has checked every chunk, and has left its group.
    pub fn run(&mut self, multicast: bool) -> Result<(), Error> {
        let epoch = Instant::now();
        loop {
            let now = epoch.elapsed();
            self.receive(now)?;
            let (lacking, client) = (&self.lacking, &mut self.node.client);
            let room = multicast.then(|| HELD_CHUNKS - self.in_flight.len());
            let lacking = |first| lacking.range(first..).copied();
            let opened = self.listener.poll(now, client, room, lacking);
            self.port.listen(self.listener.group())?;
            while let Some((chunk, blob)) = self.listener.take() {
                self.shared += u64::from(self.lacking.remove(&chunk));
                self.reference.check_chunk(chunk, &blob)?;
            }
            self.fetch();
            let (client, buffer) = (&mut self.node.client, &mut [0; MIN_DATAGRAM_BYTES]);
            while let Some(datagram) = client.transmit(now, buffer) {
                self.port.send(datagram);
            }
            if client.silence(now) >= PATIENCE {
                return Err(Error::Silence(PATIENCE));
            }
            let is_whole = self.lacking.is_empty() && self.in_flight.is_empty();
            if is_whole && self.listener.group().is_none() {
                return Ok(());
            }
            if !opened {
                self.port.wait()?;
            }
        }
    }

    fn receive(&mut self, now: Duration) -> Result<(), Error> {
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        while let Some(datagram) = self.port.receive(&mut buffer) {
            if is_group_datagram(datagram) {
                self.listener.receive(datagram);
                continue;
            }
            let event = self.node.client.receive(now, datagram);
            match event.and_then(|event| self.listener.claim(event)) {
                Some(Event::Fetched(Object::Chunk(chunk), blob)) => self.fetched(chunk, &blob)?,
                Some(Event::FetchRefused(_, reason)) => return Err(Error::Refused(reason)),
                _ => {}
            }
        }
        Ok(())
    }

    fn fetched(&mut self, chunk: ChunkIndex, blob: &Blob) -> Result<(), Error> {
        self.in_flight.remove(&chunk);
        self.reference.check_chunk(chunk, blob)
    }

    fn fetch(&mut self) {
        while !self.listener.is_sharing()
            && self.in_flight.len() < BACKGROUND_CHUNKS
            && self.node.client.can_fetch()
            && let Some(chunk) = self.lacking.pop_first()
        {
            self.in_flight.insert(chunk);
            self.node.client.fetch(Object::Chunk(chunk), false);
        }
    }
}
