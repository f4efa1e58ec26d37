//! A connection's hold on its transfer.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use lostwax_migrate::{LinkError, Record};
use lostwax_store::{Error, ImageName, Outcome, Transfer, TransferPhase};

use super::{Connection, Server, Slot, StreamError};

/// How often the record is read, to see if it has been cancelled.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// How often it is written, to show the other replicas that this one lives.
const TOUCH_INTERVAL: Duration = Duration::from_secs(60);
/// A node that hangs up says why in a datagram, which is a better cause than a lost connection.
const LAST_WORD: Duration = Duration::from_secs(2);

pub struct Task<'a> {
    pub(super) server: &'a Server,
    pub connection: Connection<'a>,
    /// As it was at the handshake.
    pub transfer: Transfer,
    slot: Slot,
}

impl<'a> Task<'a> {
    pub(super) fn new(
        server: &'a Server,
        connection: Connection<'a>,
        transfer: Transfer,
        slot: Slot,
    ) -> Self {
        Self {
            server,
            connection,
            transfer,
            slot,
        }
    }

    /// Of the checkpoint or the image.
    pub fn name(&self) -> Result<ImageName, StreamError> {
        self.transfer.name.clone().ok_or(StreamError::Taken)
    }

    /// Claims the transfer, unless the first exchange has shown no key, and does the work. If that
    /// or the first exchange fails, so does the transfer.
    pub fn run<T>(
        mut self,
        greeting: Result<T, StreamError>,
        work: impl FnOnce(&mut Self, T) -> Result<(), StreamError>,
    ) -> Result<(), StreamError> {
        if !self.connection.is_proven() {
            return greeting.map(drop);
        }
        if let Err(refusal) = self.claim() {
            self.connection.send(&Record::Abort(refusal.for_node()))?;
            return Err(refusal);
        }
        let connections = &self.server.meters.connections;
        connections.increment(1);
        if let Err(error) = self.watched(|task| work(task, greeting?)) {
            self.fail(&error);
        }
        connections.decrement(1);
        Ok(())
    }

    /// Fails if the transfer has ended, or has been there before.
    pub fn advance(&self, to: TransferPhase) -> Result<(), StreamError> {
        let (fleet, mut is_step) = (&self.server.fleet, false);
        fleet.change_transfer(self.transfer.id, |it| is_step = it.advance(to))?;
        is_step.then_some(()).ok_or(StreamError::Taken)
    }

    /// Ends the transfer, and tells whether nothing else has. It waits for an outage to pass.
    pub fn end(&self, outcome: &Outcome) -> bool {
        loop {
            match self.server.fleet.end_transfer(self.transfer.id, outcome) {
                Err(error) if error.is_passing() => thread::sleep(WATCH_INTERVAL),
                ended => return ended.is_ok_and(|it| it.outcome() == Some(outcome)),
            }
        }
    }

    pub fn fail(&mut self, error: &StreamError) {
        if let StreamError::Link(LinkError::Closed(_)) = error {
            thread::sleep(LAST_WORD);
        }
        self.end(&Outcome::Failed(error.to_string()));
        // The node also hears it in its next verdict.
        let _ = self.connection.send(&Record::Abort(error.for_node()));
    }

    fn claim(&mut self) -> Result<(), StreamError> {
        if !self.slot.promote() {
            return Err(StreamError::Busy);
        }
        self.advance(TransferPhase::Connected)
    }

    /// Does the work while another thread watches the record, and cuts the connection at its end.
    fn watched(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), StreamError>,
    ) -> Result<(), StreamError> {
        let (store, id) = (&self.server.store, self.transfer.id);
        let (cut, (working, done)) = (self.connection.cut_switch(), mpsc::channel::<()>());
        let watch = move || {
            let mut touched = Instant::now();
            while done.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let is_due = touched.elapsed() >= TOUCH_INTERVAL;
                let touch = |it: &mut Transfer| {
                    if is_due && it.is_open() {
                        it.touch();
                    }
                };
                match store.update_transfer(id, touch) {
                    Ok(transfer) if transfer.is_open() && is_due => touched = Instant::now(),
                    Ok(transfer) if transfer.is_open() => {}
                    Err(error) if error.is_passing() => {}
                    _ => return cut.store(true, Ordering::Relaxed),
                }
            }
        };
        thread::scope(|scope| {
            let _working = working;
            let watcher = thread::Builder::new().name("watch".into());
            watcher.spawn_scoped(scope, watch).map_err(Error::Thread)?;
            work(self)
        })
    }
}
