//! A block device or a file, as the streaming engine's disk.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::task::Poll;

use lostwax_hal::{Attachment, Disk, DiskError, DiskInfo, DiskOp, Span, TRANSFER_BYTES};
use rustix::fs::{FallocateFlags, FlockOperation, Mode, OFlags};
use rustix::io::Errno;

const GPT_SIGNATURE: [u8; 8] = *b"EFI PART";

/// Each operation is over by the time that it has been started.
pub struct FileDisk {
    file: File,
    info: DiskInfo,
    buffer: Vec<u8>,
    outcome: Result<(), DiskError>,
    /// Why the latest operation that failed did.
    failure: Option<io::Error>,
}

impl FileDisk {
    /// Fails with [`io::ErrorKind::ResourceBusy`] if the disk is mounted or otherwise in use.
    pub fn open(path: &Path) -> io::Result<Self> {
        let kind = path.metadata()?.file_type();
        let exclusive = match (kind.is_block_device(), kind.is_file()) {
            (true, _) => OFlags::EXCL,
            (_, true) => OFlags::empty(),
            _ => return Err(io::Error::other("it is neither a block device nor a file")),
        };
        let flags = OFlags::RDWR | OFlags::CLOEXEC | exclusive;
        let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        // QEMU takes locks of this kind on the disks of its guests.
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Err(Errno::BUSY.into()),
            other => other?,
        }
        // The disk is known by its fill map. It may be on another bus by now, or be a copy.
        let info = DiskInfo {
            serial: String::new(),
            model: String::new(),
            wwn: None,
            bytes: file.seek(SeekFrom::End(0))?,
            // The page cache takes any alignment.
            sector_bytes: 512,
            rotational: false,
            attachment: Attachment::Sata { port: 0 },
        };
        Ok(Self {
            file,
            info,
            buffer: vec![0; TRANSFER_BYTES],
            outcome: Ok(()),
            failure: None,
        })
    }

    /// A half-filled disk has none.
    pub fn has_partition_table(&self, sector_bytes: u32) -> io::Result<bool> {
        let mut signature = [0; GPT_SIGNATURE.len()];
        self.file
            .read_exact_at(&mut signature, sector_bytes.into())?;
        Ok(signature == GPT_SIGNATURE)
    }

    pub fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    fn perform(&mut self, op: DiskOp) -> io::Result<()> {
        let (file, buffer) = (&self.file, &mut self.buffer);
        match op {
            DiskOp::Read(at) => file.read_exact_at(&mut buffer[..at.length as usize], at.offset),
            DiskOp::Write(at) => file.write_all_at(&buffer[..at.length as usize], at.offset),
            DiskOp::Zero(at) => zero(file, at),
            DiskOp::Flush => file.sync_data(),
        }
    }
}

/// On a block device, Linux punches a hole only with a command that guarantees zeros.
fn zero(file: &File, at: Span) -> io::Result<()> {
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    rustix::fs::fallocate(file, hole, at.offset, at.length)
        .or_else(|_| file.write_all_at(&vec![0; at.length as usize], at.offset))
}

impl Disk for FileDisk {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    fn is_available(&self) -> bool {
        true
    }

    fn start(&mut self, op: DiskOp) {
        self.outcome = self.perform(op).map_err(|error| {
            let status = error.raw_os_error().unwrap_or_default().unsigned_abs();
            self.failure = Some(error);
            DiskError::Device(status)
        });
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        Poll::Ready(self.outcome)
    }
}
