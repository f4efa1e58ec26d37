//! The server's end of the block protocol. Every node is taken to be hostile.
//!
//! ```text
//!              +--> sends  --> senders --> fragments
//!              |      ^           | not in memory
//! receiver ----+      +- readers <- reads
//!  |           +--> writes --> writers --> replies
//!  +--> handshakes, heartbeats
//!  +<-> lobby, while a deployment's record is read
//! ```
//!
//! Only readers, writers, the lobby and the [knocker] wait for the store, and only senders for the
//! link. Deployments share each [queue] fairly. All threads sleep when there is no work.

mod fetch;
mod knocker;
mod line;
mod lobby;
mod meters;
mod peer;
mod queue;
mod ration;
mod read;
mod read_ahead;
mod receiver;
mod sessions;
mod socket;
mod wish;
mod work;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZero;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use lostwax_wire::CHUNK_BYTES;
use parking_lot::Mutex;

use crate::fleet::Fleet;
use crate::multicast::Multicast;
use fetch::FetchJob;
use lobby::Lobby;
use meters::Meters;
use queue::{FairQueue, Rules};
use read::{Holds, ReadJob};
use read_ahead::StorePace;
use sessions::Sessions;
use socket::{Inbox, Socket};
use work::WriteJob;

const MAX_SENDERS: usize = 16;
/// Enough for 4,000 reads a second from an object store that takes 30 ms for each.
const READERS: usize = 128;
const WRITERS: usize = 16;

/// A session seals on one thread at a time, so a second sender would only wait for the first.
const SENDS: Rules = Rules {
    name: "send",
    waiting_each: 256,
    waiting_in_all: 32_768,
    running_each: 1,
    // About the bytes that could be sent in the time that it takes to handle a request.
    cost: 4096,
    // A node that still wants its answer asks at least once a second.
    lifetime: Some(Duration::from_secs(3)),
};

const READS: Rules = Rules {
    name: "read",
    running_each: READERS / 2,
    cost: CHUNK_BYTES as u64,
    ..SENDS
};

/// A node's last words are worth keeping after it has stopped asking.
const WRITES: Rules = Rules {
    name: "write",
    waiting_each: 8,
    lifetime: None,
    ..SENDS
};

/// What the threads share.
struct Server {
    socket: Socket,
    fleet: Arc<Fleet>,
    /// Held for a whole batch, which keeps datagrams in order.
    inbox: Mutex<Inbox>,
    sessions: Mutex<Sessions>,
    lobby: Lobby,
    sends: FairQueue<FetchJob>,
    reads: FairQueue<ReadJob>,
    writes: FairQueue<WriteJob>,
    holds: Holds,
    store_pace: StorePace,
    multicast: Multicast,
    meters: Meters,
    this: Weak<Self>,
}

/// Serves until the process ends. Returns the address that it listens on.
pub fn start(socket: UdpSocket, fleet: Arc<Fleet>, multicast: Multicast) -> io::Result<SocketAddr> {
    let socket = Socket::new(socket)?;
    let server = Arc::new_cyclic(|this| Server {
        socket,
        fleet,
        inbox: Mutex::default(),
        sessions: Mutex::new(Sessions::new(Instant::now())),
        lobby: Lobby::default(),
        sends: FairQueue::new(SENDS),
        reads: FairQueue::new(READS),
        writes: FairQueue::new(WRITES),
        holds: Holds::default(),
        store_pace: StorePace::default(),
        multicast,
        meters: Meters::new(),
        this: this.clone(),
    });

    let spawn = |count: usize, name: &str, run: fn(&Server)| {
        (0..count).try_for_each(|_| {
            let server = server.clone();
            let thread = thread::Builder::new().name(name.into());
            thread.spawn(move || run(&server)).map(drop)
        })
    };
    let cpus = thread::available_parallelism().map_or(1, NonZero::get);
    spawn(cpus.min(MAX_SENDERS), "send", fetch::serve_fetches)?;
    spawn(READERS, "read", read::serve_reads)?;
    spawn(WRITERS, "write", work::serve_writes)?;
    spawn(1, "lobby", lobby::serve_lobby)?;
    spawn(1, "knock", knocker::wake_residents)?;
    spawn(1, "receive", receiver::serve_socket)?;
    Ok(server.socket.address())
}
