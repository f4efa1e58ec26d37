//! One TCP connection, for a transfer. It moves whenever the datagrams are polled.

use alloc::vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use lostwax_hal::{Closed, Pipe};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};

use crate::{DYNAMIC_PORTS, Udp, instant};

/// Fills a link of 1 Gb/s over a round trip of 3 ms.
const WINDOW_BYTES: usize = 384 << 10;
/// A peer that has said nothing for this long is gone.
const TIMEOUT: Duration = Duration::from_secs(20);
const KEEP_ALIVE: Duration = Duration::from_secs(2);

impl Udp {
    /// The service that datagrams go to now.
    pub fn peer(&self) -> SocketAddrV4 {
        self.peers[self.peer]
    }

    /// Takes the place of any earlier connection. `random` picks the local port.
    pub fn connect(&mut self, now: Duration, to: SocketAddrV4, random: u16) {
        self.hang_up(now);
        let mut socket = self.new_socket();
        // Without an address of our own it stays closed, which the first write shows.
        let _ = socket.connect(self.interface.context(), to, DYNAMIC_PORTS | random);
        self.connection = Some(self.sockets.add(socket));
    }

    /// The same, for the first who calls this port.
    pub fn accept(&mut self, now: Duration, port: u16) {
        self.hang_up(now);
        let mut socket = self.new_socket();
        socket.listen(port).expect("a new socket, and a port");
        self.connection = Some(self.sockets.add(socket));
    }

    /// Resets the connection, if there is one.
    pub fn hang_up(&mut self, now: Duration) {
        if let Some(handle) = self.connection.take() {
            self.sockets.get_mut::<Socket>(handle).abort();
            self.flush(instant(now));
            self.sockets.remove(handle);
        }
    }

    pub fn is_connected(&mut self) -> bool {
        matches!(self.established(), Ok(Some(_)))
    }

    fn new_socket(&self) -> Socket<'static> {
        // What the card cannot hold between two polls would be lost.
        let held = self.device.port.nic.backlog() * self.payload_bytes / 4 * 3;
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(WINDOW_BYTES.min(held)), buffer(WINDOW_BYTES));
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_timeout(Some(TIMEOUT.into()));
        socket.set_keep_alive(Some(KEEP_ALIVE.into()));
        // Each of these would add its delay to the pause.
        socket.set_ack_delay(None);
        socket.set_nagle_enabled(false);
        socket
    }

    /// `None` while the connection is being made.
    fn established(&mut self) -> Result<Option<&mut Socket<'static>>, Closed> {
        let socket = self
            .sockets
            .get_mut::<Socket>(self.connection.ok_or(Closed)?);
        let is_early = matches!(
            socket.state(),
            State::Listen | State::SynSent | State::SynReceived
        );
        Ok((!is_early).then_some(socket))
    }
}

impl Pipe for Udp {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        let socket = self.established()?;
        socket.map_or(Ok(0), |it| it.send_slice(bytes).or(Err(Closed)))
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        let socket = self.established()?;
        socket.map_or(Ok(0), |it| it.recv_slice(into).or(Err(Closed)))
    }
}
