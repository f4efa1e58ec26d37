//! A disk, as an engine uses it for its own work.

use alloc::string::String;
use core::task::Poll;

/// The size of [`Disk::buffer`], and so of the longest read or write.
pub const TRANSFER_BYTES: usize = 1 << 20;

/// The longest [`DiskOp::Zero`].
pub const MAX_ZERO_BYTES: u64 = 4 << 20;

/// A run of whole sectors, in bytes from the start of the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub offset: u64,
    pub length: u64,
}

impl Span {
    pub fn new(offset: u64, length: u64) -> Self {
        Self { offset, length }
    }

    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }
}

/// Which of its controller's disks one is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    Sata {
        port: u8,
    },
    /// Each is 0 or 1.
    Ide {
        channel: u8,
        device: u8,
    },
    Nvme {
        namespace: u32,
    },
}

/// What a disk says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DiskInfo {
    pub serial: String,
    pub model: String,
    /// An ATA disk's world-wide name, or a namespace's NGUID or else its EUI-64.
    pub wwn: Option<u128>,
    pub bytes: u64,
    pub sector_bytes: u32,
    pub rotational: bool,
    pub attachment: Attachment,
}

/// Reads and writes use the start of [`Disk::buffer`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskOp {
    Read(Span),
    Write(Span),
    /// If it fails or is cut short, it may leave any bytes there.
    Zero(Span),
    /// Makes every completed write durable, the guest's too.
    Flush,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    #[error("the disk reported an error (status {0:#x})")]
    Device(u32),
    #[error("the disk did not answer in time")]
    Timeout,
}

/// A disk that takes one operation at a time, unseen by any guest that shares it.
pub trait Disk {
    fn info(&self) -> &DiskInfo;

    /// Must not be called between [`start`](Self::start) and the operation's end.
    fn buffer(&mut self) -> &mut [u8];

    /// Whether an operation could start now without upsetting the guest's driver, which may be in
    /// the middle of a reset. Work that the guest waits for need not ask.
    fn is_available(&self) -> bool;

    /// The guest's commands may run beside the operation, or the two may take turns.
    fn start(&mut self, op: DiskOp);

    /// Drives the operation that was started. Once this is ready, another may start, and this one
    /// can no longer reach the medium or the buffer, even if it failed.
    fn poll(&mut self) -> Poll<Result<(), DiskError>>;

    /// Starts an operation and waits for it: for when no guest runs.
    fn run(&mut self, op: DiskOp) -> Result<(), DiskError> {
        self.start(op);
        loop {
            if let Poll::Ready(result) = self.poll() {
                return result;
            }
        }
    }

    /// Drops the operation if the device has none of it, and says whether it did. A guest that keeps
    /// its controller in reset would otherwise make it wait for ever.
    fn recall(&mut self) -> bool {
        false
    }
}
