//! A disk with a volatile write cache, that can fail and lose power.

use std::task::Poll;

use lostwax_hal::{
    Attachment, Disk, DiskError, DiskInfo, DiskOp, MAX_ZERO_BYTES, Span, TRANSFER_BYTES,
};
use lostwax_sim::medium::{GARBAGE, Medium, Survivors};
use lostwax_simulator::{Act, SECTOR, Trace};

pub struct SimDisk {
    pub info: DiskInfo,
    pub medium: Medium,
    pub available: bool,
    /// The engine's operations that fail. A failed write leaves garbage, and a failed flush drops the
    /// cache.
    pub broken: fn(DiskOp) -> bool,
    /// The power fails during the operation after this many more, the guest's included.
    pub fuse: Option<usize>,
    pub has_power: bool,
    pub trace: Trace,
    buffer: Vec<u8>,
    /// The engine's operation, and whether it was polled before.
    running: Option<(DiskOp, bool)>,
}

impl SimDisk {
    pub fn new(medium: Medium) -> Self {
        Self {
            info: DiskInfo {
                rotational: false,
                attachment: Attachment::Sata { port: 0 },
                serial: "SIM-1".into(),
                model: "Simulated disk".into(),
                wwn: None,
                bytes: medium.bytes(),
                sector_bytes: SECTOR as u32,
            },
            medium,
            available: true,
            broken: |_| false,
            fuse: None,
            has_power: true,
            trace: Trace::default(),
            buffer: vec![0; TRANSFER_BYTES],
            running: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    pub fn write(&mut self, span: Span, bytes: Option<Vec<u8>>, fua: bool) {
        self.burn_fuse();
        let fua = fua && self.has_power;
        let written = match bytes {
            Some(bytes) => self.medium.write(span.offset, &bytes, fua),
            None => self.medium.zero(span, fua),
        };
        written.unwrap();
    }

    pub fn flush(&mut self) {
        self.burn_fuse();
        if self.has_power {
            self.medium.flush().unwrap();
        }
    }

    /// Changes the medium behind everyone's back.
    pub fn tamper(&mut self, offset: u64, bytes: &[u8]) {
        self.medium.write(offset, bytes, true).unwrap();
    }

    fn burn_fuse(&mut self) {
        self.has_power = self.fuse != Some(0);
        self.fuse = self.fuse.map(|left| left.saturating_sub(1));
    }

    fn carry_out(&mut self, op: DiskOp) -> bool {
        let works = !(self.broken)(op);
        match op {
            DiskOp::Write(span) | DiskOp::Zero(span) if !works => {
                self.write(span, Some(vec![GARBAGE; span.length as usize]), false);
            }
            DiskOp::Flush if !works => self.medium.lose_cache(Survivors::None),
            _ if !works => {}
            DiskOp::Read(span) => {
                self.burn_fuse();
                self.buffer[..span.length as usize].copy_from_slice(&self.medium.peek(span));
            }
            DiskOp::Write(span) => {
                let bytes = self.buffer[..span.length as usize].to_vec();
                self.write(span, Some(bytes), false);
            }
            DiskOp::Zero(span) => self.write(span, None, false),
            DiskOp::Flush => self.flush(),
        }
        works && self.has_power
    }
}

impl Disk for SimDisk {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        assert!(!self.is_busy(), "the buffer is the disk's");
        &mut self.buffer
    }

    fn is_available(&self) -> bool {
        self.available
    }

    fn start(&mut self, op: DiskOp) {
        assert!(!self.is_busy(), "one operation at a time");
        if let DiskOp::Read(span) | DiskOp::Write(span) | DiskOp::Zero(span) = op {
            assert!(
                span.offset % SECTOR == 0 && span.length % SECTOR == 0,
                "{op:?}"
            );
            assert!((1..=MAX_ZERO_BYTES).contains(&span.length), "{op:?}");
            assert!(span.end() <= self.info.bytes, "{op:?}");
        }
        self.trace.borrow_mut().push(Act::Disk(op));
        self.running = Some((op, false));
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let (op, polled) = self.running.take().expect("an operation to poll");
        if !polled {
            self.running = Some((op, true));
            return Poll::Pending;
        }
        Poll::Ready(match self.has_power && self.carry_out(op) {
            true => Ok(()),
            false => Err(DiskError::Device(0x51)),
        })
    }
}
