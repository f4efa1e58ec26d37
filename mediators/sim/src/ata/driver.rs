//! A [`Rig`] whose guest driver is written as straight-line code.
//!
//! The driver is a future that stops at each register access, so the simulator can let anything
//! else happen between any two.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use lostwax_mediators::storage::{Busy, Mediator, Place};

use super::{Drive, FLUSH_EXT, Fis, STANDBY_IMMEDIATE, trim_list};
use crate::clock::FakeClock;
use crate::medium::Medium;
use crate::rig::{Command, Completion, Rig};

/// A simulated controller that has a driver.
pub trait Machine: Clone + 'static {
    /// A machine with this one disk, and whatever else it likes.
    fn assemble(drive: Drive, clock: FakeClock, random: &mut Rng) -> (Self, Box<dyn Mediator>);

    fn work(&self, random: &mut Rng);

    /// Never ends.
    fn drive(self, cpu: Cpu) -> impl Future<Output = ()> + 'static;
}

/// One instruction, which may repeat its access as `rep ins` and `rep outs` do.
struct Instruction {
    place: Place,
    is_write: bool,
    values: Vec<u32>,
    done: usize,
}

struct Shared {
    instruction: Option<Instruction>,
    submitted: VecDeque<(u64, Command)>,
    completions: Vec<Completion>,
    reset_wanted: bool,
    random: Rng,
}

/// The driver's view of the world.
#[derive(Clone)]
pub struct Cpu {
    pub sector_bytes: u64,
    shared: Rc<RefCell<Shared>>,
}

/// A command in a disk's terms, less the choice among reads and among writes.
pub enum Job {
    Read { lba: u64, sectors: u16 },
    Write { lba: u64, sectors: u16, fua: bool },
    Trim { blocks: u16 },
    Other(Fis),
}

impl Cpu {
    pub async fn read(&self, place: Place) -> u32 {
        self.repeat(place, false, vec![0]).await[0]
    }

    pub async fn write(&self, place: Place, value: u32) {
        self.repeat(place, true, vec![value]).await;
    }

    /// Writes each of the values, or reads into each.
    pub async fn repeat(&self, place: Place, is_write: bool, values: Vec<u32>) -> Vec<u32> {
        self.shared.borrow_mut().instruction = Some(Instruction {
            place,
            is_write,
            values,
            done: 0,
        });
        self.pause().await;
        let instruction = self.shared.borrow_mut().instruction.take();
        instruction.expect("its own instruction").values
    }

    pub async fn pause(&self) {
        let mut paused = false;
        poll_fn(|_| match mem::replace(&mut paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// The next command, with its id and the bytes that its buffer starts with.
    pub fn next_job(&self) -> Option<(u64, Job, Vec<u8>)> {
        let (id, command) = self.shared.borrow_mut().submitted.pop_front()?;
        let sectors = |bytes: u64| bytes / self.sector_bytes;
        let other = |fis| (Job::Other(fis), Vec::new());
        let (job, data) = match command {
            Command::Read(span) => {
                let (lba, sectors) = (sectors(span.offset), sectors(span.length) as u16);
                (Job::Read { lba, sectors }, vec![0xEE; span.length as usize])
            }
            Command::Write { offset, data, fua } => {
                let (lba, sectors) = (sectors(offset), sectors(data.len() as u64) as u16);
                (Job::Write { lba, sectors, fua }, data)
            }
            Command::Clear(spans) => {
                let ranges = spans.iter().map(|s| (sectors(s.offset), sectors(s.length)));
                let list = trim_list(&ranges.collect::<Vec<_>>());
                let blocks = (list.len() / 512) as u16;
                (Job::Trim { blocks }, list)
            }
            Command::Flush => other(Fis::command(FLUSH_EXT, 0, 0)),
            Command::SetWriteCache(on) => other(Fis::set_write_cache(on)),
            Command::Shutdown => other(Fis::command(STANDBY_IMMEDIATE, 0, 0)),
        };
        Some((id, job, data))
    }

    pub fn complete(&self, id: u64, result: Option<Vec<u8>>) {
        self.shared
            .borrow_mut()
            .completions
            .push(Completion { id, result });
    }

    /// Whether a reset has been asked for since the last call.
    pub fn takes_reset(&self) -> bool {
        mem::take(&mut self.shared.borrow_mut().reset_wanted)
    }

    pub fn random(&self) -> RefMut<'_, Rng> {
        RefMut::map(self.shared.borrow_mut(), |shared| &mut shared.random)
    }

    /// Cuts a buffer into a few regions, each an address and an even length.
    pub fn scatter(&self, address: u64, length: usize) -> Vec<(u64, u32)> {
        let mut random = self.random();
        let mut cuts = vec![0, length];
        cuts.extend((0..random.usize(..3)).map(|_| random.usize(..=length) & !1));
        cuts.sort_unstable();
        cuts.dedup();
        let region = |ends: &[usize]| (address + ends[0] as u64, (ends[1] - ends[0]) as u32);
        cuts.windows(2).map(region).collect()
    }
}

pub struct DriverRig<M> {
    machine: M,
    mediator: Box<dyn Mediator>,
    cpu: Cpu,
    driver: Pin<Box<dyn Future<Output = ()>>>,
}

impl<M: Machine> DriverRig<M> {
    /// Carries out the driver's instruction, and says whether there was one.
    fn execute(&mut self) -> Result<bool, Busy> {
        let shared = &mut *self.cpu.shared.borrow_mut();
        let Some(Instruction {
            place,
            is_write,
            values,
            done,
        }) = &mut shared.instruction
        else {
            return Ok(false);
        };
        for value in &mut values[*done..] {
            match is_write {
                true => self.mediator.guest_write(*place, *value)?,
                false => *value = self.mediator.guest_read(*place)?,
            }
            *done += 1;
        }
        Ok(true)
    }
}

impl<M: Machine> Rig for DriverRig<M> {
    fn power_on(medium: Medium, clock: FakeClock, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let sector_bytes = medium.sector_bytes().into();
        let (machine, mediator) = M::assemble(Drive::on(medium, "root"), clock, &mut random);
        let shared = Rc::new(RefCell::new(Shared {
            instruction: None,
            submitted: VecDeque::new(),
            completions: Vec::new(),
            reset_wanted: false,
            random,
        }));
        let cpu = Cpu {
            sector_bytes,
            shared,
        };
        Self {
            driver: Box::pin(machine.clone().drive(cpu.clone())),
            machine,
            mediator,
            cpu,
        }
    }

    fn mediator(&mut self) -> &mut dyn Mediator {
        &mut *self.mediator
    }

    fn submit(&mut self, id: u64, command: Command) {
        self.cpu
            .shared
            .borrow_mut()
            .submitted
            .push_back((id, command));
    }

    fn reset(&mut self) {
        self.cpu.shared.borrow_mut().reset_wanted = true;
    }

    fn step_driver(&mut self) -> Vec<Completion> {
        let instructions = self.cpu.random().usize(1..=16);
        for n in 0..instructions {
            match self.execute() {
                Ok(accessed) if accessed || n == 0 => {
                    _ = self
                        .driver
                        .as_mut()
                        .poll(&mut Context::from_waker(Waker::noop()));
                }
                _ => break,
            }
        }
        mem::take(&mut self.cpu.shared.borrow_mut().completions)
    }

    fn step_controller(&mut self) {
        self.machine.work(&mut self.cpu.random());
    }
}
