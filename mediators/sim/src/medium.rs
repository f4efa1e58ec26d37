//! What a simulated disk stores, behind a volatile write cache that keeps no order.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

use fastrand::Rng;
use lostwax_hal::{DiskOp, Span};

pub use crate::contents::GARBAGE;
use crate::contents::{Contents, Run};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MediumError;

/// Which of the cached writes reach the medium when the cache is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Survivors {
    None,
    All,
    /// The last alone: it overtook the others.
    Newest,
    /// The first half of each.
    Torn,
    /// Of each, by this seed: nothing, all, its start or its end.
    Random(u64),
}

type Fault = Box<dyn FnMut(DiskOp) -> bool>;
type Watcher = Box<dyn FnMut(Medium)>;

/// Clones share one disk. Spans must be whole sectors.
#[derive(Clone)]
pub struct Medium {
    state: Rc<RefCell<State>>,
    fault: Rc<RefCell<Option<Fault>>>,
    watcher: Rc<RefCell<Option<Watcher>>>,
}

#[derive(Clone, Default)]
struct State {
    bytes: u64,
    sector_bytes: u64,
    caching: bool,
    caching_at_power_on: bool,
    /// What a read sees.
    current: Contents,
    stored: Contents,
    cached: Contents,
    newest: Option<Run>,
}

impl Medium {
    /// `caching` is the write cache's setting at power-on.
    pub fn new(bytes: u64, sector_bytes: u32, caching: bool) -> Self {
        Self::holding(State {
            bytes,
            sector_bytes: sector_bytes.into(),
            caching,
            caching_at_power_on: caching,
            ..State::default()
        })
    }

    pub fn bytes(&self) -> u64 {
        self.state.borrow().bytes
    }

    pub fn sector_bytes(&self) -> u32 {
        self.state.borrow().sector_bytes as u32
    }

    pub fn is_caching(&self) -> bool {
        self.state.borrow().caching
    }

    /// Turning the cache off flushes it.
    pub fn set_caching(&self, on: bool) -> Result<(), MediumError> {
        if !on {
            self.flush()?;
        }
        self.state.borrow_mut().caching = on;
        Ok(())
    }

    pub fn read(&self, span: Span) -> Result<Vec<u8>, MediumError> {
        self.attempt(DiskOp::Read(span))?;
        Ok(self.peek(span))
    }

    pub fn write(&self, offset: u64, data: &[u8], fua: bool) -> Result<(), MediumError> {
        let run = Run::of(offset, data);
        self.attempt(DiskOp::Write(run.span))?;
        self.put(run, fua);
        Ok(())
    }

    pub fn zero(&self, span: Span, fua: bool) -> Result<(), MediumError> {
        self.attempt(DiskOp::Zero(span))?;
        self.put(Run::zeros(span), fua);
        Ok(())
    }

    pub fn flush(&self) -> Result<(), MediumError> {
        self.attempt(DiskOp::Flush)?;
        self.show();
        self.state.borrow_mut().settle(Survivors::All);
        Ok(())
    }

    /// What a read would see, whatever the faults.
    pub fn peek(&self, span: Span) -> Vec<u8> {
        self.state.borrow().current.read(span)
    }

    pub fn is_zero(&self, span: Span) -> bool {
        self.state.borrow().current.is_zero(span)
    }

    /// The operations for which `fails` says so end in an error, and change nothing.
    pub fn set_fault(&self, fails: impl FnMut(DiskOp) -> bool + 'static) {
        self.fault.replace(Some(Box::new(fails)));
    }

    /// Hands a copy of the disk to `watcher` in the middle of each write, and before each flush.
    pub fn watch(&self, watcher: impl FnMut(Medium) + 'static) {
        self.watcher.replace(Some(Box::new(watcher)));
    }

    /// Stores some part of some cached write, as a cache may at any time.
    pub fn write_back(&self, random: &mut Rng) {
        let state = &mut *self.state.borrow_mut();
        if let Some(run) = random.choice(state.cached.runs()) {
            state.store(state.some_of(run, random));
        }
    }

    /// Empties the cache without a flush, as a failing disk may.
    pub fn lose_cache(&self, survivors: Survivors) {
        let state = &mut *self.state.borrow_mut();
        state.settle(survivors);
        state.current = state.stored.clone();
    }

    /// Another disk, with no faults, that holds what this one would if it lost power now.
    pub fn after_power_cut(&self, survivors: Survivors) -> Self {
        let mut state = self.state.borrow().clone();
        state.caching = state.caching_at_power_on;
        let copy = Self::holding(state);
        copy.lose_cache(survivors);
        copy
    }

    fn holding(state: State) -> Self {
        Self {
            state: Rc::new(RefCell::new(state)),
            fault: Rc::default(),
            watcher: Rc::default(),
        }
    }

    fn attempt(&self, op: DiskOp) -> Result<(), MediumError> {
        let outside = match op {
            DiskOp::Read(span) | DiskOp::Write(span) | DiskOp::Zero(span) => {
                span.end() > self.bytes()
            }
            DiskOp::Flush => false,
        };
        let mut fault = self.fault.borrow_mut();
        match outside || fault.as_mut().is_some_and(|fails| fails(op)) {
            true => Err(MediumError),
            false => Ok(()),
        }
    }

    /// Even a write that bypasses the cache can be torn until it has ended.
    fn put(&self, run: Run, fua: bool) {
        let mut state = self.state.borrow_mut();
        state.current.put(run.clone());
        state.cached.put(run.clone());
        state.newest = Some(run.clone());
        drop(state);
        self.show();
        if fua || !self.is_caching() {
            self.state.borrow_mut().store(run);
        }
    }

    fn show(&self) {
        if let Some(watcher) = &mut *self.watcher.borrow_mut() {
            watcher(Self::holding(self.state.borrow().clone()));
        }
    }
}

impl State {
    fn store(&mut self, run: Run) {
        self.cached.remove(run.span);
        self.stored.put(run);
    }

    fn settle(&mut self, survivors: Survivors) {
        let (cached, newest) = (mem::take(&mut self.cached), self.newest.take());
        let runs = cached.runs();
        let kept: Vec<Run> = match survivors {
            Survivors::None => Vec::new(),
            Survivors::All => runs.cloned().collect(),
            Survivors::Newest => newest.into_iter().collect(),
            Survivors::Torn => {
                let half = |run: &Run| self.border(run, run.span.length / self.sector_bytes / 2);
                runs.map(|run| run.clip(0, half(run))).collect()
            }
            Survivors::Random(seed) => {
                let random = &mut Rng::with_seed(seed);
                runs.map(|run| self.some_of(run, random)).collect()
            }
        };
        kept.into_iter().for_each(|run| self.stored.put(run));
    }

    fn some_of(&self, run: &Run, random: &mut Rng) -> Run {
        let tear = self.border(run, random.u64(..=run.span.length / self.sector_bytes));
        let parts = [(0, 0), (0, u64::MAX), (0, tear), (tear, u64::MAX)];
        let (start, end) = parts[random.usize(..parts.len())];
        run.clip(start, end)
    }

    fn border(&self, run: &Run, sectors: u64) -> u64 {
        run.span.offset + sectors * self.sector_bytes
    }
}
