//! A source's bytes, a block at a time, with any compression around them undone.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};

use zerocopy::{IntoBytes, TryFromBytes};

use super::checksum::Verifier;
use super::decode::unpack::{Kind, Signal};
use super::fault::{Fault, Subject};
use super::format::{Compression, Format};
use super::limits::{check_expansion, check_file_size, check_size};
use super::sandbox::{Decoder, Job};
use super::source::Body;
use super::{BLOCK, Checksum, ImportError, Phase, Progress, Source};
use crate::partitions;

/// The file as it arrives, which is what a checksum is of.
struct Download<'a> {
    source: Source,
    verifier: Verifier<'a>,
    received: u64,
    progress: &'a mut dyn FnMut(Progress),
}

impl Download<'_> {
    fn read(&mut self, block: &mut Vec<u8>) -> Result<(), ImportError> {
        block.resize(BLOCK as usize, 0);
        let filled = self.source.fill(block, self.received)?;
        block.truncate(filled);
        self.verifier.update(block);
        self.received += filled as u64;
        if filled > 0 {
            (self.progress)(Progress {
                phase: Phase::Reading,
                done: self.received,
                total: self.source.length,
            });
        }
        check_file_size(self.received)
    }
}

struct Unpacker<'a> {
    compression: Compression,
    decoder: Decoder,
    /// What the decoder gets next. It is read while the decoder is busy, and taken at the end.
    input: Option<Vec<u8>>,
    unpacked: u64,
    has_ended: bool,
    /// The size in the disk's partition table. A disk is no bomb for being as large as it says.
    stated_size: u64,
    /// Only to recognize a checksum that was taken of the wrong thing.
    verifier: Option<Verifier<'a>>,
}

impl Unpacker<'_> {
    fn read(&mut self, from: &mut Download<'_>, block: &mut Vec<u8>) -> Result<(), ImportError> {
        if self.has_ended {
            block.clear();
            return Ok(());
        }
        let subject = Subject::Compressed(self.compression);
        let explain = |fault: Fault| fault.about(subject);
        while !self.exchange(block).map_err(explain)? {
            self.input.take_if(|input| input.is_empty());
            self.input.as_mut().map(|it| from.read(it)).transpose()?;
        }
        if self.unpacked == 0 {
            self.stated_size = partitions::stated_size(block).unwrap_or(0);
        }
        self.unpacked += block.len() as u64;
        self.has_ended = block.len() < BLOCK as usize;
        if let Some(verifier) = &mut self.verifier {
            verifier.update(block);
        }
        if self.unpacked > self.stated_size {
            check_expansion(from.received, self.unpacked).map_err(explain)?;
        }
        check_size(self.unpacked).map_err(explain)
    }

    /// Answers one signal, and tells whether it filled `block`.
    fn exchange(&mut self, block: &mut Vec<u8>) -> Result<bool, Fault> {
        self.decoder.talk(|socket| {
            let mut signal = [0; size_of::<Signal>()];
            socket.read_exact(&mut signal)?;
            let signal = Signal::try_read_from_bytes(&signal).ok();
            let signal = signal.filter(|signal| u64::from(signal.length) <= BLOCK);
            let Signal { kind, length } = signal.ok_or(ErrorKind::InvalidData)?;
            match (kind, &self.input) {
                (Kind::Hungry, Some(input)) => {
                    socket.write_all((input.len() as u32).as_bytes())?;
                    return socket.write_all(input).map(|()| false);
                }
                (Kind::Hungry, None) => return Err(ErrorKind::InvalidData.into()),
                // The end, before the end of the file.
                (_, Some(_)) if u64::from(length) < BLOCK => {
                    return Err(ErrorKind::InvalidData.into());
                }
                (Kind::Zeros, _) => *block = vec![0; length as usize],
                (Kind::Block, _) => {
                    block.resize(length as usize, 0);
                    socket.read_exact(block)?;
                }
            }
            Ok(true)
        })
    }
}

pub(super) struct Content<'a> {
    download: Download<'a>,
    unpacker: Option<Unpacker<'a>>,
}

/// What is known of a file once all of it has come.
pub(super) struct Receipt {
    pub bytes: u64,
    pub checksums: Vec<Checksum>,
}

impl<'a> Content<'a> {
    /// Reads the first block into `head`.
    pub fn open(
        source: Source,
        checksum: Option<&'a Checksum>,
        progress: &'a mut dyn FnMut(Progress),
        head: &mut Vec<u8>,
    ) -> Result<Self, ImportError> {
        check_file_size(source.length.unwrap_or(0))?;
        let mut download = Download {
            source,
            verifier: Verifier::new(checksum),
            received: 0,
            progress,
        };
        download.read(head)?;
        let Format::Compressed(compression) = Format::of(head) else {
            let unpacker = None;
            return Ok(Self { download, unpacker });
        };
        let decoder = Decoder::start(&Job::Unpack(compression), None);
        let unpacker = Some(Unpacker {
            compression,
            decoder: decoder.map_err(|it| it.about(Subject::Compressed(compression)))?,
            input: Some(std::mem::take(head)),
            unpacked: 0,
            has_ended: false,
            stated_size: 0,
            verifier: checksum.map(|_| Verifier::new(checksum)),
        });
        let mut content = Self { download, unpacker };
        content.read(head)?;
        Ok(content)
    }

    pub fn compression(&self) -> Option<Compression> {
        self.unpacker.as_ref().map(|it| it.compression)
    }

    /// The source, if it holds the content as it is and can be read at any offset.
    pub fn file(&self) -> Option<&File> {
        match (&self.download.source.body, &self.unpacker) {
            (Body::File(file), None) => Some(file),
            _ => None,
        }
    }

    /// Every block but the last is full. After that, `block` is left empty.
    pub fn read(&mut self, block: &mut Vec<u8>) -> Result<(), ImportError> {
        match &mut self.unpacker {
            Some(unpacker) => unpacker.read(&mut self.download, block),
            None => self.download.read(block),
        }
    }

    /// Checks the checksum, once everything is read.
    pub fn finish(self) -> Result<Receipt, ImportError> {
        let bytes = self.download.received;
        let fits_content = |it: Unpacker<'_>| it.verifier?.finish().ok().and(Some(it.compression));
        let checksums = self.download.verifier.finish().map_err(|error| {
            match (error, self.unpacker.and_then(fits_content)) {
                (ImportError::WrongChecksum { actual, .. }, Some(compression)) => {
                    let compression = compression.name();
                    ImportError::ChecksumOfContent {
                        compression,
                        actual,
                    }
                }
                (error, _) => error,
            }
        })?;
        Ok(Receipt { bytes, checksums })
    }
}
