//! Checking that what a sender writes lies where it may, and leaves nothing out.

use alloc::vec::Vec;
use core::ops::Range;

use crate::LinkError;

/// The memory or the disk, as its receiver follows it.
pub struct Cover {
    ranges: Vec<Range<u64>>,
    alignment: u64,
    /// All before this has been written. The first round ascends, so that is enough to know.
    reached: u64,
}

impl Cover {
    pub fn new(ranges: Vec<Range<u64>>, alignment: u64) -> Self {
        Self {
            reached: ranges.first().map_or(0, |first| first.start),
            ranges,
            alignment,
        }
    }

    pub fn add(&mut self, offset: u64, bytes: u64) -> Result<Range<u64>, LinkError> {
        let end = offset.checked_add(bytes).ok_or(LinkError::Nonsense)?;
        let index = self.ranges.partition_point(|range| range.end <= offset);
        let within = |range: &&Range<u64>| range.start <= offset && end <= range.end;
        let range = self.ranges.get(index).filter(within);
        let range = range.filter(|_| (offset | bytes).is_multiple_of(self.alignment));
        let range = range.ok_or(LinkError::Nonsense)?;
        if (offset..end).contains(&self.reached) {
            let next = self.ranges.get(index + 1).filter(|_| end == range.end);
            self.reached = next.map_or(end, |next| next.start);
        }
        Ok(offset..end)
    }

    pub fn is_whole(&self) -> bool {
        self.ranges.last().is_none_or(|it| self.reached == it.end)
    }
}
