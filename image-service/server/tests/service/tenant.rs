//! A node that ran the real engine on a disk file, until its power failed.

#[path = "../../src/cli/finish/disk.rs"]
#[expect(dead_code, reason = "only the command looks at failures and tables")]
mod file_disk;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use lostwax_hal::{Access, Disk, Gate, NotGuestMemory, Payload, Span, Ticket, Verdict};
use lostwax_link::{Link, Stopwatch};
use lostwax_stream::{Engine, Found, Startup, Turn};
use lostwax_wire::{MacAddress, Request};

use crate::disks::noise;
use crate::harness::{DEADLINE, Deployed, Service};
use crate::node::DISK_BYTES;
pub use file_disk::FileDisk;

pub const MAC: MacAddress = MacAddress([0x52, 0x54, 0, 0, 0, 1]);

/// What the disk held before the deployment.
pub fn garbage() -> Vec<u8> {
    noise("the last tenant", DISK_BYTES as usize)
}

struct Bytes<'a>(&'a [u8]);

impl Payload for Bytes<'_> {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        into.copy_from_slice(&self.0[at as usize..][..into.len()]);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<(), NotGuestMemory> {
        unreachable!("this tenant only writes")
    }
}

pub struct Tenant {
    path: PathBuf,
    disk: FileDisk,
    engine: Engine,
    service: lostwax_stream::Service<Link>,
    clock: Stopwatch,
}

impl Tenant {
    pub fn boot(images: &Service, deployed: &Deployed, path: &Path) -> Self {
        fs::write(path, garbage()).unwrap();
        let mut disk = FileDisk::open(path).unwrap();
        let mut service =
            lostwax_link::connect(&[images.wire], 1472, deployed.credentials.clone()).unwrap();
        service.give_up_after(DEADLINE);
        let clock = Stopwatch(Instant::now());
        let mut startup = Startup {
            service: &mut service,
            clock: &clock,
        };
        let (info, function) = (disk.info().clone(), 0);
        let brief = startup.describe().unwrap();
        let binding = startup.bind(&brief, MAC, &[Found { info, function }]);
        let engine = startup.open(binding.unwrap(), &mut disk).unwrap();
        let path = path.into();
        Self {
            path,
            disk,
            engine,
            service,
            clock,
        }
    }

    pub fn poll(&mut self) {
        self.engine
            .poll(&mut self.disk, &mut self.service, &self.clock, Turn::Idle);
    }

    /// A write that the tenant is told is durable.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        let span = Span::new(offset, bytes.len() as u64);
        if self.admit(
            Access::Write {
                span,
                durable: false,
            },
            bytes,
        ) == Verdict::Pass
        {
            fs::File::options()
                .write(true)
                .open(&self.path)
                .unwrap()
                .write_all_at(bytes, offset)
                .unwrap();
        }
        assert_ne!(self.admit(Access::Flush, &[]), Verdict::Fail);
    }

    pub fn panic(mut self) {
        let (service, clock) = (&mut self.service, &self.clock);
        let cause = "internal error".into();
        Startup { service, clock }
            .ask(Request::Fail { cause })
            .unwrap();
    }

    fn admit(&mut self, access: Access, bytes: &[u8]) -> Verdict {
        let start = Instant::now();
        loop {
            match self.engine.admit(Ticket(0), access, &Bytes(bytes)) {
                Verdict::Hold => self.poll(),
                verdict => return verdict,
            }
            assert!(start.elapsed() < DEADLINE, "{access:?} is held for ever");
        }
    }
}
