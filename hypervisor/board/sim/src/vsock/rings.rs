//! The driver's memory, and its queues for receiving and transmitting.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use lostwax_channel::packet::{FULL_PAYLOAD_BYTES, HEADER_BYTES, Header};
use lostwax_virtq::{Descriptor, Driver, Layout, RING_FEATURES, Used};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use zerocopy::IntoBytes;

use crate::GuestEnd;

/// It sleeps until its interrupt, so a lost one is an error.
const PATIENCE: Duration = Duration::from_secs(60);

// The sizes are those of QEMU and Linux.
const SIZE: u16 = 128;
const RECEIVE_BYTES: usize = HEADER_BYTES + 4096;
const TRANSMIT_BYTES: usize = HEADER_BYTES + FULL_PAYLOAD_BYTES;

const RECEIVE_BUFFERS: usize = 2 * Layout::BYTES;
const TRANSMIT_BUFFERS: usize = RECEIVE_BUFFERS + SIZE as usize * RECEIVE_BYTES;
const RAM_BYTES: usize = 16 << 20;

struct Ring {
    driver: Driver,
    kick: EventFd,
    seen: u16,
}

impl Ring {
    fn start(guest: &GuestEnd, queue: usize, call: &EventFd) -> io::Result<Self> {
        let kick = event()?;
        Ok(Self {
            driver: guest.start_queue(queue, SIZE, RING_FEATURES, &kick, call)?,
            kick,
            seen: 0,
        })
    }

    /// Says whether it took a kick.
    fn offer(&mut self, head: u16, address: usize, length: usize, flags: u16) -> io::Result<bool> {
        let descriptor = Descriptor {
            address: address as u64,
            length: length as u32,
            flags,
            next: 0,
        };
        self.driver.describe(head, descriptor);
        self.driver.offer(head);
        let must_kick = self.driver.publish() == Some(true);
        if must_kick {
            self.kick.write(1)?;
        }
        Ok(must_kick)
    }

    /// If there is none, the next brings an interrupt.
    fn used(&mut self) -> Option<Used> {
        self.driver.ask_for_interrupts(self.seen);
        let used = (self.driver.rings().used_index() != self.seen).then_some(self.seen)?;
        self.seen = used.wrapping_add(1);
        Some(self.driver.used(used))
    }
}

/// Packets to and from the device, whatever they say.
pub struct Queues {
    guest: GuestEnd,
    interrupt: EventFd,
    epoll: Epoll,
    receive: Ring,
    transmit: Ring,
    free: VecDeque<u16>,
    kicks: u64,
}

impl Queues {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let guest = GuestEnd::new(socket, 2, RAM_BYTES)?;
        guest.negotiate(RING_FEATURES)?;
        let (interrupt, epoll) = (event()?, Epoll::new()?);
        let readable = EpollEvent::new(EventSet::IN, 0);
        epoll.ctl(ControlOperation::Add, interrupt.as_raw_fd(), readable)?;
        let mut queues = Self {
            receive: Ring::start(&guest, 0, &interrupt)?,
            transmit: Ring::start(&guest, 1, &interrupt)?,
            guest,
            interrupt,
            epoll,
            free: VecDeque::new(),
            kicks: 0,
        };
        queues.stock().map(|()| queues)
    }

    /// As at a reboot.
    pub fn reset(&mut self) -> io::Result<()> {
        for queue in [0, 1] {
            self.guest.stop_queue(queue)?;
        }
        self.receive = Ring::start(&self.guest, 0, &self.interrupt)?;
        self.transmit = Ring::start(&self.guest, 1, &self.interrupt)?;
        self.stock()
    }

    /// How many it has made.
    pub fn kicks(&self) -> u64 {
        self.kicks
    }

    fn stock(&mut self) -> io::Result<()> {
        self.free = (0..SIZE).collect();
        (0..SIZE).try_for_each(|head| self.refill(head))
    }

    fn refill(&mut self, head: u16) -> io::Result<()> {
        let address = RECEIVE_BUFFERS + usize::from(head) * RECEIVE_BYTES;
        let receive = &mut self.receive;
        self.kicks += u64::from(receive.offer(head, address, RECEIVE_BYTES, Descriptor::WRITE)?);
        Ok(())
    }

    pub fn send(&mut self, header: &Header, payload: &[u8]) -> io::Result<()> {
        self.send_bytes(&[header.as_bytes(), payload].concat())
    }

    /// Waits for a free buffer.
    pub fn send_bytes(&mut self, packet: &[u8]) -> io::Result<()> {
        let head = loop {
            while let Some(used) = self.transmit.used() {
                self.free.push_back(used.head as u16);
            }
            match self.free.pop_front() {
                Some(head) => break head,
                None => self.sleep()?,
            }
        };
        let address = TRANSMIT_BUFFERS + usize::from(head) * TRANSMIT_BYTES;
        let buffer = self.guest.ram.bytes().at(address, TRANSMIT_BYTES);
        buffer.write(0, packet);
        self.kicks += u64::from(self.transmit.offer(head, address, packet.len(), 0)?);
        Ok(())
    }

    /// Waits for the next packet.
    pub fn receive(&mut self) -> io::Result<(Header, Vec<u8>)> {
        let used = loop {
            match self.receive.used() {
                Some(used) => break used,
                None => self.sleep()?,
            }
        };
        let address = RECEIVE_BUFFERS + used.head as usize * RECEIVE_BYTES;
        let packet = self.guest.ram.bytes().at(address, used.written as usize);
        let (mut header, mut payload) = (Header::default(), vec![0; packet.len() - HEADER_BYTES]);
        packet.read(0, header.as_mut_bytes());
        packet.read(HEADER_BYTES, &mut payload);
        self.refill(used.head as u16)?;
        Ok((header, payload))
    }

    fn sleep(&self) -> io::Result<()> {
        let patience = PATIENCE.as_millis() as i32;
        match self.epoll.wait(patience, &mut [EpollEvent::default()]) {
            Ok(0) => Err(io::Error::new(io::ErrorKind::TimedOut, "no interrupt came")),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            other => other.and_then(|_| self.interrupt.read()).map(drop),
        }
    }
}

fn event() -> io::Result<EventFd> {
    EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC)
}
