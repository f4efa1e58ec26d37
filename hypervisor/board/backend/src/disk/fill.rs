//! Filling a volume from the image service, with the hypervisor's own engine.

use std::io;
use std::task::Poll;
use std::time::{Duration, Instant};

use lostwax_cell::wait::Waits;
use lostwax_hal::{
    Access, Attachment, Disk, DiskError, DiskInfo, DiskOp, Gate, NotGuestMemory, Payload, Span,
    TRANSFER_BYTES, Ticket, Verdict,
};
use lostwax_link::{Link, Stopwatch};
use lostwax_stream::{Activity, Engine, Service, StartError, Startup, Turn};
use lostwax_virtq::{Area, Memory, Segment, feature};
use lostwax_wire::{BootConfig, DiskIdentity, MacAddress, Stage, State};
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;

use super::request::{Drive, SECTOR};
use crate::protocol::Fill;
use crate::volume::{Job, OWN, Op, Tag, Volume};

const MODEL: &str = "Lostwax volume";
const BOOT_SIGNATURE: [u8; 2] = [0x55, 0xaa];

/// The way to the image service.
pub struct Source {
    service: Service<Link>,
    machine: MacAddress,
}

impl Source {
    pub fn connect(config: &str) -> io::Result<Self> {
        let config = BootConfig::parse(config.as_bytes()).map_err(io::Error::other)?;
        let services: Vec<_> = config.services().into_iter().map(Into::into).collect();
        let payload_bytes = lostwax_link::payload_bytes(config.mtu);
        Ok(Self {
            service: lostwax_link::connect(&services, payload_bytes, config.credentials)?,
            machine: config.mac,
        })
    }
}

pub enum Filling {
    Needless,
    Running(Box<Running>),
    Finished,
    /// The volume is not whole and cannot be made so: every request fails.
    Failed(String),
}

pub struct Running {
    engine: Engine,
    service: Service<Link>,
    clock: Stopwatch,
    buffer: Buffer,
    activity: Activity,
}

impl Filling {
    /// Waits through any outage of the service, and the guest's requests wait with it.
    pub fn start(source: Source, drive: &Drive, volume: &mut Volume) -> io::Result<Self> {
        let Source {
            mut service,
            machine,
        } = source;
        let (clock, mut buffer) = (Stopwatch(Instant::now()), Buffer::new(drive)?);
        let mut disk = EngineDisk::new(volume, &mut buffer, true);
        let mut startup = Startup {
            service: &mut service,
            clock: &clock,
        };
        let outcome = open(&mut startup, machine, &mut disk);
        volume.check()?;
        Ok(match outcome {
            Ok(Some(mut engine)) => {
                engine.status().stage = Stage::Loader;
                service.transport().never_nap();
                Self::Running(Box::new(Running {
                    engine,
                    service,
                    clock,
                    buffer,
                    activity: Activity::Urgent,
                }))
            }
            Ok(None) => Self::Finished,
            Err(error) => {
                let cause = error.to_string();
                log::error!("cannot fill the volume: {cause}");
                let _unheard = startup.within(Duration::from_secs(5), |it| it.fail(cause.clone()));
                Self::Failed(cause)
            }
        })
    }

    pub fn is_needless(&self) -> bool {
        matches!(self, Self::Needless | Self::Finished)
    }

    /// The drivers of operating systems take indirect descriptors, and UEFI's does not.
    pub fn note_driver(&mut self, features: u64) {
        if let Self::Running(running) = self {
            running.engine.status().stage = match features & feature(VIRTIO_RING_F_INDIRECT_DESC) {
                0 => Stage::Loader,
                _ => Stage::Os,
            };
        }
    }

    /// Every write counts as durable. A back end can die while its guest lives on, and the next
    /// one must not fetch a chunk over what that guest has written, flushed or not.
    pub fn admit(&mut self, tag: Tag, job: &Job) -> Verdict {
        let (span, durable) = (job.span, true);
        let access = match job.op {
            Op::Read => Access::Read(span),
            Op::Write => Access::Write { span, durable },
            Op::Discard | Op::Zero { .. } => Access::Clear { span, durable },
            Op::Flush => Access::Flush,
        };
        match self {
            Self::Running(running) => running.engine.admit(Ticket(tag as u32), access, job),
            Self::Needless | Self::Finished => Verdict::Pass,
            Self::Failed(_) => Verdict::Fail,
        }
    }

    pub fn cancel(&mut self, tag: Tag) {
        if let Self::Running(running) = self {
            running.engine.cancel(Ticket(tag as u32));
        }
    }

    /// Says whether it has more to do at once.
    #[inline]
    pub fn poll(&mut self, volume: &mut Volume) -> bool {
        let Self::Running(running) = self else {
            return false;
        };
        let Running {
            engine,
            service,
            clock,
            buffer,
            activity,
        } = &mut **running;
        let mut disk = EngineDisk::new(volume, buffer, false);
        *activity = engine.poll(&mut disk, service, clock, Turn::Idle);
        let has_worked = disk.has_worked || *activity == Activity::Urgent;
        engine.bid_farewell(Stage::Left);
        if engine.is_dismissed() {
            *self = Self::Finished;
        }
        has_worked
    }

    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        match self {
            Self::Running(it) if it.activity == Activity::Resting => {
                waits.at_most(Duration::from_millis(20));
            }
            Self::Running(it) => {
                waits.readable(it.service.link().socket());
                waits.at_most(Duration::from_millis(2));
            }
            _ => {}
        }
    }

    pub fn is_stalled(&mut self) -> bool {
        match self {
            Self::Running(it) => !it.engine.is_complete() && it.engine.status().stall.is_some(),
            _ => false,
        }
    }

    pub fn status(&mut self) -> Option<Fill> {
        Some(match self {
            Self::Needless => return None,
            Self::Running(it) if !it.engine.is_complete() => Fill::Copying {
                filled_bytes: it.engine.status().filled_bytes,
                total_bytes: it.engine.status().total_bytes,
            },
            Self::Running(_) | Self::Finished => Fill::Whole,
            Self::Failed(cause) => Fill::Failed(cause.clone()),
        })
    }
}

/// `None` for a volume that is whole.
fn open(
    startup: &mut Startup<'_, Link, Stopwatch>,
    machine: MacAddress,
    disk: &mut EngineDisk<'_>,
) -> Result<Option<Engine>, StartError> {
    let brief = match startup.describe() {
        Err(StartError::UnknownDeployment) => None,
        brief => Some(brief?).filter(|brief| brief.state != State::Revoked),
    };
    match brief {
        // A volume has no partition table until it is whole.
        None if disk.has_partition_table()? => Ok(None),
        None => Err(StartError::Refused(
            "its deployment was revoked before the volume was whole; deploy again".into(),
        )),
        Some(brief) if brief.state == State::Complete => startup.farewell().map(|()| None),
        Some(brief) => {
            let info = disk.info();
            let identity = DiskIdentity {
                serial: info.serial.clone(),
                model: info.model.clone(),
                bytes: info.bytes,
                sector_bytes: info.sector_bytes,
                path: "virtio".into(),
                ..DiskIdentity::default()
            };
            let binding = startup.bind_only(&brief, machine, identity)?;
            startup.open(binding, disk).map(Some)
        }
    }
}

impl Payload for Job {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let read = self.data.read(&self.memory, self.skip + at, into);
        read.map_err(|_| NotGuestMemory)
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        let written = self.data.write(&self.memory, self.skip + at, from);
        written.map_err(|_| NotGuestMemory)
    }
}

/// The engine wants a slice, and the kernel may only be lent an area.
struct Buffer {
    info: DiskInfo,
    bytes: Vec<u8>,
    lent: Area,
}

impl Buffer {
    fn new(drive: &Drive) -> io::Result<Self> {
        Ok(Self {
            info: DiskInfo {
                serial: drive.serial.clone(),
                model: MODEL.into(),
                wwn: None,
                bytes: drive.bytes,
                sector_bytes: SECTOR as u32,
                rotational: false,
                // It tells the disks of a machine apart, and here there is only one.
                attachment: Attachment::Sata { port: 0 },
            },
            bytes: vec![0; TRANSFER_BYTES],
            lent: Area::anonymous(TRANSFER_BYTES)?,
        })
    }
}

/// The volume, as the engine uses it beside the guest.
struct EngineDisk<'a> {
    volume: &'a mut Volume,
    buffer: &'a mut Buffer,
    /// There is no guest to serve yet, so a poll may sleep.
    may_sleep: bool,
    has_worked: bool,
}

impl<'a> EngineDisk<'a> {
    fn new(volume: &'a mut Volume, buffer: &'a mut Buffer, may_sleep: bool) -> Self {
        Self {
            volume,
            buffer,
            may_sleep,
            has_worked: false,
        }
    }

    fn has_partition_table(&mut self) -> Result<bool, DiskError> {
        self.start(DiskOp::Read(Span::new(0, SECTOR)));
        loop {
            if let Poll::Ready(outcome) = self.poll() {
                return outcome
                    .map(|()| self.buffer.bytes[..SECTOR as usize].ends_with(&BOOT_SIGNATURE));
            }
        }
    }
}

impl Disk for EngineDisk<'_> {
    fn info(&self) -> &DiskInfo {
        &self.buffer.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        &mut self.buffer.bytes
    }

    fn is_available(&self) -> bool {
        true
    }

    fn start(&mut self, op: DiskOp) {
        let (Buffer { bytes, lent, .. }, job) = (&*self.buffer, self.volume.job(OWN));
        (job.op, job.span) = match op {
            DiskOp::Read(span) => (Op::Read, span),
            DiskOp::Write(span) => (Op::Write, span),
            DiskOp::Zero(span) => (Op::Zero { may_unmap: true }, span),
            DiskOp::Flush => (Op::Flush, Span::new(0, 0)),
        };
        if job.op == Op::Write {
            lent.bytes().write(0, &bytes[..job.span.length as usize]);
        }
        if job.data.is_empty() {
            let (address, length) = (0, TRANSFER_BYTES as u32);
            job.data.push(Segment { address, length });
            job.memory = Memory::of(lent.clone());
        }
        self.volume.begin(OWN);
        self.has_worked = true;
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let outcome = match self.may_sleep {
            true => Some(self.volume.await_own()),
            false => self.volume.own_outcome(),
        };
        let Some(outcome) = outcome else {
            return Poll::Pending;
        };
        self.has_worked = true;
        let job = self.volume.job(OWN);
        if job.op == Op::Read {
            let into = &mut self.buffer.bytes[..job.span.length as usize];
            self.buffer.lent.bytes().read(0, into);
        }
        Poll::Ready(outcome.map_err(|errno| DiskError::Device(errno.raw_os_error().unsigned_abs())))
    }
}
