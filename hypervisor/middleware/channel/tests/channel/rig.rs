//! A channel on a thread, and a guest that reaches it directly or through a card.

use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::transport::Transport;
use lostwax_backend::worker::{Device, Reins, harness};
use lostwax_board_sim::vsock::{Guest, Stream};
use lostwax_board_sim::{Card, Description, Machine, Wires};
use lostwax_cell::wait::{Signal, is_readable};
use lostwax_channel::protocol::{Handle, Handles, Mailbox, Status};
use lostwax_channel::{Doors, Vsock, offer};
use lostwax_iobond::control::{self, Command};
use lostwax_iobond::data::{self, Bond, Function};

pub const PORT: u32 = 7401;
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Way {
    Direct,
    Bridged,
}

pub fn both_ways(test: impl Fn(Rig)) {
    for way in [Way::Direct, Way::Bridged] {
        println!("{way:?}");
        test(Rig::new(way));
    }
}

/// Bytes in which one that is lost or out of place shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let words = (0u32..).flat_map(u32::to_le_bytes);
    words.take(length).collect()
}

struct Board(Sender<Wires>);

impl Machine for Board {
    fn describe(&self) -> Description {
        Description::default()
    }

    fn power_on(&mut self, _: [u8; 6], _: bool, has_channel: bool) -> io::Result<Wires> {
        let pairs = [(); 4].map(|()| UnixStream::pair().unwrap());
        let [(a, e), (b, f), (c, g), (d, h)] = pairs;
        let wires = |functions, channel, serial| Wires {
            functions,
            channel: has_channel.then_some(channel),
            serial,
        };
        self.0.send(wires([a, b], c, d)).unwrap();
        Ok(wires([e, f], g, h))
    }

    fn power_off(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The base's hold on a card.
pub struct Slot {
    handles: Handles,
    wires: mpsc::Receiver<Wires>,
    removal: Arc<Signal>,
}

impl Slot {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, (sender, wires)) = (folder.path().join("card"), mpsc::channel());
        let card = Card::new(&path, Board(sender)).unwrap();
        let removal = Arc::new(Signal::new().unwrap());
        let same = removal.clone();
        thread::spawn(move || card.run(&same));
        let presence = Mailbox(socket::connect(&path, SocketType::SEQPACKET).unwrap());
        let ((), handles) = presence.receive().unwrap();
        Self {
            handles,
            wires,
            removal,
        }
    }

    fn transport(&self) -> Transport {
        let mut handles = self.handles.try_clone().unwrap();
        let mut map = |handle, bytes| handles.map(handle, bytes).unwrap();
        let bond = Bond {
            window: map(Handle::DataWindow, data::WINDOW_BYTES),
            shadow: map(Handle::ShadowMemory, data::SHADOW_BYTES),
        };
        Transport::shadow(&bond, Function::Socket, &offer(), &mut handles).unwrap()
    }

    pub fn power_on(&self) -> Wires {
        let mut handles = self.handles.try_clone().unwrap();
        let window = handles.map(Handle::ControlWindow, control::WINDOW_BYTES);
        let (window, from_network) = (window.unwrap(), false);
        control::COMMAND.set(&window, Command::PowerOn { from_network }.encode().0);
        control::HEAD.set(&window, 1);
        let doorbell: Signal = handles.take(Handle::ControlDoorbell).unwrap();
        doorbell.raise();
        self.wires.recv_timeout(DEADLINE).unwrap()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.removal.raise();
    }
}

pub trait Relay: Device<Order = Infallible, Status = Status> + Send + 'static {}
impl<D: Device<Order = Infallible, Status = Status> + Send + 'static> Relay for D {}

struct Channel {
    reins: Reins<Infallible, Status>,
    thread: JoinHandle<io::Result<()>>,
}

impl Channel {
    fn start(device: impl Relay, transport: Transport) -> Self {
        let (reins, worker) = harness().unwrap();
        let thread = thread::spawn(move || worker.run(device, transport));
        Self { reins, thread }
    }
}

pub struct Rig {
    pub guest: Guest,
    pub doors: Doors,
    /// The module's end of the door of [`PORT`].
    pub door: Mailbox,
    channel: Channel,
    board: Option<(Slot, Wires)>,
}

impl Rig {
    pub fn new(way: Way) -> Self {
        Self::with(way, |device| device)
    }

    pub fn with<D: Relay>(way: Way, wrap: impl FnOnce(Vsock) -> D) -> Self {
        let (doors, (door, ours)) = (Doors::default(), Mailbox::pair().unwrap());
        doors.set(PORT, Some(ours));
        let (socket, transport, board) = match way {
            Way::Direct => {
                let (socket, ours) = UnixStream::pair().unwrap();
                let mut handles =
                    Handles::default().with(Handle::Socket(Function::Socket as u8), ours);
                let transport = Transport::direct(Function::Socket, &offer(), &mut handles);
                (socket, transport.unwrap(), None)
            }
            Way::Bridged => {
                let slot = Slot::new();
                let transport = slot.transport();
                let mut wires = slot.power_on();
                let socket = wires.channel.take().unwrap();
                (socket, transport, Some((slot, wires)))
            }
        };
        Self {
            channel: Channel::start(wrap(Vsock::new(doors.clone()).unwrap()), transport),
            guest: Guest::new(socket).unwrap(),
            doors,
            door,
            board,
        }
    }

    /// The old one says nothing to the guest.
    pub fn with_a_new_channel(self) -> Self {
        drop(self.channel.reins);
        self.channel.thread.join().unwrap().unwrap();
        let transport = self.board.as_ref().unwrap().0.transport();
        let channel = Channel::start(Vsock::new(self.doors.clone()).unwrap(), transport);
        Self { channel, ..self }
    }

    /// The module's end of the next connection.
    pub fn accept(&self) -> UnixStream {
        assert!(is_readable(&self.door, DEADLINE).unwrap());
        let ((), mut handles) = self.door.receive().unwrap();
        let socket: UnixStream = handles.take(Handle::Connection).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        socket
    }

    pub fn connect(&mut self) -> (Stream, UnixStream) {
        (self.guest.connect(PORT).unwrap(), self.accept())
    }

    /// A connection whose module sends back what it gets.
    pub fn echo(&mut self) -> Stream {
        let (stream, module) = self.connect();
        thread::spawn(move || io::copy(&mut &module, &mut &module));
        stream
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        let stream = self.echo();
        self.guest.send(stream, b"ping").unwrap();
        assert_eq!(self.guest.receive(stream, 4).unwrap(), b"ping");
        self.guest.close(stream).unwrap();
    }

    #[track_caller]
    pub fn await_status(&self, test: impl Fn(&Status) -> bool) {
        let start = Instant::now();
        while !test(&self.channel.reins.status()) {
            let status = self.channel.reins.status();
            assert!(start.elapsed() < DEADLINE, "{status:?}");
            thread::sleep(Duration::from_millis(1));
        }
    }
}
