//! `get`: an image as a raw disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use indicatif::HumanBytes;
use lostwax_store::{ImageName, ImageReader, Store};
use lostwax_wire::CHUNK_BYTES;
use serde_json::json;

use super::draft::Draft;
use super::{Bar, Error, Output};

pub fn run(store: &Store, name: &ImageName, path: &Path, output: Output) -> Result<(), Error> {
    let image = store.read_image(name)?;
    let size = image.size();
    let unwritable = |cause| Error::Write(path.into(), cause);

    if let Some(mut sink) = stream_at(path).map_err(unwritable)? {
        // It has no holes, and may be standard output: print nothing after it.
        let offsets = (0..size).step_by(CHUNK_BYTES);
        return copy(&image, offsets, path, |_, bytes| sink.write_all(bytes));
    }

    let draft = Draft::new(path).map_err(unwritable)?;
    draft.file.set_len(size).map_err(unwritable)?;
    let offsets = image.filled().map(|chunk| chunk.offset());
    copy(&image, offsets, path, |at, bytes| {
        draft.file.write_all_at(bytes, at)
    })?;
    draft.publish().map_err(unwritable)?;

    let path = path.display().to_string();
    let text = format!("Wrote {name} to {path} ({}).", HumanBytes(size));
    output.print(&json!({"name": name, "file": path, "size": size}), &text)
}

/// Opens what must be written to and not replaced: standard output, a pipe or a device.
fn stream_at(path: &Path) -> io::Result<Option<File>> {
    let Ok(target) = fs::metadata(path) else {
        return Ok(None);
    };
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let own = stdout.metadata()?;
    if (own.dev(), own.ino()) == (target.dev(), target.ino()) {
        Ok(Some(stdout))
    } else if target.is_file() {
        Ok(None)
    } else {
        OpenOptions::new().write(true).open(path).map(Some)
    }
}

/// Passes the chunks at `offsets` to `write`.
fn copy(
    image: &ImageReader,
    offsets: impl Iterator<Item = u64>,
    path: &Path,
    mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> Result<(), Error> {
    let mut bar = Bar::default();
    let mut buffer = [0; CHUNK_BYTES];
    for offset in offsets {
        let end = image.size().min(offset + CHUNK_BYTES as u64);
        let bytes = &mut buffer[..(end - offset) as usize];
        image.read_at(offset, bytes)?;
        write(offset, bytes).map_err(|cause| Error::Write(path.into(), cause))?;
        bar.show("Writing", end, Some(image.size()));
    }
    Ok(())
}
