//! Putting a guest's command to the gate.

use alloc::vec::Vec;

use lostwax_hal::{Access, Gate, NotGuestMemory, Payload, Span, Ticket, Verdict};

use super::{Drive, Effect};

/// A TRIM's list comes in blocks of this size, whatever the size of a sector (ACS-3, 7.5.3.3).
const LIST_BLOCK_BYTES: usize = 512;

/// How much of a list one turn looks at. Disks take no longer lists than this, as a rule.
const LIST_BLOCKS_PER_TURN: usize = 8;

/// A held command, and how far the gate has got with it.
pub struct Petition {
    pub effect: Effect,
    /// As it was when the gate was first asked, since the question must not change.
    uncached: Option<bool>,
    blocks_read: u16,
    /// The ranges of the list's current block that have yet to pass, the next one last. They are
    /// copies, so that the guest cannot change one that the gate is holding.
    ranges: Vec<Span>,
}

impl Petition {
    pub fn new(effect: Effect) -> Self {
        Self {
            effect,
            uncached: None,
            blocks_read: 0,
            ranges: Vec::new(),
        }
    }

    pub fn needs_gate(&self) -> bool {
        !matches!(self.effect, Effect::Harmless | Effect::SetWriteCache(true))
    }

    pub fn judge(
        &mut self,
        drive: &Drive,
        ticket: Ticket,
        payload: &dyn Payload,
        gate: &mut dyn Gate,
    ) -> Verdict {
        let access = match self.effect {
            Effect::Harmless | Effect::SetWriteCache(true) => return Verdict::Pass,
            Effect::Unknown => return Verdict::Fail,
            Effect::Trim { blocks } => {
                let verdict = self.judge_list(blocks, drive, ticket, payload, gate);
                return verdict.unwrap_or(Verdict::Fail);
            }
            Effect::Flush | Effect::SpinDown | Effect::SetWriteCache(false) => Access::Flush,
            Effect::Read(span) => Access::Read(span),
            Effect::Write { span, fua } => Access::Write {
                span,
                durable: fua || self.is_uncached(drive),
            },
        };
        gate.admit(ticket, access, payload)
    }

    fn is_uncached(&mut self, drive: &Drive) -> bool {
        *self.uncached.get_or_insert(!drive.is_caching())
    }

    fn judge_list(
        &mut self,
        blocks: u16,
        drive: &Drive,
        ticket: Ticket,
        list: &dyn Payload,
        gate: &mut dyn Gate,
    ) -> Result<Verdict, NotGuestMemory> {
        let durable = self.is_uncached(drive);
        // A gate that keeps a log must hear of all ranges at the moment of dispatch.
        let mut turn = 0..(gate.dma_log()).map_or(LIST_BLOCKS_PER_TURN, |_| blocks.into());
        loop {
            while let Some(&span) = self.ranges.last() {
                match gate.admit(ticket, Access::Clear { span, durable }, list) {
                    Verdict::Pass => _ = self.ranges.pop(),
                    Verdict::Hold => return Ok(Verdict::Hold),
                    Verdict::Served | Verdict::Fail => return Ok(Verdict::Fail),
                }
            }
            if self.blocks_read == blocks {
                return Ok(Verdict::Pass);
            }
            if turn.next().is_none() {
                return Ok(Verdict::Hold);
            }
            self.read_block(list, drive.info.sector_bytes.into())?;
        }
    }

    fn read_block(&mut self, list: &dyn Payload, sector_bytes: u64) -> Result<(), NotGuestMemory> {
        let mut block = [0; LIST_BLOCK_BYTES];
        list.read(
            u64::from(self.blocks_read) * LIST_BLOCK_BYTES as u64,
            &mut block,
        )?;
        self.blocks_read += 1;
        // An entry is a count of 16 bits above an address of 48. Unused ones count 0.
        let entries = block
            .as_chunks()
            .0
            .iter()
            .rev()
            .copied()
            .map(u64::from_le_bytes);
        let ranges = entries.map(|entry| (entry & ((1 << 48) - 1), entry >> 48));
        let spans = ranges.map(|(lba, count)| Span::new(lba * sector_bytes, count * sector_bytes));
        self.ranges.extend(spans.filter(|span| span.length > 0));
        Ok(())
    }
}
