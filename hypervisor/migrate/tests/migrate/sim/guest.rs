//! A guest that writes its memory, and has disk commands that take effect long after they pass.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use lostwax_hal::{
    Access, DmaLog, Gate, GuestPhys, NotGuestMemory, Part, Payload, Span, Ticket, Verdict,
};
use lostwax_migrate::{Ledger, Source};

use super::disk::{DISK_BYTES, MemoryDisk};
use super::world::End;
use super::{MEMORY_END, MIB, instance};

const PAGE: u64 = 4096;
/// In the guest's turns.
const COMMAND_LATENCY: u32 = 6;
/// It does something new in one of this many turns.
const TURNS_PER_ACT: u8 = 20;

#[derive(Clone, Copy)]
pub struct Load {
    pub seed: u64,
    /// That it writes each time that it acts.
    pub pages: usize,
    /// Its writes do not compress.
    pub is_random: bool,
    /// How often it is found in an interrupt, before it is first found quiet.
    pub restless: u32,
}

impl Load {
    pub const LIGHT: Self = Self {
        seed: 1,
        pages: 1,
        is_random: false,
        restless: 3,
    };
}

enum Command {
    Read(Span, u64),
    Write(Span),
}

pub struct Guest {
    pub memory: Vec<u8>,
    pub is_running: bool,
    /// When it last ran, and its longest stop.
    pub last_ran: Duration,
    pub longest_halt: Duration,
    /// Its devices are saved, and have not been revived.
    pub is_saved: bool,
    load: Load,
    random: fastrand::Rng,
    is_armed: bool,
    dirty: BTreeSet<u64>,
    in_flight: VecDeque<(Command, u32)>,
}

struct NoPayload;

impl Payload for NoPayload {
    fn read(&self, _: u64, _: &mut [u8]) -> Result<(), NotGuestMemory> {
        Err(NotGuestMemory)
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<(), NotGuestMemory> {
        Err(NotGuestMemory)
    }
}

impl Guest {
    pub const SECRET: &[u8] = b"a tenant's secret, which no wire may show";

    /// Most of its memory and disk is zeros.
    pub fn boot(load: Load) -> (Self, MemoryDisk) {
        let mut random = fastrand::Rng::with_seed(load.seed);
        let (mut memory, mut disk) = (vec![0; MEMORY_END as usize], vec![0; DISK_BYTES as usize]);
        random.fill(&mut memory[MIB as usize..][..256 << 10]);
        memory[MIB as usize + 99..][..Self::SECRET.len()].copy_from_slice(Self::SECRET);
        random.fill(&mut disk[..200 << 10]);
        disk[510..512].copy_from_slice(&[0x55, 0xAA]);
        for header in [512, DISK_BYTES as usize - 512] {
            disk[header..][..8].copy_from_slice(b"EFI PART");
        }
        let guest = Self {
            memory,
            is_running: false,
            last_ran: Duration::ZERO,
            longest_halt: Duration::ZERO,
            is_saved: false,
            load,
            random,
            is_armed: false,
            dirty: BTreeSet::new(),
            in_flight: VecDeque::new(),
        };
        (guest, MemoryDisk::new(disk))
    }

    pub fn was_halted(&mut self, until: Duration) {
        self.longest_halt = self.longest_halt.max(until - self.last_ran);
    }

    fn any_page(&mut self) -> u64 {
        let range = self.random.choice(instance().ram).unwrap();
        self.random.u64(range) / PAGE * PAGE
    }
}

impl End<Guest> {
    pub fn run_guest(&mut self, ledger: &mut Ledger) {
        let (guest, world) = (&mut self.role, self.world.state());
        assert!(
            world.verdict != lostwax_wire::Verdict::Committed,
            "the source runs after the hand-over"
        );
        assert!(!guest.is_saved, "the guest runs with its devices stopped");
        guest.last_ran = world.now;
        let acts = guest.random.u8(..TURNS_PER_ACT) == 0;
        for _ in 0..guest.load.pages * usize::from(acts) {
            let page = guest.any_page();
            let bytes = &mut guest.memory[page as usize..][..PAGE as usize];
            match guest.load.is_random {
                true => guest.random.fill(bytes),
                // Now and then a page becomes zeros again.
                false => bytes.fill(guest.random.u8(..4)),
            }
            guest.dirty.insert(page);
        }
        // It leaves its partition tables alone.
        let span = Span::new(guest.random.u64(2..DISK_BYTES / 512 - 9) * 512, PAGE);
        let (access, command) = match guest.random.bool() {
            true => (Access::Read(span), Command::Read(span, guest.any_page())),
            false => (
                Access::Write {
                    span,
                    durable: false,
                },
                Command::Write(span),
            ),
        };
        if acts && (!guest.is_armed || ledger.admit(Ticket(0), access, &NoPayload) == Verdict::Pass)
        {
            if let (Command::Read(_, page), true) = (&command, guest.is_armed) {
                ledger.dma_log().unwrap().note(GuestPhys(*page), PAGE);
            }
            guest.in_flight.push_back((command, COMMAND_LATENCY));
        }
        guest.in_flight.iter_mut().for_each(|(_, left)| *left -= 1);
        match guest.in_flight.pop_front_if(|(_, left)| *left == 0) {
            Some((Command::Write(span), _)) => self.disk.write(span).fill(guest.random.u8(..)),
            Some((Command::Read(span, page), _)) => guest.memory[page as usize..][..PAGE as usize]
                .copy_from_slice(&self.disk.bytes[span.offset as usize..span.end() as usize]),
            None => {}
        }
    }
}

impl Source for End<Guest> {
    fn read(&self, GuestPhys(at): GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let is_ram = |it: &std::ops::Range<u64>| it.start <= at && at + into.len() as u64 <= it.end;
        assert!(
            instance().ram.iter().any(is_ram),
            "the hypervisor's own memory was read"
        );
        into.copy_from_slice(&self.role.memory[at as usize..][..into.len()]);
        Ok(())
    }

    fn is_drained(&mut self) -> bool {
        self.role.in_flight.is_empty()
    }

    fn arm(&mut self) -> Result<Result<(), &'static str>, String> {
        self.role.is_armed = true;
        Ok(Ok(()))
    }

    fn harvest(&mut self, log: &mut dyn DmaLog) -> Result<(), String> {
        for page in std::mem::take(&mut self.role.dirty) {
            log.note(GuestPhys(page), PAGE);
        }
        // As a hostile descriptor might name it.
        log.note(GuestPhys(instance().lodging.start), MIB);
        Ok(())
    }

    fn is_quiet(&mut self) -> Result<(), &'static str> {
        let restless = &mut self.role.load.restless;
        restless.checked_sub(1).map_or(Ok(()), |less| {
            *restless = less;
            Err("a CPU is handling an interrupt")
        })
    }

    /// A NIC fills one more buffer as it stops.
    fn save(&mut self, log: &mut dyn DmaLog) -> Result<Vec<Part>, String> {
        let guest = &mut self.role;
        guest.memory[0x8FFF..0x9001].fill(0x77);
        log.note(GuestPhys(0x8FFF), 2);
        guest.is_saved = true;
        Ok(vec![Part {
            name: "CPU 0".into(),
            version: 1,
            bytes: vec![42; 900],
        }])
    }

    fn revive(&mut self, _: &[Part]) {
        self.role.is_saved = false;
    }
}
