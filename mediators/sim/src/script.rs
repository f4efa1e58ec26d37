//! A hostile guest's choices. Any bytes are a script, so property tests and fuzzers share them.

use std::iter;

use crate::number;
use crate::ram::RAM_BYTES;

/// Yields zeros once its bytes are used up.
pub struct Script<'a>(pub &'a [u8]);

impl Script<'_> {
    pub fn number(&mut self, bytes: usize) -> u64 {
        let taken = self.0.split_off(..bytes.min(self.0.len()));
        number(taken.unwrap_or_default())
    }

    /// Any value but an address from 1 to 2 GiB, where the hypervisor's buffers are. Without an
    /// IOMMU, nothing keeps the DMA that a guest programs away from those.
    pub fn word(&mut self) -> u32 {
        self.number(4) as u32 & !(1 << 30)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.number(if limit > 256 { 4 } else { 1 }) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Mostly in the guest's memory.
    pub fn address(&mut self) -> u64 {
        match self.below(8) {
            0 => RAM_BYTES - 64 + self.below(128) as u64,
            1 => u64::MAX - self.number(2),
            _ => self.below(RAM_BYTES as usize) as u64,
        }
    }

    pub fn regions(&mut self) -> Vec<(u64, u32)> {
        let count = self.below(4);
        let region = || {
            let bytes = self.pick(&[1, 2, 2, 4]);
            (self.address(), (self.number(bytes) as u32).max(1))
        };
        iter::repeat_with(region).take(count).collect()
    }
}
