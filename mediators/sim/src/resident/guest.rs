//! The guest's CPU. Its driver is a future that stops at each access, and holds on to no machine.

use std::cell::{Cell, RefCell, RefMut};
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use lostwax_mediators::storage::{Busy, Place};

use super::work::Work;
use super::{Board, Host};
use crate::ram::Ram;

#[derive(Clone)]
pub struct Guest<B: Board> {
    host: Rc<RefCell<Host<B>>>,
    work: Rc<RefCell<Work>>,
    /// The interrupt controller's pending vectors.
    pending: Rc<Cell<u32>>,
}

impl<B: Board> Guest<B> {
    pub fn host(&self) -> RefMut<'_, Host<B>> {
        self.host.borrow_mut()
    }

    pub fn work(&self) -> RefMut<'_, Work> {
        self.work.borrow_mut()
    }

    pub fn ram(&self) -> Ram {
        self.host().board.ram().clone()
    }

    pub(super) fn take_interrupts(&self) -> u32 {
        self.pending.take() | self.host().board.take_interrupts()
    }

    pub(super) async fn read(&self, place: Place) -> u32 {
        self.repeat(|host| host.read(place)).await
    }

    pub(super) async fn write(&self, place: Place, value: u32) {
        self.repeat(|host| host.write(place, value)).await;
    }

    /// As an inlined `memcpy` does.
    pub(super) async fn copy(&self, address: u64, bytes: &[u8]) {
        for (address, word) in (address..).step_by(8).zip(bytes.as_chunks().0) {
            self.host().poke(address, u64::from_le_bytes(*word));
            self.pause().await;
        }
    }

    pub(super) async fn pause(&self) {
        let mut paused = false;
        poll_fn(|_| match mem::replace(&mut paused, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    async fn repeat<T>(&self, access: impl Fn(&mut Host<B>) -> Result<T, Busy>) -> T {
        loop {
            let result = access(&mut self.host());
            self.pause().await;
            if let Ok(value) = result {
                return value;
            }
        }
    }
}

pub struct Instance<B: Board> {
    pub guest: Guest<B>,
    driver: Pin<Box<dyn Future<Output = ()>>>,
}

impl<B: Board> Instance<B> {
    pub fn boot(host: Host<B>, seed: u64) -> Self {
        let guest = Guest {
            host: Rc::new(RefCell::new(host)),
            work: Rc::new(RefCell::new(Work::new(seed))),
            pending: Rc::default(),
        };
        let driver = Box::pin(B::drive(guest.clone()));
        Self { guest, driver }
    }

    /// Runs up to the next access.
    pub fn step(&mut self) {
        _ = (self.driver.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Goes on with the same pending interrupts on another machine, and returns the old one.
    pub fn move_to(&mut self, host: Host<B>) -> Host<B> {
        self.guest.pending.set(self.guest.take_interrupts());
        self.guest.host.replace(host)
    }
}
