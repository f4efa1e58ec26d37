//! Two machines, the connection between them and the image service, on one clock.
//!
//! Each machine has a thread, since both engines may block. They pass a baton whenever one serves
//! its network, so every run is the same.

use std::collections::VecDeque;
use std::io::Read;
use std::panic;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use lostwax_hal::{Closed, Disk, Pipe};
use lostwax_migrate::Node;
use lostwax_wire::{Progress, Request, Step, Verdict};

use super::disk::MemoryDisk;

pub const TICK: Duration = Duration::from_micros(500);
/// With two ticks to each of the source's turns, the link carries 32 MiB/s.
const WINDOW_BYTES: usize = 32 << 10;
pub const OUTAGE: Duration = Duration::from_secs(13);
const FOR_EVER: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill(Side),
    CutLink,
    /// It is back after a while.
    StopService,
    Cancel,
    FlipBit,
}

/// What a machine's thread unwinds with.
pub struct Killed;

pub struct State {
    pub now: Duration,
    pub verdict: Verdict,
    pub decided_at: Duration,
    pub causes: Vec<String>,
    /// The source's latest, and when it first told of its pause.
    pub progress: Progress,
    pub paused_at: Option<Duration>,
    /// All that the source has sent.
    pub tapped: Vec<u8>,
    fault: Option<(Duration, Fault)>,
    turn: Side,
    retired: [bool; 2],
    killed: Option<Side>,
    service_back_at: Duration,
    is_cut: bool,
    flips: bool,
    inboxes: [VecDeque<u8>; 2],
}

pub struct World(Mutex<State>, Condvar);

impl World {
    pub fn new(fault: Option<(Duration, Fault)>) -> Arc<Self> {
        let state = State {
            now: Duration::ZERO,
            verdict: Verdict::Open,
            decided_at: Duration::ZERO,
            causes: Vec::new(),
            progress: Progress::default(),
            paused_at: None,
            tapped: Vec::new(),
            fault,
            turn: Side::Source,
            retired: [false; 2],
            killed: None,
            service_back_at: Duration::ZERO,
            is_cut: false,
            flips: false,
            inboxes: Default::default(),
        };
        Arc::new(Self(Mutex::new(state), Condvar::new()))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|it| it.into_inner())
    }

    pub fn now(&self) -> Duration {
        self.state().now
    }

    pub fn await_turn(&self, side: Side) {
        let must_wait = |it: &mut State| it.turn != side && !it.retired[it.turn as usize];
        let killed = self.1.wait_while(self.state(), must_wait).unwrap().killed;
        if killed == Some(side) {
            panic::resume_unwind(Box::new(Killed));
        }
    }

    pub fn retire(&self, side: Side) {
        let mut state = self.state();
        (state.retired[side as usize], state.is_cut) = (true, true);
        self.1.notify_all();
    }

    fn pass_baton(&self, side: Side) {
        let mut state = self.state();
        state.tick();
        state.turn = [Side::Destination, Side::Source][side as usize];
        let now = state.now;
        drop(state);
        assert!(now < FOR_EVER, "the {side:?} never comes to an end");
        self.1.notify_all();
        self.await_turn(side);
    }
}

impl State {
    fn tick(&mut self) {
        self.now += TICK;
        let now = self.now;
        match self.fault.take_if(|(at, _)| now >= *at).map(|it| it.1) {
            Some(Fault::Kill(side)) => self.killed = Some(side),
            Some(Fault::CutLink) => self.is_cut = true,
            Some(Fault::StopService) => self.service_back_at = now + OUTAGE,
            Some(Fault::Cancel) => self.decide(Verdict::Aborted),
            Some(Fault::FlipBit) => self.flips = true,
            None => {}
        }
    }

    pub fn decide(&mut self, verdict: Verdict) {
        if self.verdict == Verdict::Open {
            (self.verdict, self.decided_at) = (verdict, self.now);
        }
    }

    fn answer(&mut self, side: Side, request: Request) {
        match (request, side) {
            (Request::Progress { progress, .. }, Side::Source) => {
                self.progress = progress;
                if progress.step == Step::Paused {
                    self.paused_at.get_or_insert(self.now);
                }
            }
            (Request::Progress { .. }, Side::Destination) => {}
            (Request::HandOver { .. }, Side::Destination) => self.decide(Verdict::Committed),
            (Request::Abort { cause, .. }, _) => {
                self.causes.push(cause);
                self.decide(Verdict::Aborted);
            }
            other => panic!("{other:?}"),
        }
    }
}

pub struct End<R> {
    pub world: Arc<World>,
    pub disk: MemoryDisk,
    pub role: R,
    side: Side,
    /// A question takes one turn to the service, and its answer another.
    question: Option<Request>,
    answer: Option<Verdict>,
    verdict: Verdict,
}

impl<R> End<R> {
    pub fn new(world: &Arc<World>, side: Side, disk: MemoryDisk, role: R) -> Self {
        Self {
            world: world.clone(),
            disk,
            role,
            side,
            question: None,
            answer: None,
            verdict: Verdict::Open,
        }
    }
}

impl<R> Pipe for End<R> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        let state = &mut *self.world.state();
        let inbox = &mut state.inboxes[1 - self.side as usize];
        let bytes = &bytes[..bytes.len().min(WINDOW_BYTES - inbox.len())];
        if state.is_cut {
            return Err(Closed);
        }
        inbox.extend(bytes);
        if self.side == Side::Source && !bytes.is_empty() {
            state.tapped.extend_from_slice(bytes);
            *inbox.back_mut().unwrap() ^= u8::from(std::mem::take(&mut state.flips));
        }
        Ok(bytes.len())
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        let mut state = self.world.state();
        match state.inboxes[self.side as usize].read(into).unwrap() {
            0 if state.is_cut => Err(Closed),
            count => Ok(count),
        }
    }
}

impl<R> Node for End<R> {
    fn now(&self) -> Duration {
        self.world.now()
    }

    fn serve(&mut self) {
        self.world.pass_baton(self.side);
        let mut state = self.world.state();
        if state.now < state.service_back_at {
            return;
        }
        self.verdict = self.answer.take().unwrap_or(self.verdict);
        if let Some(request) = self.question.take() {
            state.answer(self.side, request);
            self.answer = Some(state.verdict);
        }
    }

    fn pipe(&mut self) -> &mut dyn Pipe {
        self
    }

    fn hang_up(&mut self) {
        self.world.state().is_cut = true;
    }

    fn ask(&mut self, request: Request) {
        (self.question, self.answer) = (Some(request), None);
    }

    fn is_answered(&self) -> bool {
        self.question.is_none() && self.answer.is_none()
    }

    fn verdict(&self) -> Verdict {
        self.verdict
    }

    fn disk(&mut self) -> &mut dyn Disk {
        &mut self.disk
    }
}
