//! Redirection: completing a guest command that must not reach the disk.
//!
//! Software cannot make the controller complete a slot or raise its interrupt. So the slot is
//! pointed at a stand-in, a read of one sector into our own memory, which the controller completes
//! as it would have the guest's. To fail the command, the stand-in reads past the disk's end.

use alloc::vec::Vec;

use lostwax_hal::{DmaBuffer, GuestMemory, GuestPhys, NotGuestMemory, Pool};

use super::command::{self, Header};
use crate::storage::ata::Taskfile;

const TABLE_BYTES: usize = command::table_bytes(1);
const SINK_OFFSET: usize = 32 * TABLE_BYTES;

/// A slot whose header is ours for now.
struct Swap {
    slot: u8,
    address: GuestPhys,
    /// The guest's header, as the controller would have left it.
    finished: Header,
    ours: Header,
}

pub struct StandIns {
    /// A command table for each slot, and the sector that they all read into.
    memory: DmaBuffer,
    sector_bytes: u32,
    swaps: Vec<Swap>,
}

impl StandIns {
    pub fn new(sector_bytes: u32) -> Self {
        Self {
            memory: DmaBuffer::in_pool(Pool::Disk, SINK_OFFSET + sector_bytes as usize),
            sector_bytes,
            swaps: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.swaps.is_empty()
    }

    /// Points the header at `address` to a stand-in. `finished` is what it will be set back to.
    pub fn install(
        &mut self,
        guest: &impl GuestMemory,
        slot: u8,
        address: GuestPhys,
        finished: Header,
        read: Taskfile,
    ) -> Result<(), NotGuestMemory> {
        let sink = [(self.memory.address(SINK_OFFSET), self.sector_bytes as usize)];
        let table = usize::from(slot) * TABLE_BYTES;
        let ours = command::write_table(&mut self.memory, table, read, false, &sink);
        guest.write(address, ours.words().map(u64::to_le_bytes).as_flattened())?;
        self.swaps.retain(|swap| swap.slot != slot);
        self.swaps.push(Swap {
            slot,
            address,
            finished,
            ours,
        });
        Ok(())
    }

    /// Gives back the headers of the slots that are no longer `busy`.
    ///
    /// Some drivers set a slot's table only once, and some check the byte count. A word is only
    /// put back if it is still ours, since the guest may already be using the slot again.
    pub fn retire(&mut self, guest: &impl GuestMemory, busy: u32) {
        for swap in self.swaps.extract_if(.., |swap| busy >> swap.slot & 1 == 0) {
            let ([_, our_table], [counts, table]) = (swap.ours.words(), swap.finished.words());
            if guest.replace(swap.address.plus(8), our_table, table) != Ok(true) {
                continue;
            }
            // The controller need not count the bytes of a queued or a failed command (5.4.1).
            for transferred in [0, self.sector_bytes] {
                let mut ours = swap.ours;
                ours.transferred = transferred;
                if guest.replace(swap.address, ours.words()[0], counts) == Ok(true) {
                    break;
                }
            }
        }
    }
}
