//! A vhost-user port of a switch such as OVS-DPDK, to which we are the driver.
//!
//! The switch sees rings and buffers of our own, never the guest's memory. Descriptor N always has
//! buffer N and entry N of the ring, so the rings' indices are all the state there is, and a new
//! back end goes on without the switch noticing.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use lostwax_cell::wait::{Signal, Waits};
use lostwax_virtq::{Area, Bytes, Descriptor, Driver, Layout, Memory, Rings, feature};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::{HEADER_BYTES, MAX_FRAME_BYTES, RECEIVE, TRANSMIT, Uplink};
use crate::protocol::{Handle, Handles, shared_memory};

const SIZE: u16 = 512;
const LINE: usize = 64;
/// A header ends a cache line, so that a frame begins one.
const STRIDE: usize = LINE + MAX_FRAME_BYTES;
const QUEUE_BYTES: usize = Layout::BYTES + SIZE as usize * STRIDE;
const MEMORY_BYTES: usize = 2 * QUEUE_BYTES;
/// Where the switch is told that we have mapped the memory. It only subtracts this again.
const MAPPED_AT: u64 = 1 << 32;
const PATIENCE: Duration = Duration::from_secs(3);

fn layout(queue: usize, base: u64) -> Layout {
    Layout::at(base + (queue * QUEUE_BYTES) as u64, SIZE)
}

#[inline]
fn frame_at(queue: usize, index: u16) -> usize {
    queue * QUEUE_BYTES + Layout::BYTES + usize::from(index % SIZE) * STRIDE + LINE
}

#[inline]
fn descriptor(queue: usize, index: u16, frame_bytes: usize) -> Descriptor {
    Descriptor {
        address: (frame_at(queue, index) - HEADER_BYTES) as u64,
        length: (HEADER_BYTES + frame_bytes) as u32,
        flags: if queue == RECEIVE {
            Descriptor::WRITE
        } else {
            0
        },
        next: 0,
    }
}

fn driver(area: &Area, queue: usize) -> Driver {
    let rings = Rings::new(&Memory::of(area.clone()), layout(queue, 0));
    Driver::new(rings.expect("a layout that fits"), 0)
}

/// Sets up a port with a switch that has just connected. The result is for `Order::Uplink`.
pub fn greet(socket: UnixStream) -> io::Result<Handles> {
    socket.set_read_timeout(Some(PATIENCE))?;
    let file = shared_memory("switch", MEMORY_BYTES)?;
    let mut receive = driver(&Area::map(file.try_clone()?, 0, MEMORY_BYTES)?, RECEIVE);
    for index in 0..SIZE {
        receive.describe(index, descriptor(RECEIVE, index, MAX_FRAME_BYTES));
        receive.offer(index);
    }
    receive.publish();

    let frontend = Frontend::from_stream(socket.try_clone()?, 2);
    introduce(&frontend, file.as_raw_fd()).map_err(io::Error::other)?;
    let mut handles = Handles::default()
        .with(Handle::SwitchSocket, socket)
        .with(Handle::SwitchMemory, file);
    for queue in [RECEIVE, TRANSMIT] {
        let signal = || EventFd::new(EFD_NONBLOCK | EFD_CLOEXEC);
        let (kick, call) = (signal()?, signal()?);
        start(&frontend, queue, &kick, &call).map_err(io::Error::other)?;
        handles = handles
            .with(Handle::SwitchKick(queue as u8), owned(kick))
            .with(Handle::SwitchCall(queue as u8), owned(call));
    }
    Ok(handles)
}

#[allow(unsafe_code)]
fn owned(signal: EventFd) -> std::os::fd::OwnedFd {
    use std::os::fd::{FromRawFd, IntoRawFd};
    // SAFETY: `into_raw_fd` has given the descriptor up.
    unsafe { FromRawFd::from_raw_fd(signal.into_raw_fd()) }
}

fn introduce(frontend: &Frontend, memory: i32) -> vhost::Result<()> {
    frontend.set_owner()?;
    let features = feature(VIRTIO_F_VERSION_1);
    if frontend.get_features()? & features == 0 {
        return Err(vhost::vhost_user::Error::FeatureMismatch.into());
    }
    frontend.set_features(features)?;
    let region = VhostUserMemoryRegionInfo {
        guest_phys_addr: 0,
        memory_size: MEMORY_BYTES as u64,
        userspace_addr: MAPPED_AT,
        mmap_offset: 0,
        mmap_handle: memory,
    };
    frontend.set_mem_table(&[region]).map(drop)
}

fn start(frontend: &Frontend, queue: usize, kick: &EventFd, call: &EventFd) -> vhost::Result<()> {
    let layout = layout(queue, MAPPED_AT);
    let addresses = VringConfigData {
        queue_max_size: SIZE,
        queue_size: SIZE,
        flags: 0,
        desc_table_addr: layout.descriptors,
        used_ring_addr: layout.used,
        avail_ring_addr: layout.available,
        log_addr: None,
    };
    frontend.set_vring_num(queue, SIZE)?;
    frontend.set_vring_base(queue, 0)?;
    frontend.set_vring_addr(queue, &addresses)?;
    frontend.set_vring_call(queue, call)?;
    frontend.set_vring_kick(queue, kick)
}

struct Ring {
    driver: Driver,
    kick: Signal,
    call: Signal,
}

impl Ring {
    fn await_more<'a>(&'a self, seen: u16, waits: &mut Waits<'a>) {
        self.driver.ask_for_interrupts(seen);
        waits.signal(&self.call);
        waits.not_if(self.driver.rings().used_index() != seen);
    }

    /// The used index when every descriptor is with the switch.
    #[inline]
    fn oldest(&self) -> u16 {
        self.driver.offered().wrapping_sub(SIZE)
    }
}

pub(super) struct Switch {
    area: Area,
    receive: Ring,
    transmit: Ring,
    /// The receive ring's used index, as it was last read.
    arrived: u16,
}

impl Switch {
    pub fn new(mut handles: Handles) -> io::Result<Self> {
        let area = handles.map(Handle::SwitchMemory, MEMORY_BYTES)?;
        let mut ring = |queue| {
            io::Result::Ok(Ring {
                driver: driver(&area, queue),
                kick: handles.take(Handle::SwitchKick(queue as u8))?,
                call: handles.take(Handle::SwitchCall(queue as u8))?,
            })
        };
        let (receive, transmit) = (ring(RECEIVE)?, ring(TRANSMIT)?);
        let switch = Self {
            area,
            arrived: receive.oldest(),
            receive,
            transmit,
        };
        switch.wake();
        Ok(switch)
    }
}

impl Uplink for Switch {
    fn room(&self) -> usize {
        let used = self.transmit.driver.rings().used_index();
        used.wrapping_sub(self.transmit.oldest()).min(SIZE).into()
    }

    fn outgoing(&self) -> Bytes<'_> {
        let at = frame_at(TRANSMIT, self.transmit.driver.offered());
        self.area.bytes().at(at, MAX_FRAME_BYTES)
    }

    fn send(&mut self, length: usize) -> bool {
        let (index, driver) = (
            self.transmit.driver.offered() % SIZE,
            &mut self.transmit.driver,
        );
        driver.describe(index, descriptor(TRANSMIT, index, length));
        driver.offer(index);
        true
    }

    /// A buffer that comes back out of order is taken as empty, and so dropped.
    fn incoming(&mut self) -> Option<Bytes<'_>> {
        let (next, bytes) = (self.receive.oldest(), self.area.bytes());
        if next == self.arrived {
            self.arrived = self.receive.driver.rings().used_index();
            let waiting = self.arrived.wrapping_sub(next);
            for ahead in 0..waiting.min(SIZE) {
                bytes.prefetch(frame_at(RECEIVE, next.wrapping_add(ahead)));
            }
            if waiting == 0 {
                return None;
            }
        }
        let used = self.receive.driver.used(next);
        let length = (used.written as usize).saturating_sub(HEADER_BYTES);
        let is_sound = used.head == u32::from(next % SIZE) && length <= MAX_FRAME_BYTES;
        Some(bytes.at(frame_at(RECEIVE, next), if is_sound { length } else { 0 }))
    }

    fn consume(&mut self) {
        self.receive.driver.offer(self.receive.oldest() % SIZE);
    }

    fn flush(&mut self) {
        for ring in [&mut self.transmit, &mut self.receive] {
            if ring.driver.publish() == Some(true) {
                ring.kick.raise();
            }
        }
    }

    fn await_room<'a>(&'a self, waits: &mut Waits<'a>) {
        self.transmit.await_more(self.transmit.oldest(), waits);
    }

    fn await_frames<'a>(&'a self, waits: &mut Waits<'a>) {
        self.receive.await_more(self.receive.oldest(), waits);
    }

    fn wake(&self) {
        self.receive.driver.refuse_interrupts();
        self.transmit.driver.refuse_interrupts();
    }
}
