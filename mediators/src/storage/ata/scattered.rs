//! A guest command's data, in the pieces that its descriptors name.

use core::ops::Range;

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, NotGuestMemory, Payload};

pub struct Region {
    pub address: GuestPhys,
    pub bytes: u64,
}

pub struct Scattered<'a, M, I> {
    pub memory: &'a M,
    /// Reads the descriptors anew for each walk, and must come to an end.
    pub regions: I,
}

impl<M, I> Scattered<'_, M, I>
where
    I: Iterator<Item = Result<Region, NotGuestMemory>> + Clone,
{
    pub fn log(&self, log: &mut dyn DmaLog) {
        for region in self.regions.clone().map_while(Result::ok) {
            log.note(region.address, region.bytes);
        }
    }

    /// Visits the pieces of `length` bytes from offset `at` of the transfer, each with its place
    /// in those bytes.
    fn walk(
        &self,
        mut at: u64,
        length: usize,
        mut visit: impl FnMut(GuestPhys, Range<usize>) -> Result<(), NotGuestMemory>,
    ) -> Result<(), NotGuestMemory> {
        let mut done = 0;
        for region in self.regions.clone() {
            let Region { address, bytes } = region?;
            if at >= bytes {
                at -= bytes;
                continue;
            }
            let end = length.min(done + (bytes - at) as usize);
            visit(address.plus(at), done..end)?;
            (at, done) = (0, end);
            if done == length {
                return Ok(());
            }
        }
        Err(NotGuestMemory)
    }
}

impl<M: GuestMemory, I> Payload for Scattered<'_, M, I>
where
    I: Iterator<Item = Result<Region, NotGuestMemory>> + Clone,
{
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        self.walk(at, into.len(), |address, range| {
            self.memory.read(address, &mut into[range])
        })
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.walk(at, from.len(), |address, range| {
            self.memory.write(address, &from[range])
        })
    }
}
