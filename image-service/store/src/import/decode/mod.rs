//! Reading the disk out of a qcow2, VMDK, dynamic VHD or VHDX file.
//!
//! `qcow2` and `unpack` run in the sandbox. This file and `qemu` are the side that asks.

pub(super) mod qcow2;
mod qemu;
pub(super) mod unpack;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::thread;

use super::fault::{Fault, Subject};
use super::layout::{self, Layout};
use super::sandbox::{Decoder, Job};
use super::{DiskFormat, ImportError};

/// More threads than this would only wait for the store.
const MAX_THREADS: usize = 4;

/// The choice of a reader for a file.
pub(super) struct Plan {
    format: DiskFormat,
    /// imago is built in, and reads plain qcow2. Everything else takes this program.
    qemu: Option<PathBuf>,
}

impl Plan {
    /// Refuses what can be refused from a file's first block.
    pub fn new(format: DiskFormat, head: &[u8]) -> Result<Self, ImportError> {
        layout::check_head(format, head).map_err(|it| it.about(Subject::Disk(format)))?;
        let is_built_in = format == DiskFormat::Qcow2
            && layout::qcow2::Header::check(head).is_ok_and(|header| header.is_plain());
        let qemu = (!is_built_in).then(qemu::find).transpose()?;
        Ok(Self { format, qemu })
    }

    /// Calls `each` with the disk's size, and with the offset and the bytes of every run of data.
    /// Returns the size.
    pub fn decode(
        &self,
        file: &File,
        mut each: impl FnMut(u64, u64, &[u8]) -> Result<(), ImportError>,
    ) -> Result<u64, ImportError> {
        let explain = |fault: Fault| fault.about(Subject::Disk(self.format));
        let (layout, mut reader) = self.open(file).map_err(explain)?;
        let mut block = Vec::new();
        let mut runs = layout.runs().peekable();
        while let Some(run) = runs.next() {
            block.resize((run.end - run.start) as usize, 0);
            reader.read(&mut block, runs.peek()).map_err(explain)?;
            each(layout.size, run.start, &block)?;
        }
        Ok(layout.size)
    }

    fn open(&self, file: &File) -> Result<(Layout, Reader), Fault> {
        let Some(program) = &self.qemu else {
            let threads = thread::available_parallelism().map_or(1, usize::from);
            let threads = threads.min(MAX_THREADS);
            let mut decoder = Decoder::start(&Job::ReadQcow2 { threads }, Some(file))?;
            return Ok((decoder.talk(Layout::receive)?, Reader::Imago(decoder)));
        };
        let survey = Job::Survey(self.format);
        let layout = Decoder::start(&survey, Some(file))?.talk(Layout::receive)?;
        let qemu = qemu::Qemu::start(program, self.format, file, &layout)?;
        Ok((layout, Reader::Qemu(qemu)))
    }
}

enum Reader {
    Imago(Decoder),
    Qemu(qemu::Qemu),
}

impl Reader {
    /// Fills `block` with the run that is due, and has work on the `next` begin.
    fn read(&mut self, block: &mut [u8], next: Option<&Range<u64>>) -> Result<(), Fault> {
        match self {
            Self::Imago(decoder) => decoder.talk(|socket| socket.read_exact(block)),
            Self::Qemu(qemu) => {
                qemu.receive(block)?;
                next.map_or(Ok(()), |run| qemu.request(run))
            }
        }
    }
}
