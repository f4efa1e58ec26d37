//! Getting a file that a decoder can read at any offset.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use lostwax_wire::CHUNK_BYTES;

use super::content::Content;
use super::{DiskFormat, ImportError, is_zero};
use crate::Size;
use crate::ingest::Ingest;

/// Reads the rest of `content`, whose first block is `block`. Unless it is a local file already, it
/// goes into a sparse scratch file, which has no name and so cannot outlive the import.
pub(super) fn whole_file(
    format: DiskFormat,
    mut block: Vec<u8>,
    content: &mut Content<'_>,
    ingest: &Ingest,
) -> Result<File, ImportError> {
    if let Some(file) = content.file() {
        let file = file.try_clone().map_err(|it| ingest.scratch_error(it))?;
        while !block.is_empty() {
            content.read(&mut block)?;
        }
        return Ok(file);
    }
    let (file, mut written) = (ingest.scratch()?, 0);
    while !block.is_empty() {
        append(&file, written, &block).map_err(|cause| ImportError::Scratch {
            format,
            written: Size(written),
            cause: ingest.scratch_error(cause),
        })?;
        written += block.len() as u64;
        content.read(&mut block)?;
    }
    Ok(file)
}

fn append(file: &File, end: u64, block: &[u8]) -> io::Result<()> {
    file.set_len(end + block.len() as u64)?;
    let pieces = (end..).step_by(CHUNK_BYTES).zip(block.chunks(CHUNK_BYTES));
    let mut pieces = pieces.filter(|(_, piece)| !is_zero(piece));
    pieces.try_for_each(|(offset, piece)| file.write_all_at(piece, offset))
}
