//! A guest's end of one vhost-user device, as QEMU would set it up.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use lostwax_backend::protocol::shared_memory;
use lostwax_virtq::{Area, Driver, Layout, Memory, Rings};
use vhost::vhost_user::Frontend;
use vhost::{VhostBackend, VhostUserMemoryRegionInfo, VringConfigData};
use vmm_sys_util::eventfd::EventFd;

/// Where the front end claims to have the memory. Rings are named by such addresses.
const MAPPED_AT: u64 = 1 << 32;

pub struct GuestEnd {
    frontend: Frontend,
    /// From guest-physical address 0. It begins with a [`Layout`] for each queue.
    pub ram: Area,
}

impl GuestEnd {
    pub fn new(socket: UnixStream, queues: u64, ram_bytes: usize) -> io::Result<Self> {
        let frontend = Frontend::from_stream(socket, queues);
        let file = shared_memory("ram", ram_bytes)?;
        let region = VhostUserMemoryRegionInfo {
            guest_phys_addr: 0,
            memory_size: ram_bytes as u64,
            userspace_addr: MAPPED_AT,
            mmap_offset: 0,
            mmap_handle: file.as_raw_fd(),
        };
        frontend
            .set_mem_table(&[region])
            .map_err(io::Error::other)?;
        let ram = Area::map(file, 0, ram_bytes)?;
        Ok(Self { frontend, ram })
    }

    /// Returns those of the wanted features that the device has.
    pub fn negotiate(&self, wanted: u64) -> io::Result<u64> {
        let features = self.frontend.get_features().map_err(io::Error::other)? & wanted;
        self.frontend
            .set_features(features)
            .map_err(io::Error::other)?;
        Ok(features)
    }

    /// With empty rings.
    pub fn start_queue(
        &self,
        queue: usize,
        size: u16,
        features: u64,
        kick: &EventFd,
        call: &EventFd,
    ) -> io::Result<Driver> {
        let start = queue * Layout::BYTES;
        self.ram.bytes().at(start, Layout::BYTES).zero();
        let layout = Layout::at(start as u64, size);
        let addresses = VringConfigData {
            desc_table_addr: MAPPED_AT + layout.descriptors,
            avail_ring_addr: MAPPED_AT + layout.available,
            used_ring_addr: MAPPED_AT + layout.used,
            ..VringConfigData::default()
        };
        let started = (self.frontend.set_vring_num(queue, size))
            .and_then(|()| self.frontend.set_vring_addr(queue, &addresses))
            .and_then(|()| self.frontend.set_vring_call(queue, call))
            .and_then(|()| self.frontend.set_vring_kick(queue, kick));
        started.map_err(io::Error::other)?;
        let rings = Rings::new(&Memory::of(self.ram.clone()), layout).map_err(io::Error::other)?;
        Ok(Driver::new(rings, features))
    }

    pub fn stop_queue(&self, queue: usize) -> io::Result<()> {
        let stopped = self.frontend.get_vring_base(queue);
        stopped.map(drop).map_err(io::Error::other)
    }
}
