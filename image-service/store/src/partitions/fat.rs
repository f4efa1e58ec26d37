//! Listing a folder of a FAT12, FAT16 or FAT32 volume, by Microsoft's FAT specification.
//!
//! The image may be a tenant's and this runs in the server, so no value in it can cause a panic or
//! a long walk. The file system crates promise neither.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Error, ImageReader};

/// 4096 entries. A longer folder is read only this far.
const MAX_DIRECTORY_BYTES: usize = 128 << 10;

const FIRST_CLUSTER: u64 = 2;

/// The count of clusters alone tells the first two widths apart (section 3.5).
const MIN_FAT16_CLUSTERS: u64 = 4085;

/// Sections 3.1 and 3.3. The last three fields are FAT32's.
#[derive(FromBytes, IntoBytes, Unaligned)]
#[repr(C)]
struct BootSector {
    jump_and_maker: [u8; 11],
    sector_bytes: U16,
    sectors_per_cluster: u8,
    reserved_sectors: U16,
    tables: u8,
    root_entries: U16,
    sectors_16: U16,
    media: u8,
    table_sectors_16: U16,
    geometry: [u8; 8],
    sectors_32: U32,
    table_sectors_32: U32,
    flags_and_version: [u8; 4],
    root_cluster: U32,
}

/// Section 6.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Entry {
    name: [u8; 11],
    attributes: u8,
    times: [u8; 8],
    cluster_high: U16,
    modified: [u8; 4],
    cluster_low: U16,
    bytes: U32,
}

impl Entry {
    const END: u8 = 0;
    const DELETED: u8 = 0xE5;

    const LABEL: u8 = 0x08;
    const LONG_NAME: u8 = 0x0F;
    const DIRECTORY: u8 = 0x10;

    fn short_name(&self) -> String {
        let (stem, extension) = self.name.split_at(8);
        let name = [stem.trim_ascii_end(), b".", extension.trim_ascii_end()].concat();
        String::from_utf8_lossy(&name).trim_end_matches('.').into()
    }

    /// The part that an entry of a long name holds (section 7).
    fn long_name(&self) -> String {
        let bytes = self.as_bytes();
        let text = [&bytes[1..11], &bytes[14..26], &bytes[28..]].concat();
        let units = text.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
        String::from_utf16_lossy(&units.take_while(|&unit| unit != 0).collect::<Vec<_>>())
    }
}

/// The bytes of a folder's entries.
pub(super) struct Directory(Vec<u8>);

impl Directory {
    /// An empty file does not count.
    pub fn has_file(&self, name: &str) -> bool {
        let entry = self.find(name);
        entry.is_some_and(|it| it.attributes & Entry::DIRECTORY == 0 && it.bytes.get() > 0)
    }

    fn find(&self, name: &str) -> Option<&Entry> {
        let (entries, _) = <[Entry]>::ref_from_prefix(&self.0).ok()?;
        let mut long = String::new();
        for entry in entries.iter().take_while(|it| it.name[0] != Entry::END) {
            if entry.name[0] != Entry::DELETED && entry.attributes == Entry::LONG_NAME {
                long.insert_str(0, &entry.long_name());
                continue;
            }
            let names = [entry.short_name(), std::mem::take(&mut long)];
            if entry.name[0] != Entry::DELETED
                && entry.attributes & Entry::LABEL == 0
                && names.iter().any(|it| it.eq_ignore_ascii_case(name))
            {
                return Some(entry);
            }
        }
        None
    }
}

/// Offsets are the image's.
pub(super) struct Volume<'a> {
    image: &'a ImageReader,
    table: u64,
    /// Of an entry in the table: 12, 16 or 32.
    bits: u64,
    /// Only FAT32's root lies in clusters. The others' ends where those begin.
    root: u64,
    root_cluster: u64,
    data: u64,
    clusters: u64,
    cluster_bytes: u64,
}

impl<'a> Volume<'a> {
    pub fn open(image: &'a ImageReader, offset: u64) -> Result<Option<Self>, Error> {
        let mut boot = BootSector::new_zeroed();
        image.read_at(offset, boot.as_mut_bytes())?;
        let sector = u64::from(boot.sector_bytes.get());
        if ![512, 1024, 2048, 4096].contains(&sector)
            || !boot.sectors_per_cluster.is_power_of_two()
            || boot.reserved_sectors == 0
            || boot.tables == 0
        {
            return Ok(None);
        }
        let either = |short: U16, long: U32| match short.get() {
            0 => u64::from(long.get()) * sector,
            short => u64::from(short) * sector,
        };
        let table = offset + u64::from(boot.reserved_sectors.get()) * sector;
        let table_bytes = either(boot.table_sectors_16, boot.table_sectors_32);
        let root = table + u64::from(boot.tables) * table_bytes;
        let root_bytes = u64::from(boot.root_entries.get()) * size_of::<Entry>() as u64;
        let data = root + root_bytes.next_multiple_of(sector);
        let cluster_bytes = u64::from(boot.sectors_per_cluster) * sector;
        let end = offset + either(boot.sectors_16, boot.sectors_32);
        let clusters = end.saturating_sub(data) / cluster_bytes;
        Ok((clusters > 0).then_some(Self {
            image,
            table,
            bits: match (boot.table_sectors_16.get(), clusters) {
                (0, _) => 32,
                (_, ..MIN_FAT16_CLUSTERS) => 12,
                _ => 16,
            },
            root,
            root_cluster: boot.root_cluster.get().into(),
            data,
            clusters,
            cluster_bytes,
        }))
    }

    /// A folder that is not there reads as empty.
    pub fn directory(&self, path: &[&str]) -> Result<Directory, Error> {
        let mut directory = match self.bits {
            32 => self.follow(self.root_cluster)?,
            _ => self.read(self.root, self.data - self.root).map(Directory)?,
        };
        for name in path {
            let entry = directory.find(name);
            let entry = entry.filter(|it| it.attributes & Entry::DIRECTORY != 0);
            let first = entry.map_or(0, |it| {
                u64::from(it.cluster_high.get()) << 16 | u64::from(it.cluster_low.get())
            });
            directory = self.follow(first & self.mask())?;
        }
        Ok(directory)
    }

    fn follow(&self, mut cluster: u64) -> Result<Directory, Error> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_DIRECTORY_BYTES
            && let Some(index) = cluster.checked_sub(FIRST_CLUSTER)
            && index < self.clusters
        {
            bytes.extend(self.read(self.data + index * self.cluster_bytes, self.cluster_bytes)?);
            let (bit, mut next) = (cluster * self.bits, U32::ZERO);
            self.image
                .read_at(self.table + bit / 8, next.as_mut_bytes())?;
            cluster = u64::from(next.get()) >> (bit % 8) & self.mask();
        }
        Ok(Directory(bytes))
    }

    /// FAT32 uses only 28 of its bits.
    fn mask(&self) -> u64 {
        (1 << self.bits.min(28)) - 1
    }

    fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; MAX_DIRECTORY_BYTES.min(length as usize)];
        self.image.read_at(offset, &mut bytes).map(|()| bytes)
    }
}
