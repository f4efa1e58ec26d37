//! A guest that issues random commands, and holds their results against the model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use lostwax_hal::Span;
use lostwax_sim::medium::Medium;
use lostwax_sim::rig::{Command, Completion, MAX_TRANSFER_BYTES, Rig};
use lostwax_simulator::{CHUNK, Model, View, WriteId, overlap};

use crate::Violation;

const MAX_IN_FLIGHT: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write { fua: bool },
    Clear,
    Flush,
    SetWriteCache(bool),
    Shutdown,
}

#[derive(Debug)]
struct Flight {
    kind: Kind,
    spans: Vec<Span>,
    /// The writes that it makes, or flushes.
    writes: Vec<WriteId>,
    /// The write cache was off when it was issued.
    uncached: bool,
}

pub struct Guest {
    pub model: Rc<RefCell<Model>>,
    /// Something has happened that may make any command fail.
    pub expects_errors: bool,
    view: &'static View,
    medium: Medium,
    flights: BTreeMap<u64, Flight>,
    issued: u64,
}

impl Guest {
    pub fn new(view: &'static View, model: Model, medium: Medium) -> Self {
        Self {
            model: Rc::new(RefCell::new(model)),
            expects_errors: false,
            view,
            medium,
            flights: BTreeMap::new(),
            issued: 0,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn describe(&self) -> String {
        format!("{:?}", self.flights)
    }

    /// Whether every command in flight can still tell the guest that the disk has lost its cache.
    pub fn can_hear_of_a_loss(&self) -> bool {
        let mut kinds = self.flights.values().map(|flight| flight.kind);
        kinds.all(|kind| matches!(kind, Kind::Read | Kind::Write { .. } | Kind::Flush))
    }

    /// Issues a random command, unless it would clash with one in flight. Says whether it did.
    pub fn improvise(&mut self, rig: &mut impl Rig, random: &mut Rng) -> bool {
        let kind = match random.u8(..32) {
            0..7 => Kind::Read,
            7..17 => Kind::Write { fua: false },
            17..21 => Kind::Write { fua: true },
            21..25 => Kind::Clear,
            // A shutdown has no way to fail.
            _ if self.model.borrow().awaits_a_failed_flush() => Kind::Flush,
            25 => Kind::SetWriteCache(random.bool()),
            26 => Kind::Shutdown,
            _ => Kind::Flush,
        };
        let (spans, longest) = match kind {
            Kind::Read | Kind::Write { .. } => (1, MAX_TRANSFER_BYTES),
            Kind::Clear => (random.usize(1..=3), 3 * CHUNK),
            _ => (0, 0),
        };
        let spans = (0..spans).map(|_| self.span(longest, random)).collect();
        self.issue(rig, kind, spans)
    }

    pub fn issue(&mut self, rig: &mut impl Rig, kind: Kind, spans: Vec<Span>) -> bool {
        if self.clashes(kind, &spans) {
            return false;
        }
        let model = &mut *self.model.borrow_mut();
        let (command, writes) = match kind {
            Kind::Read => (Command::Read(spans[0]), Vec::new()),
            Kind::Write { fua } => {
                let ((id, data), offset) = (model.write(spans[0]), spans[0].offset);
                (Command::Write { offset, data, fua }, vec![id])
            }
            Kind::Clear => {
                let writes = spans.iter().map(|&span| model.clear(span)).collect();
                (Command::Clear(spans.clone()), writes)
            }
            Kind::Flush => (Command::Flush, model.unflushed()),
            Kind::Shutdown => (Command::Shutdown, model.unflushed()),
            Kind::SetWriteCache(true) => (Command::SetWriteCache(true), Vec::new()),
            Kind::SetWriteCache(false) => (Command::SetWriteCache(false), model.unflushed()),
        };
        self.issued += 1;
        rig.submit(self.issued, command);
        let flight = Flight {
            kind,
            spans,
            writes,
            uncached: !self.medium.is_caching(),
        };
        self.flights.insert(self.issued, flight);
        true
    }

    pub fn hear(&mut self, Completion { id, result }: Completion) -> Result<(), Violation> {
        let flight = self.flights.remove(&id).expect("a command in flight");
        let model = &mut *self.model.borrow_mut();
        match (flight.kind, result) {
            // The disk may have no cache to set.
            (Kind::SetWriteCache(_), None) if flight.uncached => {}
            (_, None) if !self.expects_errors => {
                return Err(Violation::Failed(format!("{flight:?}")));
            }
            (Kind::Flush, None) => model.flush_failed(&flight.writes),
            (_, None) => {}
            (Kind::Read, Some(data)) => model.check(flight.spans[0], &data)?,
            (Kind::Write { .. } | Kind::Clear, Some(_)) => {
                let durable = flight.kind == Kind::Write { fua: true }
                    || (flight.uncached && !self.medium.is_caching());
                for write in flight.writes {
                    model.completed(write, durable);
                }
            }
            (_, Some(_)) => model.flushed(&flight.writes),
        }
        Ok(())
    }

    /// The order of overlapping commands is open, and the disk's settings change only when it is
    /// idle. One flush at a time leaves no doubt about which of them should report an error.
    fn clashes(&self, kind: Kind, spans: &[Span]) -> bool {
        let runs_alone = |kind| matches!(kind, Kind::SetWriteCache(_) | Kind::Shutdown);
        self.flights.len() == MAX_IN_FLIGHT
            || self.flights.values().any(|other| {
                let mut theirs = other.spans.iter();
                runs_alone(kind)
                    || runs_alone(other.kind)
                    || (kind, other.kind) == (Kind::Flush, Kind::Flush)
                    || theirs.any(|&a| spans.iter().any(|&b| overlap(a, b)))
            })
    }

    /// Most begin near a border between chunks, and many near those of the tables and the map. They
    /// stay off the map unless errors are expected, since a write to it fails.
    fn span(&self, longest: u64, random: &mut Rng) -> Span {
        let (view, sector) = (self.view, u64::from(self.view.sector_bytes));
        let map = view.plan.map;
        loop {
            let border = match random.u8(..4) {
                0 => [0, 1, map.first.0, map.end().0, map.end().0 + 1][random.usize(..5)],
                _ => random.u64(1..map.first.0),
            };
            let offset = (border * CHUNK + random.u64(..8) * sector).saturating_sub(5 * sector);
            let most = match random.u8(..3) {
                0 => longest / sector,
                _ => 8,
            };
            let length = (random.u64(1..=most) * sector).min(view.disk_bytes - offset);
            let span = Span::new(offset, length);
            if self.expects_errors || !overlap(span, view.map_partition()) {
                return span;
            }
        }
    }
}
