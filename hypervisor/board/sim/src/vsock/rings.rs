//! The driver's memory, and its queues for receiving and transmitting.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use lostwax_backend::protocol::shared_memory;
use lostwax_channel::packet::{FULL_PAYLOAD_BYTES, HEADER_BYTES, Header};
use lostwax_virtq::{Area, Descriptor, Driver, Layout, Memory, RING_FEATURES, Rings, Used};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};
use zerocopy::IntoBytes;

/// It sleeps until its interrupt, so a lost one is an error.
const PATIENCE: Duration = Duration::from_secs(60);

// The sizes are those of QEMU and Linux.
const SIZE: u16 = 128;
const RECEIVE_BYTES: usize = HEADER_BYTES + 4096;
const TRANSMIT_BYTES: usize = HEADER_BYTES + FULL_PAYLOAD_BYTES;

const RECEIVE_BUFFERS: usize = 2 * Layout::BYTES;
const TRANSMIT_BUFFERS: usize = RECEIVE_BUFFERS + SIZE as usize * RECEIVE_BYTES;
const RAM_BYTES: usize = 16 << 20;
const MAPPED_AT: u64 = 1 << 32;

struct Ring {
    driver: Driver,
    kick: EventFd,
    seen: u16,
}

impl Ring {
    fn start(frontend: &Frontend, ram: &Area, queue: usize, call: &EventFd) -> io::Result<Self> {
        let layout = Layout::at((queue * Layout::BYTES) as u64, SIZE);
        let (start, kick) = (queue * Layout::BYTES, event()?);
        ram.bytes().at(start, Layout::BYTES).zero();
        let addresses = VringConfigData {
            desc_table_addr: MAPPED_AT + layout.descriptors,
            avail_ring_addr: MAPPED_AT + layout.available,
            used_ring_addr: MAPPED_AT + layout.used,
            ..VringConfigData::default()
        };
        let started = (frontend.set_vring_num(queue, SIZE))
            .and_then(|()| frontend.set_vring_addr(queue, &addresses))
            .and_then(|()| frontend.set_vring_call(queue, call))
            .and_then(|()| frontend.set_vring_kick(queue, &kick));
        started.map_err(io::Error::other)?;
        let rings = Rings::new(&Memory::of(ram.clone()), layout).map_err(io::Error::other)?;
        Ok(Self {
            driver: Driver::new(rings, RING_FEATURES),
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
    frontend: Frontend,
    ram: Area,
    interrupt: EventFd,
    epoll: Epoll,
    receive: Ring,
    transmit: Ring,
    free: VecDeque<u16>,
    kicks: u64,
}

impl Queues {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let (frontend, file) = (
            Frontend::from_stream(socket, 2),
            shared_memory("ram", RAM_BYTES)?,
        );
        let region = VhostUserMemoryRegionInfo {
            guest_phys_addr: 0,
            memory_size: RAM_BYTES as u64,
            userspace_addr: MAPPED_AT,
            mmap_offset: 0,
            mmap_handle: file.as_raw_fd(),
        };
        let negotiated = (frontend.set_mem_table(&[region]))
            .and_then(|_| frontend.get_features())
            .and_then(|features| frontend.set_features(features & RING_FEATURES));
        negotiated.map_err(io::Error::other)?;
        let (ram, interrupt, epoll) = (Area::map(file, 0, RAM_BYTES)?, event()?, Epoll::new()?);
        let readable = EpollEvent::new(EventSet::IN, 0);
        epoll.ctl(ControlOperation::Add, interrupt.as_raw_fd(), readable)?;
        let mut queues = Self {
            receive: Ring::start(&frontend, &ram, 0, &interrupt)?,
            transmit: Ring::start(&frontend, &ram, 1, &interrupt)?,
            frontend,
            ram,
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
            let stopped = self.frontend.get_vring_base(queue);
            stopped.map_err(io::Error::other)?;
        }
        self.receive = Ring::start(&self.frontend, &self.ram, 0, &self.interrupt)?;
        self.transmit = Ring::start(&self.frontend, &self.ram, 1, &self.interrupt)?;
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
        let buffer = self.ram.bytes().at(address, TRANSMIT_BYTES);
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
        let packet = self.ram.bytes().at(address, used.written as usize);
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
