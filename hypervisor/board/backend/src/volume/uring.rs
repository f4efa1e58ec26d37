//! A file or a block device, by io_uring.

use std::io;
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::register::Restriction;
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode};
use lostwax_cell::wait::Waits;
use lostwax_virtq::Memory;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Command, Ending, OWN, Op, Storage};

/// seccomp does not see what a ring does, so the ring is limited to what a volume needs.
pub fn ring() -> io::Result<IoUring> {
    let allowed = [
        opcode::Read::CODE,
        opcode::Readv::CODE,
        opcode::Writev::CODE,
        opcode::Fsync::CODE,
        opcode::Fallocate::CODE,
    ];
    let make = || {
        let ring: IoUring = IoUring::builder()
            .setup_r_disabled()
            .build(OWN as u32 + 1)?;
        ring.submitter()
            .register_restrictions(&mut allowed.map(Restriction::sqe_op))?;
        ring.submitter().register_enable_rings().map(|()| ring)
    };
    make().map_err(|error| {
        let cure = "it needs Linux 5.13 or later, with kernel.io_uring_disabled below 2";
        io::Error::other(format!("cannot use io_uring ({error}); {cure}"))
    })
}

/// What the kernel has of a command.
#[derive(Default)]
struct Loan {
    is_open: bool,
    memory: Memory,
    vectors: Vec<libc::iovec>,
    /// What a command that moves no data covers.
    covers: Option<u64>,
}

pub struct Uring {
    ring: IoUring,
    file: OwnedFd,
    /// By tag.
    loans: Vec<Loan>,
    has_unsubmitted: bool,
}

impl Uring {
    pub fn new(ring: IoUring, file: OwnedFd) -> Self {
        Self {
            ring,
            file,
            loans: (0..=OWN).map(|_| Loan::default()).collect(),
            has_unsubmitted: false,
        }
    }
}

impl Storage for Uring {
    fn push(&mut self, command: Command<'_>) -> Result<(), Errno> {
        let (loan, fd) = (&mut self.loans[command.tag], Fd(self.file.as_raw_fd()));
        assert!(!loan.is_open, "a tag has one command at a time");
        let (offset, length) = (command.span.offset, command.span.length);
        loan.vectors.clear();
        loan.covers = Some(length);
        if let Op::Read | Op::Write = command.op {
            loan.memory.clone_from(command.memory);
            loan.covers = None;
            for segment in command.data.range(command.range) {
                let bytes = loan.memory.bytes(segment.address, segment.length as usize);
                loan.vectors
                    .push(bytes.map_err(|_| Errno::FAULT)?.io_vector());
            }
        }
        let (vectors, count) = (loan.vectors.as_ptr(), loan.vectors.len() as u32);
        let allocate = |mode: FallocateFlags| {
            let mode = (mode | FallocateFlags::KEEP_SIZE).bits().cast_signed();
            opcode::Fallocate::new(fd, length)
                .offset(offset)
                .mode(mode)
                .build()
        };
        let entry = match (command.op, &loan.vectors[..]) {
            (Op::Read, [one]) => {
                let read = opcode::Read::new(fd, one.iov_base.cast(), one.iov_len as u32);
                read.offset(offset).build()
            }
            (Op::Read, _) => opcode::Readv::new(fd, vectors, count)
                .offset(offset)
                .build(),
            (Op::Write, _) => opcode::Writev::new(fd, vectors, count)
                .offset(offset)
                .build(),
            (Op::Flush, _) => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            (Op::Zero { may_unmap: false }, _) => allocate(FallocateFlags::ZERO_RANGE),
            (Op::Zero { .. } | Op::Discard, _) => allocate(FallocateFlags::PUNCH_HOLE),
        };
        let entry = entry.user_data(command.tag as u64);
        #[allow(unsafe_code)]
        // SAFETY: the loan keeps the vectors as they are, and their memory mapped, until the
        // completion has been seen. `drop` leaks the loans that are still open.
        let pushed = unsafe { self.ring.submission().push(&entry) };
        pushed.expect("the ring has an entry for each tag");
        (loan.is_open, self.has_unsubmitted) = (true, true);
        Ok(())
    }

    fn drive(&mut self, ended: &mut Vec<Ending>) -> io::Result<()> {
        if self.has_unsubmitted {
            match self
                .ring
                .submit()
                .map_err(|error| Errno::from_io_error(&error).ok_or(error))
            {
                Ok(_) | Err(Ok(Errno::INTR | Errno::AGAIN | Errno::BUSY)) => {}
                Err(error) => return Err(error.map_or_else(|other| other, Into::into)),
            }
            self.has_unsubmitted = !self.ring.submission().is_empty();
        }
        for completion in self.ring.completion() {
            let tag = completion.user_data() as usize;
            let loan = &mut self.loans[tag];
            loan.is_open = false;
            let outcome = u64::try_from(completion.result());
            let outcome = outcome.map_err(|_| Errno::from_raw_os_error(-completion.result()));
            ended.push((tag, outcome.map(|moved| loan.covers.unwrap_or(moved))));
        }
        Ok(())
    }

    fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        waits.readable(&self.ring);
        waits.not_if(self.has_unsubmitted);
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        self.loans
            .drain(..)
            .filter(|loan| loan.is_open)
            .for_each(mem::forget);
    }
}
