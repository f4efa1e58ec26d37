//! Turning a raw or qcow2 file into chunks, a manifest and a name, all or nothing.

mod checksum;
mod disk_format;
mod error;
mod format;
mod qcow2;
mod source;

use std::io::Write;

pub use checksum::{Checksum, ChecksumError, GivenChecksum, ListError};
pub use disk_format::{DiskFormat, DiskFormatError};
pub use error::ImportError;
pub(crate) use format::Format;
pub use source::*;

use crate::ingest::{Ingest, Provenance};
use crate::{Access, ImageName, Imported, Size, Store, gpt};
use checksum::Verifier;
use source::Body;

/// The limit for a file, and for the disk that it describes.
pub const MAX_IMAGE_BYTES: u64 = 1 << 40;

/// How much is read at once: the largest qcow2 cluster, so that none is inflated twice.
const BLOCK_BYTES: usize = 2 << 20;

const SECTOR_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Counts the bytes of the file.
    Reading,
    /// Counts the bytes of the disk. Raw images skip it.
    Decoding,
}

#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub phase: Phase,
    pub done: u64,
    pub total: Option<u64>,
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

fn check_size(bytes: u64) -> Result<(), ImportError> {
    if bytes > MAX_IMAGE_BYTES {
        return Err(ImportError::TooLarge(Size(bytes)));
    }
    Ok(())
}

/// Reads a source from start to end, a block at a time.
struct Reader<'a> {
    source: Source,
    verifier: Verifier<'a>,
    block: Vec<u8>,
    /// Where `block` starts.
    offset: u64,
}

impl Reader<'_> {
    /// Leaves `block` empty at the end.
    fn advance(&mut self) -> Result<(), ImportError> {
        self.offset += self.block.len() as u64;
        self.block.resize(BLOCK_BYTES, 0);
        let filled = self.source.fill(&mut self.block, self.offset)?;
        self.block.truncate(filled);
        self.verifier.update(&self.block);
        check_size(self.offset + filled as u64)
    }

    /// Passes the current block and all later ones to `each`, with their offsets.
    fn drain(
        &mut self,
        progress: &mut dyn FnMut(Progress),
        mut each: impl FnMut(u64, &[u8]) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        while !self.block.is_empty() {
            each(self.offset, &self.block)?;
            progress(Progress {
                phase: Phase::Reading,
                done: self.offset + self.block.len() as u64,
                total: self.source.length,
            });
            self.advance()?;
        }
        Ok(())
    }
}

/// Passes a disk's content to the store.
struct Writer {
    ingest: Ingest,
    /// The disk's size according to its partition table.
    stated_size: Option<u64>,
}

impl Writer {
    /// Blocks ascend and start on a chunk. What is skipped is a hole.
    fn write(&mut self, offset: u64, block: &[u8]) -> Result<(), ImportError> {
        if offset == 0 {
            self.stated_size = gpt::stated_size(block);
        }
        Ok(self.ingest.write(offset, block)?)
    }

    fn end_at(&mut self, size: u64) -> Result<(), ImportError> {
        match self.stated_size {
            Some(stated) if stated > size => Err(ImportError::CutOff(format!(
                "it holds {}, and its partition table describes {}",
                Size(size),
                Size(stated)
            ))),
            _ => Ok(()),
        }
    }
}

fn import_raw(
    mut reader: Reader<'_>,
    writer: &mut Writer,
    progress: &mut dyn FnMut(Progress),
) -> Result<(u64, u64, Vec<Checksum>), ImportError> {
    let mut last_sector = Vec::new();
    reader.drain(progress, |offset, block| {
        last_sector = block[block.len().saturating_sub(SECTOR_BYTES)..].to_vec();
        writer.write(offset, block)
    })?;
    format::check_last_sector(&last_sector).map_err(ImportError::Foreign)?;
    writer.end_at(reader.offset)?;
    Ok((reader.offset, reader.offset, reader.verifier.finish()?))
}

/// qcow2 cannot be decoded as it streams in. That also keeps a file with a wrong checksum from
/// the decoder.
fn import_qcow2(
    mut reader: Reader<'_>,
    writer: &mut Writer,
    progress: &mut dyn FnMut(Progress),
) -> Result<(u64, u64, Vec<Checksum>), ImportError> {
    let header = qcow2::Header::check(&reader.block)?;
    let ingest = &writer.ingest;
    let unwritable = |error| ImportError::from(ingest.scratch_error(error));
    let (mut file, is_copy) = match &reader.source.body {
        Body::File(file) => (file.try_clone().map_err(unwritable)?, false),
        Body::Stream(_) => (ingest.scratch()?, true),
    };
    reader.drain(progress, |_, block| {
        if is_copy {
            file.write_all(block).map_err(unwritable)?;
        }
        Ok(())
    })?;
    let checksums = reader.verifier.finish()?;
    qcow2::decode(file, &header, writer, |done| {
        progress(Progress {
            phase: Phase::Decoding,
            done,
            total: Some(header.size()),
        });
    })?;
    writer.end_at(header.size())?;
    Ok((header.size(), reader.offset, checksums))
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
        check_size(source.length.unwrap_or(0))?;
        let sources = source.url.into_iter().collect();
        let mut reader = Reader {
            source,
            verifier: Verifier::new(checksum.as_ref()),
            block: Vec::new(),
            offset: 0,
        };
        reader.advance()?;
        let actual = match Format::of(&reader.block) {
            Format::Raw => DiskFormat::Raw,
            Format::Qcow2 => DiskFormat::Qcow2,
            Format::Foreign(foreign) => return Err(ImportError::Foreign(foreign)),
        };
        if let Some(declared) = declared.filter(|&declared| declared != actual) {
            return Err(ImportError::WrongFormat { declared, actual });
        }
        let import = match actual {
            DiskFormat::Raw => import_raw,
            _ => import_qcow2,
        };

        let mut writer = Writer {
            ingest: self.ingest()?,
            stated_size: None,
        };
        let (size, received_bytes, checksums) = import(reader, &mut writer, progress)?;
        let provenance = Provenance {
            name,
            received_bytes,
            checksums,
            sources,
            format: Some(actual.to_string()),
            access,
        };
        writer.ingest.publish(size, provenance)
    }
}
