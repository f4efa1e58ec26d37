//! What lies between the engine and the mediator: a tap that the simulator reads, and the sabotage
//! that it must be able to find.

use std::collections::BTreeSet;
use std::task::Poll;

use lostwax_hal::{
    Access, Disk, DiskError, DiskInfo, DiskOp, Gate, PAGE_BYTES, Payload, Ticket, Verdict,
};
use lostwax_simulator::{View, overlap};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// The map is written with no flush of the data before it.
    MapBeforeData,
    /// The guest's flush goes to the disk without waiting for the map.
    FlushBeforeMap,
    /// A write that is FUA, or has no cache to go to, does not wait for the map.
    WriteBeforeMap,
}

impl Sabotage {
    pub const ALL: [Self; 3] = [
        Self::MapBeforeData,
        Self::FlushBeforeMap,
        Self::WriteBeforeMap,
    ];
}

pub struct Seams {
    view: &'static View,
    sabotage: Option<Sabotage>,
    /// The guest's commands that wait at the gate.
    pub held: BTreeSet<u32>,
    /// One of the engine's flushes has failed.
    pub flush_failed: bool,
    last_op: Option<DiskOp>,
    skipping: bool,
}

impl Seams {
    pub fn new(view: &'static View, sabotage: Option<Sabotage>) -> Self {
        Self {
            view,
            sabotage,
            held: BTreeSet::new(),
            flush_failed: false,
            last_op: None,
            skipping: false,
        }
    }

    fn has_just_written_the_map(&self) -> bool {
        let copies = self.view.map_page(0);
        matches!(self.last_op, Some(DiskOp::Write(span))
            if span.length == PAGE_BYTES as u64 && copies.iter().any(|&page| overlap(page, span)))
    }
}

pub struct Tapped<'a, T: ?Sized>(pub &'a mut T, pub &'a mut Seams);

impl<G: Gate> Gate for Tapped<'_, G> {
    fn admit(&mut self, ticket: Ticket, mut access: Access, payload: &dyn Payload) -> Verdict {
        let Self(gate, seams) = self;
        match (seams.sabotage, &mut access) {
            (Some(Sabotage::FlushBeforeMap), Access::Flush) => return Verdict::Pass,
            (Some(Sabotage::WriteBeforeMap), Access::Write { durable, .. }) => *durable = false,
            _ => {}
        }
        let verdict = gate.admit(ticket, access, payload);
        match verdict {
            Verdict::Hold => seams.held.insert(ticket.0),
            _ => seams.held.remove(&ticket.0),
        };
        verdict
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.1.held.remove(&ticket.0);
        self.0.cancel(ticket);
    }
}

impl<D: Disk + ?Sized> Disk for Tapped<'_, D> {
    fn info(&self) -> &DiskInfo {
        self.0.info()
    }

    fn buffer(&mut self) -> &mut [u8] {
        self.0.buffer()
    }

    fn is_available(&self) -> bool {
        self.0.is_available()
    }

    fn start(&mut self, op: DiskOp) {
        let Self(disk, seams) = self;
        seams.skipping = seams.sabotage == Some(Sabotage::MapBeforeData)
            && op == DiskOp::Flush
            && !seams.has_just_written_the_map();
        seams.last_op = Some(op);
        if !seams.skipping {
            disk.start(op);
        }
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let Self(disk, seams) = self;
        if seams.skipping {
            return Poll::Ready(Ok(()));
        }
        let result = disk.poll();
        seams.flush_failed |= matches!(
            (result, seams.last_op),
            (Poll::Ready(Err(_)), Some(DiskOp::Flush))
        );
        result
    }
}
