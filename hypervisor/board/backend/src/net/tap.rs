//! A tap device, with no header of its own on a frame.

use std::fs::File;
use std::io::{self, Read, Write};

use lostwax_cell::wait::Waits;
use lostwax_virtq::{Area, Bytes};
use rustix::fs::OFlags;

use super::{MAX_FRAME_BYTES, Uplink};

pub struct Tap {
    file: File,
    outgoing: Area,
    incoming: Area,
    /// The length of the frame in `incoming`.
    waiting: Option<usize>,
    /// It fails once its interface has been deleted, and would then never let us sleep.
    is_dead: bool,
    scratch: Vec<u8>,
}

impl Tap {
    pub fn new(file: File) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
        Ok(Self {
            file,
            outgoing: Area::anonymous(MAX_FRAME_BYTES)?,
            incoming: Area::anonymous(MAX_FRAME_BYTES)?,
            waiting: None,
            is_dead: false,
            // One byte more, to tell a frame that is too long.
            scratch: vec![0; MAX_FRAME_BYTES + 1],
        })
    }
}

impl Uplink for Tap {
    fn room(&self) -> usize {
        usize::MAX
    }

    fn outgoing(&self) -> Bytes<'_> {
        self.outgoing.bytes()
    }

    fn send(&mut self, length: usize) -> bool {
        self.outgoing.bytes().read(0, &mut self.scratch[..length]);
        self.file.write(&self.scratch[..length]).is_ok()
    }

    fn incoming(&mut self) -> Option<Bytes<'_>> {
        if self.waiting.is_none() && !self.is_dead {
            match self.file.read(&mut self.scratch) {
                Ok(length @ 1..=MAX_FRAME_BYTES) => {
                    self.incoming.bytes().write(0, &self.scratch[..length]);
                    self.waiting = Some(length);
                }
                Ok(length) => self.is_dead = length == 0,
                Err(error) => self.is_dead = error.kind() != io::ErrorKind::WouldBlock,
            }
        }
        self.waiting
            .map(|length| self.incoming.bytes().at(0, length))
    }

    fn consume(&mut self) {
        self.waiting = None;
    }

    fn await_frames<'a>(&'a self, waits: &mut Waits<'a>) {
        waits.not_if(self.waiting.is_some());
        if !self.is_dead {
            waits.readable(&self.file);
        }
    }
}
