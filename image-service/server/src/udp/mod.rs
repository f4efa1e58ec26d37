//! The server's end of the block protocol. Every node is taken to be hostile.
//!
//! One thread receives, authenticates, and answers what it can from memory. Fetches go to one pool
//! of workers and durable writes to another, so that neither a slow read nor a flush delays anyone
//! else. All of them sleep when there is no work.

mod peer;
mod queue;
mod receiver;
mod sessions;
mod work;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use crate::fleet::Fleet;
use queue::FairQueue;
use receiver::Receiver;
use work::{FetchJob, WriteJob};

/// The kernel may grant less (`net.core.rmem_max` and `wmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// After this long with the link's queue full, a datagram is dropped. Its node will ask again.
const SEND_PATIENCE: Duration = Duration::from_millis(100);

/// How many requests of one deployment may wait. Any more are dropped.
const FETCHES_PER_DEPLOYMENT: usize = 256;
const WRITES_PER_DEPLOYMENT: usize = 8;

const WRITERS: usize = 2;
const MAX_FETCHERS: usize = 16;

/// What the threads share.
struct Server {
    socket: UdpSocket,
    fleet: Arc<Fleet>,
    fetches: FairQueue<FetchJob>,
    writes: FairQueue<WriteJob>,
}

/// Serves until the process ends. Returns the address that it listens on.
pub fn start(address: SocketAddr, fleet: Arc<Fleet>) -> io::Result<SocketAddr> {
    let socket = UdpSocket::bind(address)?;
    socket.set_write_timeout(Some(SEND_PATIENCE))?;
    SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    SockRef::from(&socket).set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    let address = socket.local_addr()?;
    let server = Arc::new(Server {
        socket,
        fleet,
        fetches: FairQueue::new(FETCHES_PER_DEPLOYMENT),
        writes: FairQueue::new(WRITES_PER_DEPLOYMENT),
    });

    let spawn = |name: &str, run: fn(&Server)| {
        let server = server.clone();
        let thread = thread::Builder::new().name(name.into());
        thread.spawn(move || run(&server)).map(drop)
    };
    let cpus = thread::available_parallelism().map_or(1, NonZero::get);
    for _ in 0..cpus.clamp(2, MAX_FETCHERS) {
        spawn("fetch", work::serve_fetches)?;
    }
    for _ in 0..WRITERS {
        spawn("write", work::serve_writes)?;
    }
    spawn("receive", |server| Receiver::new(server).run())?;
    Ok(address)
}
