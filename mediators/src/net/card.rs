//! A started card of any kind: two rings, and a way to reset it.

use alloc::boxed::Box;
use core::mem;

use lostwax_hal::{FRAME_OVERHEAD_BYTES, GroupAddresses, Nic};

use super::NicError;
use super::ring::Ring;

/// Ethernet's shortest frame, without its check sequence. Not every card pads.
const MIN_FRAME_BYTES: usize = 60;

/// The card hears of empty buffers only this often in a lap, since each register write is slow.
const BATCHES: usize = 32;

pub struct Rings {
    pub receive: Ring,
    pub transmit: Ring,
    /// The card's own bytes in front of each frame, which we send as zeros and do not read.
    pub header_bytes: usize,
}

/// What a driver still does once its card runs.
pub trait Controls {
    fn accept_groups(&self, addresses: Option<GroupAddresses>);

    fn reset(&self) -> Result<(), NicError>;
}

struct Card<C: Controls> {
    mac: [u8; 6],
    mtu: usize,
    /// None once stopped.
    rings: Option<Rings>,
    batch: usize,
    backlog: usize,
    unannounced: usize,
    controls: C,
}

/// Takes a card that runs with empty rings, and gives it buffers to receive in.
pub fn open(
    mac: [u8; 6],
    mtu: usize,
    mut rings: Rings,
    controls: impl Controls + 'static,
) -> Box<dyn Nic> {
    let shape = rings.receive.shape;
    while rings.receive.lend(shape.buffer_bytes, |_| {}) {}
    rings.receive.notify();
    let batch = shape.slots.div_ceil(BATCHES);
    Box::new(Card {
        mac,
        mtu,
        rings: Some(rings),
        batch,
        backlog: shape.slots - batch,
        unannounced: 0,
        controls,
    })
}

impl<C: Controls> Nic for Card<C> {
    fn mac(&self) -> [u8; 6] {
        self.mac
    }

    fn mtu(&self) -> usize {
        self.mtu
    }

    fn backlog(&self) -> usize {
        self.backlog
    }

    fn transmit(&mut self, frame: &[u8]) {
        let fits = frame.len() <= self.mtu + FRAME_OVERHEAD_BYTES;
        let Some(rings) = self.rings.as_mut().filter(|_| fits) else {
            return;
        };
        let (ring, header) = (&mut rings.transmit, rings.header_bytes);
        ring.reclaim_all();
        let queued = ring.lend(header + frame.len().max(MIN_FRAME_BYTES), |buffer| {
            let (room, padding) = buffer[header..].split_at_mut(frame.len());
            room.copy_from_slice(frame);
            padding.fill(0);
        });
        if queued {
            ring.notify();
        }
    }

    fn has_room(&mut self) -> bool {
        self.rings.as_mut().is_some_and(|rings| {
            rings.transmit.reclaim_all();
            rings.transmit.can_lend()
        })
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let rings = self.rings.as_mut()?;
        let ring = &mut rings.receive;
        let lengths = 1..=into.len().min(self.mtu + FRAME_OVERHEAD_BYTES);
        for _ in 0..ring.shape.slots {
            let frame = ring.reclaim()?.get(rings.header_bytes..);
            let frame = frame.filter(|frame| lengths.contains(&frame.len()));
            let length = frame.map(|frame| {
                into[..frame.len()].copy_from_slice(frame);
                frame.len()
            });
            self.unannounced += usize::from(ring.lend(ring.shape.buffer_bytes, |_| {}));
            if self.unannounced == self.batch {
                self.unannounced = 0;
                ring.notify();
            }
            if length.is_some() {
                return length;
            }
        }
        None
    }

    fn accept_groups(&mut self, addresses: Option<GroupAddresses>) {
        if self.rings.is_some() {
            self.controls.accept_groups(addresses);
        }
    }

    fn stop(&mut self) {
        if let Some(rings) = self.rings.take()
            && self.controls.reset().is_err()
        {
            // The card may still write to them.
            mem::forget(rings);
        }
    }
}

impl<C: Controls> Drop for Card<C> {
    fn drop(&mut self) {
        self.stop();
    }
}
