//! Frames for the guest.

use lostwax_cell::limit::Throttle;
use lostwax_virtq::{Bytes, Chain, Fault, Memory, Queue};

use super::{BURST, HEADER_BYTES, MIN_FRAME_BYTES, Uplink};
use crate::protocol::NetStatus;

const BUFFER_COUNT: usize = 10;

pub struct Receiver {
    pub queue: Queue,
    may_merge: bool,
    /// A frame is waiting for the guest to offer more.
    pub lacks_buffers: bool,
    /// A ring of the buffers that have been taken ahead, so that their cache misses overlap.
    stock: Vec<Chain>,
    first: usize,
    stocked: usize,
}

enum Fit {
    In(usize),
    Later,
    Never,
}

impl Receiver {
    pub fn new(queue: Queue, may_merge: bool) -> Self {
        Self {
            queue,
            may_merge,
            lacks_buffers: false,
            stock: vec![Chain::default(); BURST],
            first: 0,
            stocked: 0,
        }
    }

    /// Returns how many frames it took from the uplink.
    pub(super) fn burst(
        &mut self,
        memory: &Memory,
        uplink: &mut dyn Uplink,
        throttle: &mut Throttle,
        counts: &mut NetStatus,
    ) -> Result<usize, Fault> {
        self.lacks_buffers = false;
        for frames in 0..BURST {
            let Some(frame) = throttle.is_open().then(|| uplink.incoming()).flatten() else {
                return Ok(frames);
            };
            let mut fit = self.fit(frame.len());
            if matches!(fit, Fit::Later) {
                self.restock(memory)?;
                fit = self.fit(frame.len());
            }
            match fit {
                Fit::In(buffers) => self.deliver(frame, buffers, memory)?,
                Fit::Never => counts.dropped += 1,
                Fit::Later => {
                    self.lacks_buffers = true;
                    return Ok(frames);
                }
            }
            throttle.charge(frame.len() as u64);
            uplink.consume();
        }
        Ok(BURST)
    }

    fn restock(&mut self, memory: &Memory) -> Result<(), Fault> {
        while self.stocked < BURST {
            let chain = &mut self.stock[(self.first + self.stocked) % BURST];
            if !self.queue.take(memory, chain)? {
                break;
            }
            chain.writable.prefetch(memory, HEADER_BYTES as u64);
            self.stocked += 1;
        }
        Ok(())
    }

    #[inline]
    fn fit(&self, frame_bytes: usize) -> Fit {
        if frame_bytes < MIN_FRAME_BYTES {
            return Fit::Never;
        }
        let most = match self.may_merge {
            true => BURST.min(self.queue.size().into()),
            false => 1,
        };
        let mut room = 0;
        for buffers in 1..=self.stocked.min(most) {
            room += self.stock[(self.first + buffers - 1) % BURST]
                .writable
                .len();
            if room >= (HEADER_BYTES + frame_bytes) as u64 {
                return Fit::In(buffers);
            }
        }
        if self.stocked >= most {
            Fit::Never
        } else {
            Fit::Later
        }
    }

    #[inline]
    fn deliver(&mut self, frame: Bytes<'_>, buffers: usize, memory: &Memory) -> Result<(), Fault> {
        let mut header = [0; HEADER_BYTES];
        header[BUFFER_COUNT] = buffers as u8;
        self.stock[self.first].writable.write(memory, 0, &header)?;
        let (mut at, mut done) = (HEADER_BYTES, 0);
        for _ in 0..buffers {
            let chain = &self.stock[self.first];
            let length = (chain.writable.len() as usize - at).min(frame.len() - done);
            chain
                .writable
                .copy_from(memory, at as u64, frame.at(done, length))?;
            self.queue.give_back(chain.head, (at + length) as u32);
            (at, done) = (0, done + length);
            (self.first, self.stocked) = ((self.first + 1) % BURST, self.stocked - 1);
        }
        Ok(())
    }
}
