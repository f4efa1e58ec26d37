//! Where things go on a disk.
//!
//! ```text
//! | image | free, for the root to grow into | config-2 | map | backup GPT |
//! ```

use lostwax_wire::{ChunkIndex, ChunkRange, DeploymentId, DiskIdentity, Plan, map_partition_bytes};

use super::{BindError, Binding, Extent, ExtentKind, Record};
use crate::chunk::CHUNK;
use crate::gpt::{self, Entry, Guid, Table};
use crate::size::MIB;
use crate::{BootError, Error, ImageName, ImageReader, Size};

const CONFIG_DRIVE_NAME: &str = "config-2";
const MAP_NAME: &str = "lostwax-map";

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
        let mut head = vec![0; gpt::HEAD_BYTES];
        image.read_at(0, &mut head)?;
        let drive_bytes = drive.map_or(0, |bytes| bytes.len() as u64);
        Self::from_head(&head, image.size(), drive_bytes).map_err(|cause| Error::Unbootable {
            image: name.clone(),
            cause,
        })
    }

    fn from_head(head: &[u8], image_bytes: u64, drive_bytes: u64) -> Result<Self, BootError> {
        let table = Table::parse(head, image_bytes)?;
        let has_drive = drive_bytes > 0;
        let needed = 1 + usize::from(has_drive);
        if !table.partitions().any(|p| p.kind == Guid::EFI_SYSTEM) {
            return Err(BootError::NoEsp);
        }
        if table.free_entries() < needed {
            return Err(BootError::TableFull(needed));
        }
        if has_drive && table.partitions().any(|p| p.is_named(CONFIG_DRIVE_NAME)) {
            return Err(BootError::HasConfigDrive);
        }
        Ok(Self {
            table,
            image_bytes,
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
        let map_end = backup_start / MIB * MIB;
        let map = extent(ExtentKind::Map, map_end - self.map_bytes(), map_end);
        let config_start = map.start - self.config_bytes;
        let config = extent(ExtentKind::ConfigDrive, config_start, map.start);
        let config = (config.length > 0).then_some(config);
        let image_end = self.image_bytes.next_multiple_of(CHUNK);
        let image = extent(ExtentKind::Image, 0, image_end);
        let table = extent(ExtentKind::Table, backup_start / CHUNK * CHUNK, disk_bytes);

        let sector = self.table.sector_bytes();
        let partition = |kind, name, at: Extent| {
            let lbas = at.start / sector..at.end() / sector;
            Entry::new(kind, Guid::derive(&id.0, name), name, lbas)
        };
        let added = config.map(|at| partition(Guid::LINUX_DATA, CONFIG_DRIVE_NAME, at));
        let added = added.into_iter();
        let added = added.chain([partition(Guid::LOSTWAX_MAP, MAP_NAME, map)]);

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
            patches: self.table.fit(disk_bytes, added.collect()),
        })
    }
}

fn chunks(extent: Extent) -> ChunkRange {
    ChunkRange {
        first: ChunkIndex::containing(extent.start),
        count: extent.length.div_ceil(CHUNK),
    }
}
