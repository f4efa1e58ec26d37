//! What the guest and its devices have changed since the round began.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{Access, DmaLog, Gate, GuestPhys, PAGE_BYTES, Payload, Ticket, Verdict};

use crate::dirty::DirtyMap;

const PAGE: u64 = PAGE_BYTES as u64;
/// A larger disk has larger units.
const MAX_DISK_UNITS: u64 = 8 << 20;

/// The gate of a transfer. It notes each command as it passes, which is before the command has had
/// its effect. So a round ends with the gate shut, and every command that passed it completed.
pub struct Ledger {
    pub(crate) memory: DirtyMap,
    pub(crate) disk: DirtyMap,
    pub(crate) ram: Vec<Range<u64>>,
    pub(crate) is_shut: bool,
}

impl Ledger {
    /// The heap that a sender's maps take, with any disk.
    pub fn heap_bytes(ram_end: u64) -> usize {
        2 * (ram_end / PAGE + MAX_DISK_UNITS) as usize / 8
    }

    pub(crate) fn new(ram: Vec<Range<u64>>, disk_bytes: u64) -> Self {
        let unit = disk_bytes.div_ceil(MAX_DISK_UNITS).next_power_of_two();
        Self {
            memory: DirtyMap::new(ram.last().map_or(0, |last| last.end), PAGE),
            disk: DirtyMap::new(disk_bytes, unit.max(PAGE)),
            ram,
            is_shut: false,
        }
    }
}

impl DmaLog for Ledger {
    fn note(&mut self, start: GuestPhys, bytes: u64) {
        let (start, end) = (start.0, start.plus(bytes).0);
        let first = self.ram.partition_point(|range| range.end <= start);
        for range in self.ram[first..].iter().take_while(|it| it.start < end) {
            self.memory.mark(start.max(range.start)..end.min(range.end));
        }
    }
}

impl Gate for Ledger {
    fn admit(&mut self, _: Ticket, access: Access, _: &dyn Payload) -> Verdict {
        match access {
            _ if self.is_shut => return Verdict::Hold,
            Access::Write { span, .. } | Access::Clear { span, .. } => {
                self.disk.mark(span.offset..span.end());
            }
            Access::Read(_) | Access::Flush => {}
        }
        Verdict::Pass
    }

    fn cancel(&mut self, _: Ticket) {}

    fn dma_log(&mut self) -> Option<&mut dyn DmaLog> {
        Some(self)
    }
}
