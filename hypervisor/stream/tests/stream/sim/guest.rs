//! What a guest is entitled to find on its disk, given what it did and what it was told.

use std::cell::RefCell;
use std::collections::BTreeMap;

use lostwax_hal::{Access, NotGuestMemory, Payload, Span};

use super::medium::{labelled, lbas};
use super::{SECTOR, View};

/// Writes are numbered from 1, and the view is 0. Writes that overlap are never in flight together.
type Writer = u32;

#[derive(Clone, Default)]
struct History {
    issued: Vec<Writer>,
    /// Nothing older may be read.
    completed: Writer,
    /// Nothing older may be read even after a power cut.
    durable: Writer,
}

/// A command in flight.
pub struct Command {
    pub access: Access,
    pub buffer: RefCell<Vec<u8>>,
    /// Its buffer is not the guest's memory.
    pub stray: bool,
    /// The write that each sector holds once this command has completed.
    covers: Vec<(u64, Writer)>,
}

impl Payload for Command {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        into.copy_from_slice(&self.buffer.borrow()[at as usize..][..into.len()]);
        (!self.stray).then_some(()).ok_or(NotGuestMemory)
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.buffer.borrow_mut()[at as usize..][..from.len()].copy_from_slice(from);
        (!self.stray).then_some(()).ok_or(NotGuestMemory)
    }
}

#[derive(Clone)]
pub struct Guest {
    view: &'static View,
    sectors: BTreeMap<u64, History>,
    writes: Writer,
}

impl Guest {
    pub fn new(view: &'static View) -> Self {
        Self {
            view,
            sectors: BTreeMap::new(),
            writes: 0,
        }
    }

    pub fn issue(&mut self, access: Access) -> Command {
        let (buffer, covers) = match access {
            Access::Clear { .. } => unreachable!("this guest clears nothing"),
            Access::Read(span) => (vec![0xEE; span.length as usize], Vec::new()),
            Access::Write { span, .. } => {
                self.writes += 1;
                let writer = self.writes;
                for lba in lbas(span) {
                    self.history(lba).issued.push(writer);
                }
                let covers = lbas(span).map(|lba| (lba, writer));
                (labelled(span, writer), covers.collect())
            }
            Access::Flush => {
                let covers = self.sectors.iter().map(|(&lba, h)| (lba, h.completed));
                (Vec::new(), covers.collect())
            }
        };
        Command {
            access,
            buffer: buffer.into(),
            stray: false,
            covers,
        }
    }

    /// The command was reported to have succeeded.
    pub fn complete(&mut self, command: &Command) {
        if let Access::Read(span) = command.access {
            self.check(span, &command.buffer.borrow());
        }
        let durable = !matches!(command.access, Access::Write { durable: false, .. });
        for &(lba, writer) in &command.covers {
            let history = self.history(lba);
            history.completed = history.completed.max(writer);
            if durable {
                history.durable = history.durable.max(writer);
            }
        }
    }

    /// The command was reported to have failed, and so must have changed nothing.
    pub fn refuse(&mut self, command: &Command) {
        for &(lba, writer) in &command.covers {
            self.history(lba).issued.retain(|&issued| issued != writer);
        }
    }

    pub fn power_cut(&mut self) {
        for history in self.sectors.values_mut() {
            history.completed = history.durable;
        }
    }

    pub fn check(&self, span: Span, found: &[u8]) {
        let mut expected = self.view.medium.read(span);
        for (&lba, history) in self.sectors.range(lbas(span)) {
            let sector = Span::new(lba * SECTOR, SECTOR);
            let at = (sector.offset - span.offset) as usize;
            let at = at..at + SECTOR as usize;
            let writers = history.issued.iter().filter(|&&w| w >= history.completed);
            let mut allowed = writers.map(|&writer| labelled(sector, writer));
            match allowed.find(|bytes| *bytes == found[at.clone()]) {
                Some(bytes) => expected[at].copy_from_slice(&bytes),
                None => assert_eq!(history.completed, 0, "a write to sector {lba} is lost"),
            }
        }
        if found != expected {
            let at = found.iter().zip(&expected).position(|(a, b)| a != b);
            let lba = (span.offset + at.unwrap() as u64) / SECTOR;
            panic!("sector {lba} holds neither the view nor a write");
        }
    }

    fn history(&mut self, lba: u64) -> &mut History {
        self.sectors.entry(lba).or_default()
    }
}
