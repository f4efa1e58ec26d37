//! The registers of the devices that we drive.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use lostwax_hal::{Registers, Width};
use lostwax_x86::pci::Space;

use super::config::PciAddress;
use super::memory::Mmio;
use super::ports::{input, output};
use crate::nic::View;

/// A block of registers, in memory or at ports. Its clones follow it when it moves.
#[derive(Clone)]
pub struct Region {
    pub space: Space,
    pub bytes: u64,
    /// 0 while it is nowhere.
    start: Arc<AtomicU64>,
}

impl Region {
    /// # Safety
    ///
    /// The range must hold a device's registers.
    pub unsafe fn new(space: Space, range: Range<u64>) -> Self {
        Self {
            space,
            bytes: range.end - range.start,
            start: Arc::new(range.start.into()),
        }
    }

    /// Empty while it is nowhere.
    pub fn range(&self) -> Range<u64> {
        match self.start.load(SeqCst) {
            0 => 0..0,
            start => start..start + self.bytes,
        }
    }

    /// # Safety
    ///
    /// Nothing of ours may be there.
    pub unsafe fn move_to(&self, start: Option<u64>) {
        self.start.store(start.unwrap_or(0), SeqCst);
    }

    fn port(&self, offset: usize, width: Width) -> Option<u16> {
        let (range, width) = (self.range(), width.bytes() as u64);
        let port = range.start.checked_add(offset as u64)?;
        let sound = (offset as u64).is_multiple_of(width) && port.checked_add(width)? <= range.end;
        port.try_into().ok().filter(|_| sound)
    }

    fn mmio(&self) -> Mmio {
        // SAFETY: as promised to `new` or to `move_to`.
        unsafe { Mmio::new(self.range()) }
    }
}

impl Registers for Region {
    fn load(&self, offset: usize, width: Width) -> u32 {
        match (self.space, self.port(offset, width)) {
            (Space::Memory, _) => self.mmio().load(offset, width as u8) as u32 & width.mask(),
            // SAFETY: the port is in the region.
            (Space::Ports, Some(port)) => unsafe { input(port, width) },
            (Space::Ports, None) => width.mask(),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        match (self.space, self.port(offset, width)) {
            (Space::Memory, _) => self.mmio().store(offset, width as u8, value.into()),
            // SAFETY: the port is in the region.
            (Space::Ports, Some(port)) => unsafe { output(port, width, value) },
            (Space::Ports, None) => {}
        }
    }
}

/// Any of a function's registers, as its driver holds them.
#[derive(Clone)]
pub enum Block {
    Region(Region),
    Config(PciAddress),
    Mediated(View),
}

impl Registers for Block {
    fn load(&self, offset: usize, width: Width) -> u32 {
        match self {
            Self::Region(region) => region.load(offset, width),
            Self::Config(function) => function.load(offset, width),
            Self::Mediated(view) => view.load(offset, width),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        match self {
            Self::Region(region) => region.store(offset, width, value),
            Self::Config(function) => function.store(offset, width, value),
            Self::Mediated(view) => view.store(offset, width, value),
        }
    }
}
