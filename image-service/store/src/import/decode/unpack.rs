//! Undoing gzip, xz, zstd and bzip2, in the sandbox.
//!
//! The decoder leads the exchange with [`Signal`]s. So the other side needs no second thread, and a
//! slow download is never taken for a hung decoder.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Write};

use liblzma::stream::{self as xz, Stream};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use super::super::format::Compression;
use super::super::limits::{MAX_WINDOW_BYTES, check_size};
use super::super::{BLOCK, is_zero};
use super::Fault;

#[derive(Clone, Copy, IntoBytes, TryFromBytes, Immutable)]
#[repr(u32)]
pub(in crate::import) enum Kind {
    /// Asks for a `u32` and that many bytes of the file. None means its end.
    Hungry,
    /// The bytes follow. A block that is not full is the last.
    Block,
    /// The same, for a block of zeros, which do not follow.
    Zeros,
}

#[derive(IntoBytes, TryFromBytes, Immutable)]
#[repr(C)]
pub(in crate::import) struct Signal {
    pub kind: Kind,
    pub length: u32,
}

/// What liblzma needs beside its window.
const XZ_OVERHEAD_BYTES: u64 = 1 << 20;

pub(in crate::import) fn run(compression: Compression, socket: &File) -> Result<(), Fault> {
    let mut input = Input {
        socket,
        bytes: Vec::new(),
        taken: 0,
        has_ended: false,
    };
    let mut output = Output {
        socket,
        block: vec![0; BLOCK as usize],
        filled: 0,
    };
    if let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(input.fill_buf()?) {
        check_size(size)?;
    }
    // Parallel compressors write many members, each like a file of its own.
    while input.skip_padding()? {
        output.take(&mut member(compression, &mut input)?)?;
    }
    Ok(output.send()?)
}

fn member<'a>(
    compression: Compression,
    input: &'a mut Input<'_>,
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
        Compression::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
        Compression::Xz => {
            let memory = MAX_WINDOW_BYTES + XZ_OVERHEAD_BYTES;
            let stream = Stream::new_stream_decoder(memory, xz::CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
            decoder.window_log_max(MAX_WINDOW_BYTES.ilog2())?;
            Box::new(decoder)
        }
    })
}

fn explain(error: io::Error) -> Fault {
    let xz_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    let text = error.to_string();
    if error.kind() == ErrorKind::UnexpectedEof {
        Fault::cut_off("its compressed data")
    // The zstd crate keeps nothing of an error but its text.
    } else if xz_error == Some(&xz::Error::MemLimit) || text.contains("too much memory") {
        Fault::WindowTooLarge
    } else {
        Fault::damaged(text)
    }
}

fn signal(mut socket: &File, kind: Kind, length: usize) -> io::Result<()> {
    let length = length as u32;
    socket.write_all(Signal { kind, length }.as_bytes())
}

struct Input<'a> {
    socket: &'a File,
    bytes: Vec<u8>,
    taken: usize,
    has_ended: bool,
}

impl Input<'_> {
    /// Skips the zeros that tapes and `dd` leave after a member, and tells if anything follows.
    fn skip_padding(&mut self) -> io::Result<bool> {
        loop {
            let bytes = self.fill_buf()?;
            match bytes.iter().take_while(|&&byte| byte == 0).count() {
                0 => return Ok(!bytes.is_empty()),
                zeros => self.consume(zeros),
            }
        }
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken == self.bytes.len() && !self.has_ended {
            signal(self.socket, Kind::Hungry, 0)?;
            let mut length = 0u32;
            self.socket.read_exact(length.as_mut_bytes())?;
            self.bytes.resize(length as usize, 0);
            self.socket.read_exact(&mut self.bytes)?;
            (self.taken, self.has_ended) = (0, length == 0);
        }
        Ok(&self.bytes[self.taken..])
    }

    fn consume(&mut self, count: usize) {
        self.taken += count;
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

struct Output<'a> {
    socket: &'a File,
    block: Vec<u8>,
    filled: usize,
}

impl Output<'_> {
    fn take(&mut self, member: &mut dyn Read) -> Result<(), Fault> {
        while let count @ 1.. = member
            .read(&mut self.block[self.filled..])
            .map_err(explain)?
        {
            self.filled += count;
            if self.filled == self.block.len() {
                self.send()?;
            }
        }
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        let bytes = &self.block[..std::mem::take(&mut self.filled)];
        if is_zero(bytes) {
            return signal(self.socket, Kind::Zeros, bytes.len());
        }
        signal(self.socket, Kind::Block, bytes.len())?;
        self.socket.write_all(bytes)
    }
}
