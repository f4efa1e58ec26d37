//! Where things go on a disk.
//!
//! ```text
//! | image | free, for the root to grow into | config-2 | map | backup GPT |
//! ```

use lostwax_wire::{ChunkIndex, ChunkRange, DeploymentId, DiskIdentity, Plan, map_partition_bytes};

use super::{BindError, Binding, Extent, ExtentKind, Record};
use crate::chunk::CHUNK;
use crate::partitions::{Added, Table};
use crate::size::MIB;
use crate::{Error, ImageName, ImageReader, MAX_SCRATCH_BYTES, Size};

/// Far beyond any disk, and small enough that no sum of offsets overflows.
const MAX_DISK_BYTES: u64 = 1 << 60;

/// What a deployment needs of any disk.
pub(crate) struct Layout {
    table: Table,
    image_bytes: u64,
    /// Of the partition: whole MiB, or zero if there is none.
    config_bytes: u64,
}

impl Layout {
    pub fn new(name: &ImageName, image: &ImageReader, drive: Option<&[u8]>) -> Result<Self, Error> {
        let drive_bytes = drive.map_or(0, |bytes| bytes.len() as u64);
        let roomy = |table: Table| table.check_room(drive_bytes > 0).map(|()| table);
        let table = Table::read(image)?.and_then(roomy);
        let table = table.map_err(|cause| Error::Unbootable {
            image: name.clone(),
            cause,
        })?;
        Ok(Self {
            image_bytes: table.content_bytes(image.size()),
            table,
            config_bytes: drive_bytes.next_multiple_of(MIB),
        })
    }

    pub fn sector_bytes(&self) -> u32 {
        self.table.sector_bytes() as u32
    }

    /// The smallest disk that will do.
    pub fn required_bytes(&self) -> u64 {
        self.payload_bytes() + self.map_bytes() + self.table.backup_bytes()
    }

    fn payload_bytes(&self) -> u64 {
        self.image_bytes.next_multiple_of(MIB) + self.config_bytes
    }

    fn map_bytes(&self) -> u64 {
        // The backup table's chunks come to less than a MiB.
        map_partition_bytes(self.payload_bytes() + MIB)
    }

    fn check(&self, disk: &DiskIdentity) -> Result<(), BindError> {
        if disk.sector_bytes != self.sector_bytes() {
            return Err(BindError::SectorSize {
                image: self.sector_bytes(),
                disk: disk.sector_bytes,
            });
        }
        if disk.bytes < self.required_bytes() {
            return Err(BindError::TooSmall {
                disk: Size(disk.bytes),
                required: Size(self.required_bytes()),
                image: Size(self.image_bytes),
            });
        }
        if disk.bytes > MAX_DISK_BYTES || !disk.bytes.is_multiple_of(disk.sector_bytes.into()) {
            return Err(BindError::Implausible("size"));
        }
        Ok(())
    }

    pub(super) fn fit(self, id: DeploymentId, binding: Binding) -> Result<Record, BindError> {
        self.check(&binding.disk)?;
        let disk_bytes = binding.disk.bytes;
        let extent = |kind, start, end: u64| Extent {
            kind,
            start,
            length: end - start,
        };
        let backup_start = disk_bytes - self.table.backup_bytes();
        let map_end = self.table.usable_bytes(disk_bytes) / MIB * MIB;
        // A snapshot may fill all before these partitions, and its own map must then fit here.
        let for_snapshot = map_partition_bytes(disk_bytes.min(MAX_SCRATCH_BYTES));
        let spare = map_end.saturating_sub(self.payload_bytes());
        let map_bytes = for_snapshot.min(spare).max(self.map_bytes());
        let map = extent(ExtentKind::Map, map_end - map_bytes, map_end);
        let config_start = map.start - self.config_bytes;
        let config = extent(ExtentKind::ConfigDrive, config_start, map.start);
        let config = (config.length > 0).then_some(config);
        let image_end = self.image_bytes.next_multiple_of(CHUNK);
        let image = extent(ExtentKind::Image, 0, image_end);
        let table = extent(ExtentKind::Table, backup_start / CHUNK * CHUNK, disk_bytes);

        let sector = self.table.sector_bytes();
        let lbas = |at: Extent| at.start / sector..at.end() / sector;
        let added = Added {
            config_drive: config.map(lbas),
            map: lbas(map),
        };

        let content = [Some(image), config, Some(table)].into_iter().flatten();
        let extents = [Some(image), config, Some(map), Some(table)];
        Ok(Record {
            binding,
            plan: Plan {
                content: content.map(chunks).collect(),
                tables: vec![ChunkIndex(0), ChunkIndex::containing(disk_bytes - 1)],
                map: chunks(map),
            },
            extents: extents.into_iter().flatten().collect(),
            patches: self.table.fit(self.image_bytes, disk_bytes, added, &id.0),
        })
    }
}

fn chunks(extent: Extent) -> ChunkRange {
    ChunkRange {
        first: ChunkIndex::containing(extent.start),
        count: extent.length.div_ceil(CHUNK),
    }
}
