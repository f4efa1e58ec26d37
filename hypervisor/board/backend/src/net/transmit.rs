//! Frames from the guest.

use lostwax_cell::limit::Throttle;
use lostwax_virtq::{Chain, Fault, Memory, Queue};

use super::{BURST, HEADER_BYTES, MAX_FRAME_BYTES, MIN_FRAME_BYTES, Uplink};
use crate::protocol::NetStatus;

const SOURCE_ADDRESS: usize = 6;

pub struct Transmitter {
    pub queue: Queue,
    mac: [u8; 6],
    chains: Vec<Chain>,
}

impl Transmitter {
    pub fn new(queue: Queue, mac: [u8; 6]) -> Self {
        let chains = vec![Chain::default(); BURST];
        Self { queue, mac, chains }
    }

    /// Returns how many frames it took. With no uplink they are dropped, as on a dead link.
    pub(super) fn burst(
        &mut self,
        memory: &Memory,
        mut uplink: Option<&mut (dyn Uplink + 'static)>,
        throttle: &mut Throttle,
        counts: &mut NetStatus,
    ) -> Result<usize, Fault> {
        // All are fetched before any is copied, so that their cache misses overlap.
        let room = uplink.as_ref().map_or(BURST, |it| it.room().min(BURST));
        let mut taken = 0;
        while taken < room && throttle.is_open() {
            let chain = &mut self.chains[taken];
            if !self.queue.take(memory, chain)? {
                break;
            }
            chain.readable.prefetch(memory, HEADER_BYTES as u64);
            throttle.charge(chain.readable.len().saturating_sub(HEADER_BYTES as u64));
            taken += 1;
        }
        for chain in &self.chains[..taken] {
            self.queue.give_back(chain.head, 0);
            let length = (chain.readable.len() as usize).saturating_sub(HEADER_BYTES);
            let is_sound = (MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&length);
            let Some(uplink) = uplink.as_mut().filter(|_| is_sound) else {
                counts.dropped += 1;
                continue;
            };
            // It is the copy that is checked: the guest can change its own at any time.
            let (copy, mut source) = (uplink.outgoing().at(0, length), [0; 6]);
            chain.readable.copy_to(memory, HEADER_BYTES as u64, copy)?;
            copy.read(SOURCE_ADDRESS, &mut source);
            if source != self.mac {
                counts.forged += 1;
            } else if !uplink.send(length) {
                counts.dropped += 1;
            }
        }
        Ok(taken)
    }
}
