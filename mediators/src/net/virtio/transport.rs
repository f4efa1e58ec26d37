//! Finding a device's registers through its PCI capabilities, and the handshake with it.

use lostwax_hal::{Clock, PciFunction, Registers, Window};

use super::regs::{self, Features, Status, Structure};
use crate::net::{NicError, wait};
use crate::pci;
use crate::register::Block;

const LEGACY: NicError = NicError::Unsupported("it has only the interface from before virtio 1.0");

pub struct Transport<R> {
    pub common: Block<R>,
    pub device: Block<R>,
    notify: Block<R>,
    notify_multiplier: usize,
}

impl<R: Registers + Clone> Transport<R> {
    /// Writes nothing.
    pub fn find(function: &impl PciFunction<Registers = R>) -> Result<Self, NicError> {
        let config = function.config();
        let structure = |capability: &Block<R>| {
            let bar = Window::Bar(capability.load(regs::STRUCTURE_BAR));
            let registers = function.window(bar).ok_or(NicError::Unmapped)?;
            let base = capability.read(regs::STRUCTURE_OFFSET) as usize;
            Ok(Block { registers, base })
        };
        let notify = capability(&config, Structure::Notify)?;
        Ok(Self {
            common: structure(&capability(&config, Structure::Common)?)?,
            device: structure(&capability(&config, Structure::Device)?)?,
            notify: structure(&notify)?,
            notify_multiplier: notify.read(regs::NOTIFY_MULTIPLIER) as usize,
        })
    }

    pub fn reset(&self, clock: &impl Clock) -> Result<(), NicError> {
        self.common.set(regs::STATUS, Status::empty());
        wait(clock, "come out of reset", || {
            self.common.get(regs::STATUS).is_empty()
        })
    }

    pub fn advance(&self, step: Status) {
        let status = self.common.get(regs::STATUS);
        self.common.set(regs::STATUS, status | step);
    }

    /// Accepts those of the `wanted` features that the device has, and returns all that it has.
    pub fn negotiate(&self, wanted: Features) -> Result<Features, NicError> {
        let common = &self.common;
        self.advance(Status::ACKNOWLEDGE);
        self.advance(Status::DRIVER);
        let wanted = (wanted | Features::VERSION_1).bits();
        let mut offered = 0;
        for half in 0..2 {
            common.write(regs::DEVICE_FEATURE_SELECT, half);
            let word = common.read(regs::DEVICE_FEATURES);
            common.write(regs::DRIVER_FEATURE_SELECT, half);
            common.write(regs::DRIVER_FEATURES, word & (wanted >> (32 * half)) as u32);
            offered |= u64::from(word) << (32 * half);
        }
        let offered = Features::from_bits_retain(offered);
        if !offered.contains(Features::VERSION_1) {
            return Err(LEGACY);
        }
        self.advance(Status::FEATURES_OK);
        match common.get(regs::STATUS).contains(Status::FEATURES_OK) {
            true => Ok(offered),
            false => Err(NicError::Unsupported(
                "it needs a virtio feature that we lack",
            )),
        }
    }

    /// Where to notify the selected queue.
    pub fn doorbell(&self) -> Block<R> {
        let offset = usize::from(self.common.load(regs::QUEUE_NOTIFY_OFFSET));
        Block {
            registers: self.notify.registers.clone(),
            base: self.notify.base + offset * self.notify_multiplier,
        }
    }
}

/// The first capability of its kind, which is the one that the device prefers.
fn capability<R: Registers + Clone>(config: &R, kind: Structure) -> Result<Block<R>, NicError> {
    pci::capabilities(config, regs::VENDOR_CAPABILITY)
        .find(|it| it.load(regs::STRUCTURE_KIND) == kind as u8)
        .ok_or(LEGACY)
}
