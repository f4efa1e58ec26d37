//! Making the fill map durable.

use alloc::vec::Vec;

use lostwax_hal::DiskOp;
use zerocopy::IntoBytes;

use crate::layout::Layout;
use crate::map::{FillMap, MapCopy, PAGE_BYTES, Page};

/// Numbers commits from 1, in the order in which they start and end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CommitNumber(u64);

#[derive(Clone, Copy)]
enum Step {
    /// The chunks that the snapshot calls filled must be durable before it is.
    FlushData,
    Write(MapCopy, usize),
    /// One copy is durable before the other is touched, so a power cut can tear only one.
    Flush(MapCopy),
}

/// Runs commits one after another, as they are asked for.
#[derive(Default)]
pub(crate) struct Committer {
    wanted: CommitNumber,
    finished: CommitNumber,
    running: Option<(Step, Vec<Page>)>,
}

impl Committer {
    /// The first commit that will hold all that the map says now.
    pub fn upcoming(&self) -> CommitNumber {
        CommitNumber(self.finished.0 + 1 + u64::from(self.running.is_some()))
    }

    /// Sees to it that a commit happens, and says whether it has.
    pub fn require(&mut self, commit: CommitNumber) -> bool {
        self.wanted = self.wanted.max(commit);
        self.finished >= commit
    }

    pub fn has_work(&self) -> bool {
        self.wanted > self.finished
    }

    /// The next operation, with its data put in `buffer`. It stays the same until [`Self::done`].
    pub fn next(
        &mut self,
        map: &mut FillMap,
        layout: &Layout,
        buffer: &mut [u8],
    ) -> Option<DiskOp> {
        if self.running.is_none() && self.has_work() {
            if map.is_dirty() {
                self.running = Some((Step::FlushData, map.take_dirty()));
            } else {
                self.finished = self.wanted;
            }
        }
        let (step, pages) = self.running.as_ref()?;
        Some(match *step {
            Step::FlushData | Step::Flush(_) => DiskOp::Flush,
            Step::Write(copy, n) => {
                buffer[..PAGE_BYTES].copy_from_slice(pages[n].as_bytes());
                DiskOp::Write(layout.map_page(copy, pages[n].index()))
            }
        })
    }

    /// Nothing that was written since the last good flush can be trusted to be on the disk.
    pub fn flush_failed(&mut self, map: &mut FillMap) {
        self.running
            .take_if(|(step, _)| matches!(step, Step::FlushData));
        match &mut self.running {
            Some((step, pages)) => {
                map.forget_unflushed(pages);
                if let Step::Write(copy, _) | Step::Flush(copy) = *step {
                    *step = Step::Write(copy, 0);
                }
            }
            None => map.forget_unflushed(&[]),
        }
    }

    /// Says whether that was the commit's last operation.
    pub fn done(&mut self, map: &mut FillMap) -> bool {
        let Some((step, pages)) = &mut self.running else {
            return false;
        };
        *step = match *step {
            Step::FlushData => Step::Write(MapCopy::First, 0),
            Step::Write(copy, n) if n + 1 < pages.len() => Step::Write(copy, n + 1),
            Step::Write(copy, _) => Step::Flush(copy),
            Step::Flush(MapCopy::First) => Step::Write(MapCopy::Second, 0),
            Step::Flush(MapCopy::Second) => {
                pages.iter().for_each(|page| map.stored(page));
                self.finished.0 += 1;
                self.running = None;
                return true;
            }
        };
        false
    }
}
