//! The TCP end of checkpoints, snapshots and restores. Every node is taken to be hostile.
//!
//! Each connection has a thread. It counts as a stranger's until a record has shown the transfer's
//! key, and only then may it claim the transfer, which has one connection in its life.

mod connection;
mod error;
mod receive;
mod send;
mod slots;
mod task;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lostwax_store::{Store, Transfer, TransferKind};
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};

use crate::fleet::Fleet;
use connection::Connection;
use error::StreamError;
use slots::{Slot, Slots};
use task::Task;

/// What a failed `accept` or a made-up id costs, so that neither can be repeated fast.
const PAUSE: Duration = Duration::from_millis(250);

/// How many ports are tried, if the system is to choose one that is free for both protocols.
const PORT_ATTEMPTS: usize = 32;

struct Server {
    store: Store,
    fleet: Arc<Fleet>,
    slots: Slots,
    meters: Meters,
}

struct Meters {
    connections: Gauge,
    refusals: Counter,
    received_bytes: Counter,
    sent_bytes: Counter,
}

impl Meters {
    fn new() -> Self {
        const CONNECTIONS: &str = "lostwax_transfer_connections";
        const REFUSALS: &str = "lostwax_transfer_refused_connections_total";
        const BYTES: &str = "lostwax_transfer_bytes_total";
        describe_gauge!(CONNECTIONS, "Transfers that this replica sends or stores");
        describe_counter!(REFUSALS, "Connections that got no transfer");
        describe_counter!(BYTES, "What transfers' connections have carried");
        Self {
            connections: gauge!(CONNECTIONS),
            refusals: counter!(REFUSALS),
            received_bytes: counter!(BYTES, "direction" => "in"),
            sent_bytes: counter!(BYTES, "direction" => "out"),
        }
    }
}

/// Nodes know one address of a replica, so both protocols have the same port.
pub fn bind(address: SocketAddr) -> io::Result<(UdpSocket, TcpListener)> {
    let attempt = || {
        let datagrams = UdpSocket::bind(address)?;
        TcpListener::bind(datagrams.local_addr()?).map(|streams| (datagrams, streams))
    };
    let spare = if address.port() == 0 {
        PORT_ATTEMPTS
    } else {
        0
    };
    (0..spare)
        .find_map(|_| attempt().ok())
        .map_or_else(attempt, Ok)
}

/// Serves until the process ends.
pub fn start(listener: TcpListener, store: Store, fleet: Arc<Fleet>) -> io::Result<()> {
    let server = Arc::new(Server {
        store,
        fleet,
        slots: Slots::default(),
        meters: Meters::new(),
    });
    let accept = move || {
        loop {
            match listener.accept() {
                Ok((socket, from)) => server.clone().admit(socket, from),
                Err(_) => thread::sleep(PAUSE),
            }
        }
    };
    let thread = thread::Builder::new().name("accept".into());
    thread.spawn(accept).map(drop)
}

impl Server {
    fn admit(self: Arc<Self>, socket: TcpStream, from: SocketAddr) {
        let refusals = self.meters.refusals.clone();
        let spawned = self.slots.for_stranger(from.ip()).and_then(|slot| {
            let serve = move || {
                if self.serve(socket, slot).is_err() {
                    self.meters.refusals.increment(1);
                }
            };
            let thread = thread::Builder::new().name("transfer".into());
            thread.spawn(serve).ok()
        });
        if spawned.is_none() {
            refusals.increment(1);
        }
    }

    /// Fails only if the connection has got no transfer. After that, a failure is the transfer's.
    fn serve(&self, socket: TcpStream, slot: Slot) -> Result<(), StreamError> {
        let find = |id| {
            let found = self.store.transfer(id).ok().flatten();
            let found = found.filter(Transfer::awaits_connection);
            if found.is_none() {
                thread::sleep(PAUSE);
            }
            found
        };
        let (connection, transfer) = Connection::answer(socket, &self.meters, find)?;
        let task = Task::new(self, connection, transfer, slot);
        match task.transfer.kind {
            TransferKind::Restore => send::serve(task),
            _ => receive::serve(task),
        }
    }
}
