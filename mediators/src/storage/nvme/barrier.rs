//! A step that promises durability without being an I/O command: a shutdown, or turning the write
//! cache off. To the gate it is a flush.

use core::mem;

use lostwax_hal::{Access, Gate, Ticket, Verdict};

use super::buffers::Comparison;

pub struct Barrier {
    ticket: Ticket,
    /// `None` while there is no such step.
    pub verdict: Option<Verdict>,
    /// It was taken back, and the gate has yet to hear of that.
    withdrawn: bool,
    /// The gate has failed it once, and is being asked again.
    pub has_failed: bool,
}

impl Barrier {
    pub fn new(ticket: Ticket) -> Self {
        Self {
            ticket,
            verdict: None,
            withdrawn: false,
            has_failed: false,
        }
    }

    pub fn raise(&mut self) {
        self.verdict.get_or_insert(Verdict::Hold);
    }

    pub fn lower(&mut self) {
        self.withdrawn |= self.verdict.take() == Some(Verdict::Hold);
        self.has_failed = false;
    }

    /// Notes a failure, and has the gate asked again.
    pub fn persist(&mut self) {
        if self.verdict == Some(Verdict::Fail) {
            (self.verdict, self.has_failed) = (Some(Verdict::Hold), true);
        }
    }

    pub fn is_raised(&self) -> bool {
        self.verdict.is_some()
    }

    pub fn has_passed(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Pass | Verdict::Served))
    }

    pub fn concerns_gate(&self) -> bool {
        self.withdrawn || self.verdict == Some(Verdict::Hold)
    }

    pub fn ask(&mut self, gate: &mut dyn Gate) {
        if mem::take(&mut self.withdrawn) {
            gate.cancel(self.ticket);
        }
        if let Some(verdict @ Verdict::Hold) = &mut self.verdict {
            let nothing = Comparison {
                expected: None,
                differs: &false.into(),
            };
            *verdict = gate.admit(self.ticket, Access::Flush, &nothing);
        }
    }
}
