//! Replies, gathered so that chunks go from the cache to the socket with no copy between.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::ops::Range;

use zerocopy::IntoBytes;
use zerocopy::big_endian::U64;

use super::bits::{
    REPLY_FLAG_DONE, SIMPLE_REPLY_MAGIC, STRUCTURED_REPLY_MAGIC, SimpleReply, StructuredReply,
    reply_type,
};
use crate::export::disk::Piece;

/// The answer to one request. What is added waits for [`Reply::send`].
pub struct Reply<'a, W> {
    output: &'a mut W,
    cookie: U64,
    parts: Vec<Part>,
}

enum Part {
    Framing(Vec<u8>),
    Content(Piece),
}

impl<'a, W: Write> Reply<'a, W> {
    pub fn new(output: &'a mut W, cookie: U64) -> Self {
        let parts = Vec::new();
        Self {
            output,
            cookie,
            parts,
        }
    }

    pub fn simple(&mut self, error: u32) {
        let header = SimpleReply {
            magic: SIMPLE_REPLY_MAGIC.into(),
            error: error.into(),
            cookie: self.cookie,
        };
        self.parts.push(Part::Framing(header.as_bytes().into()));
    }

    /// Announces content, which must be added next.
    pub fn data(&mut self, range: Range<u64>, done: bool) {
        let (offset, length) = (range.start.to_be_bytes(), range.end - range.start);
        self.structured(reply_type::OFFSET_DATA, done, &offset, length as u32);
    }

    pub fn content(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        self.parts.extend(pieces.into_iter().map(Part::Content));
    }

    pub fn hole(&mut self, range: Range<u64>, done: bool) {
        let length = (range.end - range.start) as u32;
        let fields = [&range.start.to_be_bytes()[..], &length.to_be_bytes()].concat();
        self.structured(reply_type::OFFSET_HOLE, done, &fields, 0);
    }

    pub fn error(&mut self, error: u32, why: &str) {
        let length = (why.len() as u16).to_be_bytes();
        let fields = [&error.to_be_bytes()[..], &length, why.as_bytes()].concat();
        self.last(reply_type::ERROR, &fields);
    }

    pub fn last(&mut self, kind: u16, fields: &[u8]) {
        self.structured(kind, true, fields, 0);
    }

    fn structured(&mut self, kind: u16, done: bool, fields: &[u8], content_bytes: u32) {
        let header = StructuredReply {
            magic: STRUCTURED_REPLY_MAGIC.into(),
            flags: if done { REPLY_FLAG_DONE } else { 0 }.into(),
            kind: kind.into(),
            cookie: self.cookie,
            length: (fields.len() as u32 + content_bytes).into(),
        };
        let framing = [header.as_bytes(), fields].concat();
        self.parts.push(Part::Framing(framing));
    }

    /// Returns how many bytes that was.
    pub fn send(&mut self) -> io::Result<usize> {
        let parts = std::mem::take(&mut self.parts);
        let slices = parts.iter().map(|part| match part {
            Part::Framing(bytes) => IoSlice::new(bytes),
            Part::Content(piece) => IoSlice::new(piece.bytes()),
        });
        let (mut rest, mut sent) = (&mut slices.collect::<Vec<_>>()[..], 0);
        while !rest.is_empty() {
            match self.output.write_vectored(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut rest, written);
                    sent += written;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(sent)
    }
}
