//! Copies of chunks on a local disk, in one sparse file that is laid out like a processor's cache.
//!
//! A chunk's hash chooses a *set* of 16 *ways*, and it replaces the least recently used of them.
//! So the file cannot outgrow its bound and needs no index, however many processes use it. Callers
//! check every copy against its hash, which makes a torn write, a race and a bad sector all misses.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};
use std::time::SystemTime;

use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, Unaligned};

use crate::backend::{At, make_directory, private};
use crate::chunk::CHUNK;
use crate::{Digest, Error};

/// With the layout's version. The number of sets follows, as it decides where a chunk lies.
const FILE_PREFIX: &str = "lostwax-chunks-v1-";

const WAYS: usize = 16;
const TABLE_BYTES: u64 = 4096;
const SET_BYTES: u64 = TABLE_BYTES + WAYS as u64 * CHUNK;

/// Noting every use would dirty a page for every read.
const USE_RESOLUTION_MICROS: u64 = 60_000_000;

/// An entry in the table at the start of a set.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Way {
    digest: Digest,
    /// A chunk that is shorter than its plain bytes is compressed.
    length: U32,
    used: U64,
}

pub(crate) struct DiskCache {
    folder: PathBuf,
    /// Its shared lock tells other processes that it is in use.
    file: File,
    sets: u64,
    /// So that two threads do not choose the same way.
    writers: [Mutex<()>; 64],
    tidied: Once,
}

fn now() -> u64 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.unwrap_or_default().as_micros() as u64
}

impl DiskCache {
    /// `None` if not even one set fits.
    pub fn open(folder: &Path, bytes: u64) -> Result<Option<Self>, Error> {
        make_directory(folder)?;
        let sets = bytes / SET_BYTES;
        if sets == 0 {
            return Ok(None);
        }
        let path = folder.join(format!("{FILE_PREFIX}{sets}"));
        let file = private().read(true).open(&path).at(&path)?;
        file.lock_shared().at(&path)?;
        Ok(Some(Self {
            folder: folder.into(),
            file,
            sets,
            writers: [const { Mutex::new(()) }; _],
            tidied: Once::new(),
        }))
    }

    /// What claims to be the chunk.
    pub fn get(&self, digest: Digest) -> Option<Blob> {
        let set = self.set_of(digest);
        let table = self.table(set);
        let at = table.iter().position(|way| way.digest == digest)?;
        let (mut way, now) = (table[at], now());
        let mut bytes = vec![0; (way.length.get() as usize).min(CHUNK_BYTES)];
        self.file.read_exact_at(&mut bytes, slot(set, at)).ok()?;
        if now.abs_diff(way.used.get()) > USE_RESOLUTION_MICROS {
            way.used = now.into();
            // If this fails, the chunk only leaves sooner.
            let _ = self.note(set, at, way);
        }
        let encoding = match bytes.len() {
            CHUNK_BYTES => Encoding::Raw,
            _ => Encoding::Lz4,
        };
        Some(Blob { encoding, bytes })
    }

    pub fn put(&self, digest: Digest, blob: &Blob) -> io::Result<()> {
        self.tidied.call_once(|| self.delete_other_sizes());
        let set = self.set_of(digest);
        let _writing = self.writers[set as usize % self.writers.len()].lock();
        let (table, now) = (self.table(set), now());
        // A time that is yet to come is damage, and must not hold its way for ever.
        let age = |way: &Way| now.abs_diff(way.used.get());
        let victim = (0..WAYS).max_by_key(|&at| (table[at].digest == digest, age(&table[at])));
        let at = victim.expect("a set has ways");
        self.file.write_all_at(&blob.bytes, slot(set, at))?;
        let way = Way {
            digest,
            length: (blob.bytes.len() as u32).into(),
            used: now.into(),
        };
        self.note(set, at, way)
    }

    fn set_of(&self, digest: Digest) -> u64 {
        let (start, _) = U64::read_from_prefix(digest.as_bytes()).expect("a digest is longer");
        start.get() % self.sets
    }

    fn table(&self, set: u64) -> [Way; WAYS] {
        let mut table = <[Way; WAYS]>::new_zeroed();
        // Past the file's end, as after an error, the ways are empty.
        let _ = self.file.read_at(table.as_mut_bytes(), set * SET_BYTES);
        table
    }

    fn note(&self, set: u64, at: usize, way: Way) -> io::Result<()> {
        let offset = set * SET_BYTES + (at * size_of::<Way>()) as u64;
        self.file.write_all_at(way.as_bytes(), offset)
    }

    /// Frees the room of the caches that no process has open.
    fn delete_other_sizes(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(FILE_PREFIX)
                && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn slot(set: u64, at: usize) -> u64 {
    set * SET_BYTES + TABLE_BYTES + at as u64 * CHUNK
}
