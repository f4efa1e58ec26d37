//! `get`: an image as a raw disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use indicatif::HumanBytes;
use lostwax_store::{ImageName, ImageReader, Store};
use lostwax_wire::CHUNK_BYTES;
use serde_json::json;

use super::{Bar, Error, Output};

pub fn run(store: &Store, name: &ImageName, path: &Path, output: Output) -> Result<(), Error> {
    let image = store.read_image(name)?;
    let size = image.size();
    let unwritable = |cause| Error::Write(path.into(), cause);

    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        // A pipe or a device has no holes, and may be standard output: print nothing after it.
        let mut sink = OpenOptions::new()
            .write(true)
            .open(path)
            .map_err(unwritable)?;
        let offsets = (0..size).step_by(CHUNK_BYTES);
        return copy(&image, offsets, path, |_, bytes| sink.write_all(bytes));
    }

    // What was there stays until the new file is whole.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    let target = target.map_err(unwritable)?;
    let draft = tempfile::Builder::new()
        .prefix(".lostwax-")
        .make_in(target.parent().unwrap_or(&target), |at| {
            File::create_new(at)
        })
        .map_err(unwritable)?;
    let file = draft.as_file();
    file.set_len(size).map_err(unwritable)?;
    let offsets = image.filled().map(|chunk| chunk.offset());
    copy(&image, offsets, path, |at, bytes| {
        file.write_all_at(bytes, at)
    })?;
    file.sync_all().map_err(unwritable)?;
    draft.persist(target).map_err(|it| unwritable(it.error))?;

    let path = path.display().to_string();
    let text = format!("Wrote {name} to {path} ({}).", HumanBytes(size));
    output.print(&json!({"name": name, "file": path, "size": size}), &text)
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
