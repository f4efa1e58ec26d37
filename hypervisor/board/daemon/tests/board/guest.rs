//! A guest's virtio drivers.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use lostwax_board_sim::{GuestEnd, Wires};
use lostwax_virtq::{Bytes, Descriptor, Driver, Used};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::server::DEADLINE;

pub const SIZE: u16 = 64;
/// Where buffers may begin.
pub const DATA: u64 = 0x10_0000;
const RAM_BYTES: usize = 32 << 20;
const TABLES: u64 = 0x8_0000;

pub struct Ring {
    pub driver: Driver,
    kick: EventFd,
    call: EventFd,
    seen: u16,
}

/// One function of the board, with memory of its own.
pub struct Device {
    guest: GuestEnd,
    pub rings: Vec<Ring>,
}

impl Device {
    fn new(socket: UnixStream) -> Self {
        Self {
            guest: GuestEnd::new(socket, 4, RAM_BYTES).unwrap(),
            rings: Vec::new(),
        }
    }

    /// Resets it, and starts so many queues with these of its features.
    pub fn start(&mut self, queues: usize, wanted: u64) {
        for queue in 0..self.rings.drain(..).count() {
            self.guest.stop_queue(queue).unwrap();
        }
        self.bytes(0, DATA as usize).zero();
        let features = self.guest.negotiate(wanted).unwrap();
        for queue in 0..queues {
            let [kick, call] = [(); 2].map(|()| EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC).unwrap());
            let driver = self.guest.start_queue(queue, SIZE, features, &kick, &call);
            self.rings.push(Ring {
                driver: driver.unwrap(),
                kick,
                call,
                seen: 0,
            });
        }
    }

    pub fn bytes(&self, address: u64, length: usize) -> Bytes<'_> {
        self.guest.ram.bytes().at(address as usize, length)
    }

    pub fn get(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.bytes(address, length).read(0, &mut bytes);
        bytes
    }

    /// An indirect chain: `readable` is put at `address`, and `writable` bytes follow it.
    pub fn offer(
        &mut self,
        queue: usize,
        head: u16,
        address: u64,
        readable: &[u8],
        writable: usize,
    ) {
        self.bytes(address, readable.len()).write(0, readable);
        let table = TABLES + (queue as u64 * u64::from(SIZE) + u64::from(head)) * 32;
        let parts = [
            (address, readable.len(), Descriptor::NEXT, 1),
            (
                address + readable.len() as u64,
                writable,
                Descriptor::WRITE,
                0,
            ),
            (table, 32, Descriptor::INDIRECT, 0),
        ];
        let [first, second, indirect] = parts.map(|(address, length, flags, next)| Descriptor {
            address,
            length: length as u32,
            flags,
            next,
        });
        first.store(self.bytes(table, 32), 0);
        second.store(self.bytes(table, 32), 1);
        self.offer_raw(queue, head, indirect);
    }

    pub fn offer_raw(&mut self, queue: usize, head: u16, descriptor: Descriptor) {
        let ring = &mut self.rings[queue];
        ring.driver.describe(head, descriptor);
        ring.driver.offer(head);
        if ring.driver.publish() == Some(true) {
            ring.kick.write(1).unwrap();
        }
    }

    pub fn has_used(&self, queue: usize) -> bool {
        self.rings[queue].driver.rings().used_index() != self.rings[queue].seen
    }

    /// It sleeps until its interrupt, so a lost one fails the test.
    pub fn used(&mut self, queue: usize) -> Used {
        let start = Instant::now();
        while !self.has_used(queue) {
            let ring = &self.rings[queue];
            ring.driver.ask_for_interrupts(ring.seen);
            let mut wanted = libc::pollfd {
                fd: ring.call.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            if !self.has_used(queue) {
                // SAFETY: it is given one `pollfd`, and told so.
                unsafe { libc::poll(&mut wanted, 1, DEADLINE.as_millis() as i32) };
                let _lowered = ring.call.read();
            }
            assert!(start.elapsed() < DEADLINE, "no interrupt came");
        }
        let ring = &mut self.rings[queue];
        ring.seen = ring.seen.wrapping_add(1);
        ring.driver.used(ring.seen.wrapping_sub(1))
    }
}

pub const READ: u32 = 0;
pub const WRITE: u32 = 1;
pub const FLUSH: u32 = 4;

pub fn request(kind: u32, offset: u64, data: &[u8]) -> Vec<u8> {
    [
        &u64::from(kind).to_le_bytes()[..],
        &(offset / 512).to_le_bytes(),
        data,
    ]
    .concat()
}

pub struct Guest {
    pub disk: Device,
    pub net: Device,
    pub channel: Option<UnixStream>,
    pub serial: UnixStream,
}

impl Guest {
    pub fn new(wires: Wires) -> Self {
        let [mut disk, mut net] = wires.functions.map(Device::new);
        disk.start(4, u64::MAX);
        net.start(2, u64::MAX);
        Self {
            disk,
            net,
            channel: wires.channel,
            serial: wires.serial,
        }
    }

    /// One request on a queue. Returns what it has read, or its status.
    pub fn ask(&mut self, queue: usize, request: &[u8], length: usize) -> Result<Vec<u8>, u8> {
        self.disk.offer(queue, 0, DATA, request, length + 1);
        assert_eq!(self.disk.used(queue).written as usize, length + 1);
        let mut bytes = self.disk.get(DATA + request.len() as u64, length + 1);
        match bytes.pop().unwrap() {
            0 => Ok(bytes),
            status => Err(status),
        }
    }

    #[track_caller]
    pub fn read(&mut self, offset: u64, length: usize) -> Vec<u8> {
        self.ask(0, &request(READ, offset, &[]), length).unwrap()
    }

    #[track_caller]
    pub fn write(&mut self, offset: u64, data: &[u8]) {
        self.ask(0, &request(WRITE, offset, data), 0).unwrap();
    }
}
