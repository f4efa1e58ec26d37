//! What a simulated disk stores, behind a volatile write cache that keeps no order.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use lostwax_hal::Span;

/// What the last tenant left behind.
pub const GARBAGE: u8 = 0xDB;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MediumError;

/// Clones share one disk. Spans must be whole sectors.
#[derive(Clone)]
pub struct Medium(Rc<RefCell<State>>);

struct State {
    bytes: u64,
    sector_bytes: usize,
    caching: bool,
    stored: BTreeMap<u64, Rc<[u8]>>,
    cached: BTreeMap<u64, Rc<[u8]>>,
}

impl Medium {
    /// `caching` is the write cache's setting at power-on.
    pub fn new(bytes: u64, sector_bytes: u32, caching: bool) -> Self {
        Self(Rc::new(RefCell::new(State {
            bytes,
            sector_bytes: sector_bytes as usize,
            caching,
            stored: BTreeMap::new(),
            cached: BTreeMap::new(),
        })))
    }

    pub fn bytes(&self) -> u64 {
        self.0.borrow().bytes
    }

    pub fn sector_bytes(&self) -> u32 {
        self.0.borrow().sector_bytes as u32
    }

    pub fn is_caching(&self) -> bool {
        self.0.borrow().caching
    }

    /// Turning the cache off flushes it.
    pub fn set_caching(&self, on: bool) -> Result<(), MediumError> {
        if !on {
            self.flush()?;
        }
        self.0.borrow_mut().caching = on;
        Ok(())
    }

    pub fn read(&self, span: Span) -> Result<Vec<u8>, MediumError> {
        let state = self.0.borrow();
        let mut data = vec![GARBAGE; state.check(span)?];
        for (at, sector) in (span.offset..)
            .step_by(state.sector_bytes)
            .zip(data.chunks_mut(state.sector_bytes))
        {
            if let Some(found) = state.cached.get(&at).or(state.stored.get(&at)) {
                sector.copy_from_slice(found);
            }
        }
        Ok(data)
    }

    pub fn write(&self, offset: u64, data: &[u8], fua: bool) -> Result<(), MediumError> {
        let state = &mut *self.0.borrow_mut();
        state.check(Span::new(offset, data.len() as u64))?;
        for (at, sector) in (offset..)
            .step_by(state.sector_bytes)
            .zip(data.chunks(state.sector_bytes))
        {
            state.cached.remove(&at);
            match state.caching && !fua {
                true => state.cached.insert(at, sector.into()),
                false => state.stored.insert(at, sector.into()),
            };
        }
        Ok(())
    }

    pub fn zero(&self, span: Span, fua: bool) -> Result<(), MediumError> {
        let length = self.0.borrow().check(span)?;
        self.write(span.offset, &vec![0; length], fua)
    }

    pub fn flush(&self) -> Result<(), MediumError> {
        let state = &mut *self.0.borrow_mut();
        state.stored.append(&mut state.cached);
        Ok(())
    }
}

impl State {
    fn check(&self, span: Span) -> Result<usize, MediumError> {
        (span.end() <= self.bytes)
            .then_some(span.length as usize)
            .ok_or(MediumError)
    }
}
