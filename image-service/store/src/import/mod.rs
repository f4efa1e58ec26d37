//! Turning a file in any of the usual formats into a disk in the store, all or nothing.
//!
//! A [`Source`] gives bytes, `content` checks and unpacks them, and `format` tells what they are. A
//! raw disk goes straight on. The other formats cannot be decoded as they stream in: they are
//! spooled if need be, checked by `layout` and read by `decode`, both in the `sandbox`.

mod checksum;
mod content;
mod decode;
mod disk;
mod disk_format;
mod error;
mod fault;
mod format;
mod layout;
mod limits;
mod sandbox;
mod source;
mod spool;

pub use checksum::{Checksum, ChecksumError, GivenChecksum, ListError};
pub use disk_format::{DiskFormat, DiskFormatError};
pub use error::ImportError;
pub(crate) use format::Format;
pub use limits::MAX_IMAGE_BYTES;
pub use source::*;

use crate::chunk::ZEROS;
use crate::ingest::Provenance;
use crate::{Access, ImageName, Imported, Store};
use content::Content;
use decode::Plan;
use disk::Disk;

/// How much is read at once: the largest qcow2 cluster, so that none is inflated twice.
const BLOCK: u64 = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Counts the bytes of the file.
    Reading,
    /// Counts the bytes of the disk. Raw images and fixed VHDs skip it.
    Decoding,
    /// Counts the bytes of distinct chunks. An import into a folder skips it.
    Uploading,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub phase: Phase,
    pub done: u64,
    pub total: Option<u64>,
}

impl Progress {
    fn uploading(report: &mut dyn FnMut(Self)) -> impl FnMut(u64, u64) {
        |done, total| {
            let (phase, total) = (Phase::Uploading, Some(total));
            report(Self { phase, done, total });
        }
    }
}

/// What to import, and as what.
pub struct Import {
    pub name: ImageName,
    pub source: Source,
    /// Of the file as it arrives.
    pub checksum: Option<Checksum>,
    /// If given, a file in any other format is refused.
    pub format: Option<DiskFormat>,
    pub access: Access,
}

fn is_zero(bytes: &[u8]) -> bool {
    let mut pieces = bytes.chunks(ZEROS.len());
    pieces.all(|piece| *piece == ZEROS[..piece.len()])
}

impl Store {
    /// Imports `source` as `name`. Importing the same content again repairs any damage to it.
    pub fn import(
        &self,
        name: &ImageName,
        source: Source,
        checksum: Option<&Checksum>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Imported, ImportError> {
        let import = Import {
            name: name.clone(),
            source,
            checksum: checksum.cloned(),
            format: None,
            access: Access::default(),
        };
        self.import_with(import, progress)
    }

    /// Like [`Store::import`], with every choice.
    pub fn import_with(
        &self,
        import: Import,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Imported, ImportError> {
        let Import {
            name,
            source,
            checksum,
            format: declared,
            access,
        } = import;
        access.check().map_err(crate::Error::from)?;
        let sources = source.url.into_iter().collect();
        let mut head = Vec::new();
        let mut content = Content::open(source, checksum.as_ref(), progress, &mut head)?;
        let mut format = format::choose(&head, content.compression(), declared)?;

        let mut disk = Disk::new(self.ingest()?);
        let receipt = if format == DiskFormat::Raw {
            format = disk.copy(head, &mut content)?;
            let receipt = content.finish();
            // A footer or a right checksum shows that the file is whole, whatever its disk holds.
            if format == DiskFormat::Raw && (checksum.is_none() || receipt.is_err()) {
                disk.check_holds_partitions()?;
            }
            format::check_declared(declared, format)?;
            receipt?
        } else {
            let plan = Plan::new(format, &head)?;
            let file = spool::whole_file(format, head, &mut content, &disk.ingest)?;
            // First, so that a file with a wrong checksum is not decoded.
            let receipt = content.finish()?;
            disk.decode(&plan, &file, progress)?;
            receipt
        };
        let provenance = Provenance {
            name,
            received_bytes: receipt.bytes,
            checksums: receipt.checksums,
            sources,
            format: Some(format.to_string()),
            access,
        };
        let mut uploading = Progress::uploading(progress);
        disk.ingest.publish(disk.size, provenance, &mut uploading)
    }
}
