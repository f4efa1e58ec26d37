//! The loop of a device's thread.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use lostwax_cell::wait::{Rhythm, Signal, Waits};
use lostwax_virtq::{Area, Rings};

use crate::port::{Change, Start};
use crate::transport::Transport;

/// A virtio device. An error from any method ends the back end, and the daemon starts another.
pub trait Device {
    type Order;
    type Status;

    fn obey(&mut self, order: Self::Order) -> io::Result<()>;

    /// Until it is, the guest's queues are left alone.
    fn is_ready(&self) -> bool {
        true
    }

    fn start(&mut self, queue: usize, rings: Rings, features: u64, journal: Area, to: &Transport);

    /// Returns once nothing can touch the queue or its buffers. The queue may be any number.
    fn stop(&mut self, queue: usize, transport: &mut Transport) -> io::Result<()>;

    /// Does a bounded amount of work, and says whether there was any.
    fn step(&mut self, transport: &mut Transport, now: Instant) -> io::Result<bool>;

    /// Asks for notice of whatever would give it work.
    fn doze<'a>(&'a self, waits: &mut Waits<'a>);

    /// Turns those notices off again.
    fn wake(&self);

    fn status(&mut self, transport: &Transport) -> Self::Status;
}

struct Shared<S> {
    attention: Signal,
    status: Mutex<S>,
}

impl<S> Shared<S> {
    fn status(&self) -> MutexGuard<'_, S> {
        self.status.lock().expect("a panic ends the process")
    }
}

/// The first thread's hold on a worker. Dropping it ends the worker.
pub struct Reins<O, S> {
    orders: Option<Sender<O>>,
    shared: Arc<Shared<S>>,
}

pub struct Worker<O, S> {
    orders: Receiver<O>,
    shared: Arc<Shared<S>>,
}

pub fn harness<O, S: Default>() -> io::Result<(Reins<O, S>, Worker<O, S>)> {
    let shared = Arc::new(Shared {
        attention: Signal::new()?,
        status: Mutex::default(),
    });
    let (sender, orders) = mpsc::channel();
    let reins = Reins {
        orders: Some(sender),
        shared: shared.clone(),
    };
    Ok((reins, Worker { orders, shared }))
}

impl<O, S: Clone> Reins<O, S> {
    pub fn order(&self, order: O) {
        if self
            .orders
            .as_ref()
            .is_some_and(|it| it.send(order).is_ok())
        {
            self.shared.attention.raise();
        }
    }

    pub fn status(&self) -> S {
        self.shared.status().clone()
    }
}

impl<O, S> Drop for Reins<O, S> {
    fn drop(&mut self) {
        self.orders = None;
        self.shared.attention.raise();
    }
}

impl<O, S> Worker<O, S> {
    pub fn run(
        self,
        mut device: impl Device<Order = O, Status = S>,
        mut transport: Transport,
    ) -> io::Result<()> {
        let mut rhythm = Rhythm::default();
        loop {
            match self.orders.try_recv() {
                Ok(order) => {
                    device.obey(order)?;
                    continue;
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {}
            }
            let mut is_idle = true;
            if device.is_ready() {
                follow(&mut device, &mut transport)?;
                is_idle = rhythm.poll(|now| {
                    // A new limit holds from the next step, since a poll can serve thousands.
                    self.orders.try_iter().try_for_each(|it| device.obey(it))?;
                    device.step(&mut transport, now)
                })?;
            }
            *self.shared.status() = device.status(&transport);
            if is_idle {
                let mut waits = Waits::default();
                waits.signal(&self.shared.attention);
                if device.is_ready() {
                    transport.watch(&mut waits);
                    device.doze(&mut waits);
                }
                rhythm.sleep(waits)?;
                device.wake();
            }
        }
    }
}

/// Acts on one start or stop after another, as the guest's driver makes them.
fn follow(device: &mut impl Device, transport: &mut Transport) -> io::Result<()> {
    while let Some(change) = transport.next_change()? {
        match change {
            Change::Start(Start {
                queue,
                features,
                rings,
                journal,
            }) => match rings {
                Ok(rings) => device.start(queue, rings, features, journal, transport),
                Err(fault) => transport.note(fault),
            },
            Change::Stop(queue) => device.stop(queue, transport)?,
        }
    }
    Ok(())
}
