//! Decoding qcow2 with imago, which is given the one file and can open no other.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use imago::io_buffers::{IoVector, IoVectorMut};
use imago::qcow2::Qcow2;
use imago::storage::drivers::CommonStorageHelper;
use imago::{DenyImplicitOpenGate, FormatAccess, FormatDriverBuilder, Mapping, Storage};
use zerocopy::FromBytes;
use zerocopy::big_endian::{U32, U64};

use super::{BLOCK_BYTES, ImportError, Writer, check_size};

/// The start of the header, as in QEMU's `docs/interop/qcow2.rst`.
#[derive(FromBytes)]
#[repr(C)]
pub(super) struct Header {
    _magic: U32,
    version: U32,
    backing_file_offset: U64,
    _backing_file_size: U32,
    _cluster_bits: U32,
    size: U64,
    crypt_method: U32,
    l1_entries: U32,
    l1_offset: U64,
    _refcounts_and_snapshots: [u8; 24],
    /// From version 3 on.
    incompatible_features: U64,
}

const DIRTY: u64 = 1 << 0;
const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

impl Header {
    /// Refuses what can be refused before the rest of the file is read.
    pub fn check(head: &[u8]) -> Result<Self, ImportError> {
        let (header, _) = Self::read_from_prefix(head).map_err(|_| cut_off())?;
        let has = |feature| header.version >= 3 && header.incompatible_features & feature != 0;
        let refusals = [
            (header.backing_file_offset != 0, "has a backing file"),
            (has(DATA_FILE), "has an external data file"),
            (header.crypt_method != 0, "is encrypted"),
            (has(DIRTY | CORRUPT), "is marked as dirty or corrupt"),
            (
                has(COMPRESSION_TYPE),
                "has zstd clusters (not supported yet)",
            ),
            (has(EXTENDED_L2), "has subclusters (not supported yet)"),
        ];
        if let Some((_, feature)) = refusals.into_iter().find(|&(applies, _)| applies) {
            return Err(ImportError::Qcow2Feature(feature));
        }
        check_size(header.size())?;
        Ok(header)
    }

    pub fn size(&self) -> u64 {
        self.size.get()
    }
}

/// Passes the disk's content to `writer`, and tells `progress` how far it has come.
pub(super) fn decode(
    file: File,
    header: &Header,
    writer: &mut Writer,
    mut progress: impl FnMut(u64),
) -> Result<(), ImportError> {
    let disk = open(file, header).map_err(explain)?;
    let size = header.size();
    let mut buffer = vec![0; BLOCK_BYTES];
    for offset in (0..size).step_by(BLOCK_BYTES) {
        let block = &mut buffer[..(size - offset).min(BLOCK_BYTES as u64) as usize];
        let length = block.len() as u64;
        let mapping = disk.get_mapping(offset, length).map_err(explain)?;
        if !matches!(mapping, (Mapping::Zero { .. }, run) if run == length) {
            disk.read(&mut *block, offset).map_err(explain)?;
            writer.write(offset, block)?;
        }
        progress(offset + length);
    }
    Ok(())
}

fn open(file: File, header: &Header) -> io::Result<FormatAccess<WholeFile>> {
    let length = file.metadata()?.len();
    let l1_offset = header.l1_offset.get();
    if l1_offset.saturating_add(8 * u64::from(header.l1_entries.get())) > length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let storage = WholeFile {
        file,
        length,
        l1_offset,
        helper: CommonStorageHelper::default(),
    };
    let builder = Qcow2::<WholeFile>::builder(storage);
    let qcow2 = builder.backing(None).data_file(None);
    Ok(FormatAccess::new(qcow2.open(DenyImplicitOpenGate())?))
}

fn cut_off() -> ImportError {
    ImportError::CutOff("its qcow2 tables point past its end".into())
}

fn explain(error: io::Error) -> ImportError {
    match error.kind() {
        ErrorKind::UnexpectedEof => cut_off(),
        _ => ImportError::Qcow2Damaged(error),
    }
}

/// A file that cannot be read past its end. imago's own gives zeros there, which would turn what a
/// cut-off image lacks into holes.
#[derive(Debug)]
struct WholeFile {
    file: File,
    length: u64,
    l1_offset: u64,
    helper: CommonStorageHelper,
}

impl fmt::Display for WholeFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the image")
    }
}

#[expect(
    unsafe_code,
    reason = "the trait declares these methods unsafe; their bodies are safe"
)]
impl Storage for WholeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.length)
    }

    unsafe fn pure_readv(&self, mut buffers: IoVectorMut<'_>, mut offset: u64) -> io::Result<()> {
        // The L1 table is read in whole clusters, and a sound file may end with its last entry.
        if offset == self.l1_offset && offset + buffers.len() > self.length {
            let (present, mut padding) = buffers.split_at(self.length - offset);
            padding.fill(0);
            buffers = present;
        }
        for mut buffer in buffers.into_inner() {
            self.file.read_exact_at(&mut buffer, offset)?;
            offset += buffer.len() as u64;
        }
        Ok(())
    }

    unsafe fn pure_writev(&self, _: IoVector<'_>, _: u64) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    unsafe fn invalidate_cache(&self) -> io::Result<()> {
        Ok(())
    }

    fn get_storage_helper(&self) -> &CommonStorageHelper {
        &self.helper
    }
}
