//! One round: reading what is marked, and sending it.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::task::{Poll, ready};

use lostwax_hal::{DiskOp, GuestPhys, Span, TRANSFER_BYTES};
use lostwax_wire::Progress;

use crate::dirty::DirtyMap;
use crate::{BLOCK_BYTES, Failure, Ledger, Link, Packer, Record, Source, Space};

/// A longer run of zeros is sent in pieces, so that the receiver works while we read on.
const LONGEST_ZEROS: u64 = 16 << 20;

pub(crate) struct Copier {
    pub memory: DirtyMap,
    pub disk: DirtyMap,
    /// What has been sent that was not zeros, before compression.
    pub data_bytes: u64,
    /// What was taken from the disk's map, and has not been read.
    unread: Range<u64>,
    /// The disk has this operation.
    op: Option<DiskOp>,
    /// What lies in a buffer: its space, where the buffer starts in that, and what is left of it.
    piece: (Space, u64, Range<usize>),
    zeros: Option<(Space, Range<u64>)>,
    pages: Vec<u8>,
    packer: Packer,
}

impl Copier {
    pub fn new(ledger: &Ledger) -> Self {
        Self {
            memory: ledger.memory.clone(),
            disk: ledger.disk.clone(),
            data_bytes: 0,
            unread: 0..0,
            op: None,
            piece: (Space::Disk, 0, 0..0),
            zeros: None,
            pages: vec![0; BLOCK_BYTES],
            packer: Packer::default(),
        }
    }

    pub fn absorb(&mut self, ledger: &mut Ledger) {
        self.memory.absorb(&mut ledger.memory);
        self.disk.absorb(&mut ledger.disk);
    }

    pub fn remaining_bytes(&self) -> u64 {
        self.memory.bytes() + self.disk.bytes()
    }

    /// Does one bounded piece of work, and says whether that was the round's last.
    pub fn step(
        &mut self,
        node: &mut impl Source,
        link: &mut Link,
        progress: &mut Progress,
    ) -> Poll<Result<bool, Failure>> {
        // The disk first: the guest's commands may be waiting for it.
        ready!(self.settle(node))?;
        ready!(link.flush(node.pipe()))?;
        if !self.piece.2.is_empty() {
            self.send_piece(node, link, progress)?;
        } else if !self.unread.is_empty() {
            if !node.disk().is_available() {
                return Poll::Pending;
            }
            let length = (self.unread.end - self.unread.start).min(TRANSFER_BYTES as u64);
            self.start(node, DiskOp::Read(Span::new(self.unread.start, length)));
            self.unread.start += length;
        } else if let Some(run) = self.disk.take(TRANSFER_BYTES as u64) {
            self.unread = run;
        } else if let Some(run) = self.memory.take(BLOCK_BYTES as u64) {
            let length = (run.end - run.start) as usize;
            node.read(GuestPhys(run.start), &mut self.pages[..length])?;
            self.piece = (Space::Memory, run.start, 0..length);
            self.send_piece(node, link, progress)?;
        } else {
            return Poll::Ready(Ok(!send_zeros(&mut self.zeros, link, progress)?));
        }
        Poll::Ready(Ok(false))
    }

    pub fn start(&mut self, node: &mut impl Source, op: DiskOp) {
        node.disk().start(op);
        self.op = Some(op);
    }

    /// Waits for the disk's operation, if it has one.
    pub fn settle(&mut self, node: &mut impl Source) -> Poll<Result<(), Failure>> {
        if self.op.is_some() {
            let result = ready!(node.disk().poll());
            if let Some(DiskOp::Read(span)) = self.op.take() {
                self.piece = (Space::Disk, span.offset, 0..span.length as usize);
            }
            result?;
        }
        Poll::Ready(Ok(()))
    }

    /// The same, when its outcome no longer matters.
    pub fn abandon(&mut self, node: &mut impl Source) -> Poll<()> {
        self.op.take_if(|_| node.disk().recall());
        self.settle(node).map(drop)
    }

    fn send_piece(
        &mut self,
        node: &mut impl Source,
        link: &mut Link,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let (space, base, left) = self.piece.clone();
        let offset = base + left.start as u64;
        let bytes = match space {
            Space::Memory => &self.pages[left],
            Space::Disk => &node.disk().buffer()[left],
        };
        let joins = |(other, run): &(Space, Range<u64>)| {
            *other == space && run.end == offset && run.end - run.start < LONGEST_ZEROS
        };
        if !Packer::starts_with_zeros(bytes) || !self.zeros.as_ref().is_some_and(joins) {
            // The link takes one record at a time.
            if send_zeros(&mut self.zeros, link, progress)? {
                return Ok(());
            }
        }
        let (record, length) = self.packer.pack(space, offset, bytes);
        match record {
            Record::Zeros { bytes, .. } => {
                self.zeros.get_or_insert((space, offset..offset)).1.end += bytes;
            }
            _ => {
                count(progress, space, link.push(&record)?);
                self.data_bytes += length as u64;
            }
        }
        self.piece.2.start += length;
        Ok(())
    }
}

/// Says whether there were any.
fn send_zeros(
    zeros: &mut Option<(Space, Range<u64>)>,
    link: &mut Link,
    progress: &mut Progress,
) -> Result<bool, Failure> {
    let Some((space, run)) = zeros.take() else {
        return Ok(false);
    };
    let record = Record::Zeros {
        space,
        offset: run.start,
        bytes: run.end - run.start,
    };
    count(progress, space, link.push(&record)?);
    Ok(true)
}

fn count(progress: &mut Progress, space: Space, bytes: usize) {
    match space {
        Space::Memory => progress.memory_sent_bytes += bytes as u64,
        Space::Disk => progress.disk_sent_bytes += bytes as u64,
    }
}
