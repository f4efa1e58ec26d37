//! `get`: an image as a raw disk.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use indicatif::HumanBytes;
use lostwax_store::{ImageName, ImageReader, Size, Store};
use lostwax_wire::{CHUNK_BYTES, ChunkIndex};
use serde_json::json;

use super::draft::{Draft, stream_at};
use super::{Bar, Error, Output};

/// How many chunks are fetched together.
const WINDOW: usize = 512;

static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

struct Copying<'a> {
    store: &'a Store,
    image: ImageReader,
    path: &'a Path,
}

pub fn run(store: &Store, name: &ImageName, path: &Path, output: Output) -> Result<(), Error> {
    let is_private = store.image(name)?.is_some_and(|it| it.access.private);
    let image = store.read_image(name)?;
    let size = image.size();
    let copying = Copying { store, image, path };
    match stream_at(path).map_err(copying.unwritable())? {
        // It may be standard output: print nothing after it.
        Some(sink) => return copying.to_stream(sink),
        None => copying.to_file(is_private)?,
    }
    let path = path.display().to_string();
    let text = format!("Wrote {name} to {path} ({}).", HumanBytes(size));
    output.print(&json!({"name": name, "file": path, "size": size}), &text)
}

impl Copying<'_> {
    fn unwritable(&self) -> impl Fn(io::Error) -> Error {
        |cause| Error::Write(self.path.into(), cause)
    }

    fn to_file(&self, is_private: bool) -> Result<(), Error> {
        let draft = match is_private {
            true => Draft::private(self.path),
            false => Draft::new(self.path),
        };
        let draft = draft.map_err(self.unwritable())?;
        let file = &draft.file;
        file.set_len(self.image.size()).map_err(self.unwritable())?;
        self.copy(self.image.filled(), |at, bytes| {
            file.write_all_at(bytes, at)
        })?;
        draft.publish().map_err(self.unwritable())
    }

    /// Holes are written too.
    fn to_stream(&self, mut sink: File) -> Result<(), Error> {
        let size = self.image.size();
        let capacity = capacity(&mut sink).map_err(self.unwritable())?;
        if let Some(capacity) = capacity.filter(|&it| it < size) {
            return Err(Error::DeviceTooSmall {
                path: self.path.into(),
                device: Size(capacity),
                image: Size(size),
            });
        }
        let chunks = (0..size.div_ceil(CHUNK_BYTES as u64)).map(ChunkIndex);
        self.copy(chunks, |_, bytes| sink.write_all(bytes))?;
        if capacity.is_some() {
            sink.sync_all().map_err(self.unwritable())?;
        }
        Ok(())
    }

    /// Passes the chunks to `write` in order, with their offsets.
    fn copy(
        &self,
        mut chunks: impl Iterator<Item = ChunkIndex>,
        mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (mut bar, size) = (Bar::default(), self.image.size());
        loop {
            let window: Vec<_> = chunks.by_ref().take(WINDOW).collect();
            if window.is_empty() {
                return Ok(());
            }
            let plains = self.store.each(&window, |&at| self.image.plain(at))?;
            for (at, plain) in window.iter().zip(plains) {
                let end = size.min(at.offset() + CHUNK_BYTES as u64);
                let bytes = &plain.as_deref().unwrap_or(&ZEROS)[..(end - at.offset()) as usize];
                write(at.offset(), bytes).map_err(self.unwritable())?;
                bar.show("Writing", end, Some(size));
            }
        }
    }
}

/// The bytes from here to the end, if this is a block device.
fn capacity(sink: &mut File) -> io::Result<Option<u64>> {
    if !sink.metadata()?.file_type().is_block_device() {
        return Ok(None);
    }
    let (start, end) = (sink.stream_position()?, sink.seek(SeekFrom::End(0))?);
    sink.seek(SeekFrom::Start(start))?;
    Ok(Some(end - start))
}
