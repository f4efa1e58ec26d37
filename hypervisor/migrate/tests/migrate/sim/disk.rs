//! A disk with a write cache.

use std::task::Poll;

use lostwax_hal::{Attachment, Disk, DiskError, DiskInfo, DiskOp, Span, TRANSFER_BYTES};

pub const DISK_BYTES: u64 = 2 << 20;

pub struct MemoryDisk {
    pub bytes: Vec<u8>,
    /// What a power cut would leave.
    pub flushed: Vec<u8>,
    unflushed: Vec<Span>,
    /// It starts nothing from its first operation of this kind on.
    pub jams_at: Option<fn(&DiskOp) -> bool>,
    is_jammed: bool,
    info: DiskInfo,
    buffer: Vec<u8>,
    /// And whether it has been polled once, which ends nothing.
    op: Option<(DiskOp, bool)>,
}

impl MemoryDisk {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self {
            info: DiskInfo {
                serial: "S".into(),
                model: "M".into(),
                wwn: None,
                bytes: bytes.len() as u64,
                sector_bytes: 512,
                rotational: false,
                attachment: Attachment::Sata { port: 0 },
            },
            flushed: bytes.clone(),
            bytes,
            unflushed: Vec::new(),
            jams_at: None,
            is_jammed: false,
            buffer: vec![0; TRANSFER_BYTES],
            op: None,
        }
    }

    pub fn write(&mut self, span: Span) -> &mut [u8] {
        self.unflushed.push(span);
        &mut self.bytes[range(span)]
    }
}

fn range(span: Span) -> std::ops::Range<usize> {
    assert_eq!((span.offset | span.length) % 512, 0);
    span.offset as usize..span.end() as usize
}

/// Whether firmware would find a partition table.
pub fn is_bootable(disk: &[u8]) -> bool {
    let has_header = |at: usize| disk[at..].starts_with(b"EFI PART");
    disk[510..512] == [0x55, 0xAA] || has_header(512) || has_header(disk.len() - 512)
}

impl Disk for MemoryDisk {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        assert!(self.op.is_none());
        &mut self.buffer
    }

    fn is_available(&self) -> bool {
        true
    }

    fn start(&mut self, op: DiskOp) {
        assert!(self.op.replace((op, false)).is_none());
        self.is_jammed |= self.jams_at.is_some_and(|is_it| is_it(&op));
    }

    fn recall(&mut self) -> bool {
        self.is_jammed && self.op.take().is_some()
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        if self.is_jammed {
            return Poll::Pending;
        }
        match self.op.take().expect("an operation") {
            (op, false) => {
                self.op = Some((op, true));
                return Poll::Pending;
            }
            (DiskOp::Read(span), _) => {
                self.buffer[..span.length as usize].copy_from_slice(&self.bytes[range(span)]);
            }
            (DiskOp::Write(span), _) => {
                self.bytes[range(span)].copy_from_slice(&self.buffer[..span.length as usize]);
                self.unflushed.push(span);
            }
            (DiskOp::Zero(span), _) => self.write(span).fill(0),
            (DiskOp::Flush, _) => {
                for range in self.unflushed.drain(..).map(range) {
                    self.flushed[range.clone()].copy_from_slice(&self.bytes[range]);
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}
