//! What a vhost-user front end has set up so far.

use std::fs::File;
use std::sync::Arc;

use lostwax_cell::wait::Signal;
use lostwax_virtq::{Area, Fault, JOURNAL_BYTES, Layout, Memory, Region, Rings};
use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::*;
use vhost::vhost_user::{Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};

use super::{Offer, Start};
use crate::protocol::shared_memory;

const MAX_REGIONS: usize = 32;

#[derive(Default)]
struct Vring {
    /// In the front end's own address space.
    layout: Layout,
    rings: Option<Rings>,
    kick: Option<Arc<Signal>>,
    call: Option<Arc<Signal>>,
}

pub struct Session {
    offer: Offer,
    features: u64,
    /// With their addresses in the front end.
    regions: Vec<(u64, Region)>,
    /// QEMU changes a region by removing it and adding it again, while the guest uses it. So one
    /// that was removed stays until a queue next starts.
    removed: Vec<Region>,
    vrings: Vec<Vring>,
    journals: Option<Area>,
    start: Option<Start>,
}

impl Session {
    pub fn new(offer: Offer) -> Self {
        Self {
            vrings: (0..offer.queues).map(|_| Vring::default()).collect(),
            offer,
            features: 0,
            regions: Vec::new(),
            removed: Vec::new(),
            journals: None,
            start: None,
        }
    }

    pub fn memory(&self) -> Memory {
        let present = self.regions.iter().map(|(_, region)| region);
        Memory::new(present.chain(self.removed.iter().rev()).cloned())
    }

    /// The kicks of the running queues, and each queue's call.
    pub fn signals(&self) -> (Vec<Arc<Signal>>, Vec<Option<Arc<Signal>>>) {
        let kicks = self.vrings.iter().filter_map(|vring| vring.kick.clone());
        let calls = self.vrings.iter().map(|vring| vring.call.clone());
        (kicks.collect(), calls.collect())
    }

    pub fn take_start(&mut self) -> Option<Start> {
        self.start.take()
    }

    fn vring(&mut self, index: impl Into<u32>) -> Result<&mut Vring> {
        let vring = self.vrings.get_mut(index.into() as usize);
        vring.ok_or(Error::InvalidParam)
    }

    fn add(&mut self, region: &VhostUserMemoryRegion, file: File) -> Result<()> {
        if self.regions.len() == MAX_REGIONS {
            return Err(Error::InvalidParam);
        }
        let area = Area::map(file, region.mmap_offset, region.memory_size as usize);
        let (address, area) = (
            region.guest_phys_addr,
            area.map_err(Error::ReqHandlerError)?,
        );
        self.regions
            .push((region.user_addr, Region { address, area }));
        Ok(())
    }

    fn rings(&self, layout: Layout) -> std::result::Result<Rings, Fault> {
        let regions = self.regions.iter().map(|(address, region)| Region {
            address: *address,
            area: region.area.clone(),
        });
        Rings::new(&Memory::new(regions), layout)
    }

    /// A front end that keeps none for us cannot reconnect either.
    fn journal(&self, queue: usize) -> Result<Area> {
        let kept = self.journals.as_ref();
        let kept = kept.and_then(|all| all.part(queue * JOURNAL_BYTES, JOURNAL_BYTES));
        let journal = kept.map_or_else(|| Area::anonymous(JOURNAL_BYTES), Ok);
        journal.map_err(Error::ReqHandlerError)
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::InvalidOperation("it was not offered"))
}

impl VhostUserBackendReqHandlerMut for Session {
    fn get_features(&mut self) -> Result<u64> {
        Ok(self.offer.features | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits())
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        self.features = features & self.offer.features;
        Ok(())
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        use VhostUserProtocolFeatures as Protocol;
        let disk = Protocol::CONFIG | Protocol::INFLIGHT_SHMFD | Protocol::CONFIGURE_MEM_SLOTS;
        Ok(match self.offer.configuration {
            Some(_) => Protocol::MQ | disk,
            None => Protocol::empty(),
        })
    }

    fn get_queue_num(&mut self) -> Result<u64> {
        Ok(self.offer.queues as u64)
    }

    fn get_config(&mut self, offset: u32, size: u32, _: VhostUserConfigFlags) -> Result<Vec<u8>> {
        let bytes = self.offer.configuration.iter().flatten().copied();
        let padded = bytes.chain(std::iter::repeat(0));
        Ok(padded.skip(offset as usize).take(size as usize).collect())
    }

    fn set_mem_table(
        &mut self,
        regions: &[VhostUserMemoryRegion],
        files: Vec<File>,
        _: Option<bool>,
    ) -> Result<Option<Vec<VhostUserMemoryRegionBase>>> {
        self.regions.clear();
        for (region, file) in regions.iter().zip(files) {
            self.add(region, file)?;
        }
        Ok(None)
    }

    fn get_max_mem_slots(&mut self) -> Result<u64> {
        Ok(MAX_REGIONS as u64)
    }

    fn add_mem_region(
        &mut self,
        region: &VhostUserSingleMemoryRegion,
        file: File,
        _: Option<bool>,
    ) -> Result<Option<VhostUserMemoryRegionBase>> {
        self.add(region, file).map(|()| None)
    }

    fn remove_mem_region(&mut self, region: &VhostUserSingleMemoryRegion) -> Result<()> {
        let address = region.guest_phys_addr;
        let found = self.regions.extract_if(.., |(_, it)| it.address == address);
        self.removed.extend(found.map(|(_, region)| region));
        self.removed
            .drain(..self.removed.len().saturating_sub(MAX_REGIONS));
        Ok(())
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        self.vring(index)?.layout.size = size.try_into().unwrap_or(0);
        Ok(())
    }

    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        descriptors: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        let layout = &mut self.vring(index)?.layout;
        (layout.descriptors, layout.available, layout.used) = (descriptors, available, used);
        Ok(())
    }

    fn set_vring_kick(&mut self, index: u8, kick: Option<File>) -> Result<()> {
        let vring = self.vring(index)?;
        let kick = Arc::new(kick.ok_or(Error::InvalidParam)?.into());
        if vring.kick.replace(kick).is_some() {
            return Ok(());
        }
        let (queue, layout) = (usize::from(index), vring.layout);
        let rings = self.rings(layout);
        self.vrings[queue].rings = rings.clone().ok();
        self.removed.clear();
        self.start = Some(Start {
            queue,
            features: self.features,
            rings,
            journal: self.journal(queue)?,
        });
        Ok(())
    }

    fn set_vring_call(&mut self, index: u8, call: Option<File>) -> Result<()> {
        let vring = self.vring(index)?;
        vring.call = call.map(|file| Arc::new(file.into()));
        // The one before may have been raised after the front end had stopped listening to it.
        if let (Some(call), Some(_)) = (&vring.call, &vring.kick) {
            call.raise();
        }
        Ok(())
    }

    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        let vring = self.vring(index)?;
        vring.kick = None;
        let used = vring.rings.take().map_or(0, |rings| rings.used_index());
        Ok(VhostUserVringState::new(index, used.into()))
    }

    fn get_inflight_fd(&mut self, asked: &VhostUserInflight) -> Result<(VhostUserInflight, File)> {
        let bytes = self.offer.queues * JOURNAL_BYTES;
        let file = shared_memory("journals", bytes).map_err(Error::ReqHandlerError)?;
        let place = VhostUserInflight::new(bytes as u64, 0, asked.num_queues, asked.queue_size);
        Ok((place, file))
    }

    fn set_inflight_fd(&mut self, place: &VhostUserInflight, file: File) -> Result<()> {
        let area = Area::map(file, place.mmap_offset, place.mmap_size as usize);
        self.journals = Some(area.map_err(Error::ReqHandlerError)?);
        Ok(())
    }

    /// The used ring and the journal say where to go on.
    fn set_vring_base(&mut self, _: u32, _: u32) -> Result<()> {
        Ok(())
    }

    /// A queue runs from its kick to its stop.
    fn set_vring_enable(&mut self, _: u32, _: bool) -> Result<()> {
        Ok(())
    }

    fn set_vring_err(&mut self, _: u8, _: Option<File>) -> Result<()> {
        Ok(())
    }

    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn reset_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn set_protocol_features(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    /// The guest can ask for this, and nothing is writable.
    fn set_config(&mut self, _: u32, _: &[u8], _: VhostUserConfigFlags) -> Result<()> {
        Ok(())
    }

    fn reset_device(&mut self) -> Result<()> {
        unsupported()
    }

    fn set_gpu_socket(&mut self, _: GpuBackend) -> Result<()> {
        unsupported()
    }

    fn get_shared_object(&mut self, _: VhostUserSharedMsg) -> Result<File> {
        unsupported()
    }

    fn set_device_state_fd(
        &mut self,
        _: VhostTransferStateDirection,
        _: VhostTransferStatePhase,
        _: File,
    ) -> Result<Option<File>> {
        unsupported()
    }

    fn check_device_state(&mut self) -> Result<()> {
        unsupported()
    }

    fn get_shmem_config(&mut self) -> Result<VhostUserShMemConfig> {
        unsupported()
    }

    fn set_log_base(&mut self, _: &VhostUserLog, _: File) -> Result<()> {
        unsupported()
    }
}
