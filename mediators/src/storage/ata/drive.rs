//! What we know of a disk's state, and our own commands for it.

use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{
    Clock, DiskInfo, DiskOp, DmaBuffer, HostPhys, MAX_ZERO_BYTES, Pool, Span, TRANSFER_BYTES,
};

use super::identity::WriteCache;
use super::{Effect, Identity, Lba, Protocol, Taskfile};

/// Long enough for a disk to spin up, or to flush a full cache.
pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// A guest that has left the disk's set-up alone for this long is not in the middle of changing it.
pub const SETTLE: Duration = Duration::from_secs(2);

/// The most regions in a [`Transfer`].
pub const MAX_REGIONS: usize = 64;

/// Every region of a zeroing write names the same zeros.
///
/// They are written out because ATA has no command for this that can be relied on. TRIM is a hint:
/// even a disk that claims to read zeros afterwards may skip parts, which is why Linux keeps a list
/// of the disks that it believes. SCT Write Same runs in the background, where the guest's next
/// command aborts it. ZERO EXT is optional in ACS-4, and we have no disk to try it on.
const ZEROS_BYTES: usize = MAX_ZERO_BYTES as usize / MAX_REGIONS;

/// A command of our own, with the address and length of each piece of its data.
pub struct Transfer {
    pub taskfile: Taskfile,
    pub to_disk: bool,
    pub regions: Vec<(HostPhys, usize)>,
}

impl From<Taskfile> for Transfer {
    fn from(taskfile: Taskfile) -> Self {
        Self {
            taskfile,
            to_disk: false,
            regions: Vec::new(),
        }
    }
}

pub struct Drive {
    pub info: DiskInfo,
    /// `Off` when in doubt: that costs speed, where a wrong `On` would lose writes.
    write_cache: WriteCache,
    /// What a reset may set it back to.
    initial_write_cache: WriteCache,
    settled_at: Duration,
    /// The transfer buffer and then the zeros. Made on first use: most disks are only probed.
    data: Option<DmaBuffer>,
}

impl Drive {
    pub fn new(identity: Identity) -> Self {
        Self {
            info: identity.info,
            write_cache: identity.write_cache,
            initial_write_cache: identity.write_cache,
            settled_at: Duration::ZERO,
            data: None,
        }
    }

    pub fn is_caching(&self) -> bool {
        self.write_cache == WriteCache::On
    }

    /// Follows a guest's command that has reached the disk, and may yet fail.
    pub fn was_given(&mut self, effect: Effect, clock: &impl Clock) {
        match effect {
            Effect::SetWriteCache(false) if self.is_caching() => self.write_cache = WriteCache::Off,
            Effect::SpinDown => self.unsettle(clock.now()),
            Effect::Read(_) | Effect::Write { .. } => self.settled_at = Duration::ZERO,
            _ => {}
        }
    }

    /// The guest's command to turn the cache on has succeeded.
    pub fn cache_came_on(&mut self) {
        if self.write_cache == WriteCache::Off {
            self.write_cache = WriteCache::On;
        }
    }

    /// The disk has identified itself again.
    pub fn learn(&mut self, identity: &Identity) {
        self.write_cache = identity.write_cache;
    }

    /// Whether the disk keeps its settings is unknown.
    pub fn was_reset(&mut self) {
        if self.initial_write_cache == WriteCache::Off {
            self.write_cache = WriteCache::Off;
        }
    }

    pub fn unsettle(&mut self, now: Duration) {
        self.settled_at = now + SETTLE;
    }

    pub fn is_settled(&self, now: Duration) -> bool {
        now >= self.settled_at
    }

    /// The address and the count of a span that one command can move.
    pub fn sectors(&self, span: Span) -> (Lba, u16) {
        let sector_bytes = u64::from(self.info.sector_bytes);
        (
            Lba(span.offset / sector_bytes),
            (span.length / sector_bytes) as u16,
        )
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        self.data().bytes(0, TRANSFER_BYTES)
    }

    /// The command for an engine's operation.
    pub fn plan(&mut self, op: DiskOp) -> Transfer {
        let (span, offset, region_bytes, limit) = match op {
            DiskOp::Flush => return Taskfile::flush().into(),
            DiskOp::Zero(span) => (span, TRANSFER_BYTES, ZEROS_BYTES, MAX_ZERO_BYTES as usize),
            DiskOp::Read(span) | DiskOp::Write(span) => (span, 0, TRANSFER_BYTES, TRANSFER_BYTES),
        };
        let length = span.length as usize;
        assert!(length <= limit, "a transfer longer than its buffer");
        let address = self.data().address(offset);
        let starts = (0..length).step_by(region_bytes);
        let regions = starts.map(|done| (address, region_bytes.min(length - done)));
        let (lba, sectors) = self.sectors(span);
        let (taskfile, to_disk) = match op {
            DiskOp::Read(_) => (Taskfile::read(Protocol::Plain, lba, sectors), false),
            _ => (Taskfile::write(lba, sectors, false), true),
        };
        Transfer {
            taskfile,
            to_disk,
            regions: regions.collect(),
        }
    }

    /// What follows a command of ours that failed. It takes the error out of the disk's status,
    /// where QEMU would blame it on the guest's next queued command. And if we had to reset the
    /// disk, a cache that the guest turned off must not come back behind its back.
    pub fn tidying(&self) -> Taskfile {
        match self.write_cache {
            WriteCache::Off => Taskfile::disable_write_cache(),
            _ => Taskfile::check_power_mode(),
        }
    }

    fn data(&mut self) -> &mut DmaBuffer {
        self.data
            .get_or_insert_with(|| DmaBuffer::in_pool(Pool::Disk, TRANSFER_BYTES + ZEROS_BYTES))
    }
}
