//! A [`Nic`] as smoltcp wants it.

use alloc::boxed::Box;

use lostwax_hal::{MAX_FRAME_BYTES, Nic};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

pub(crate) struct Device {
    pub nic: Box<dyn Nic>,
    frame: [u8; MAX_FRAME_BYTES],
}

impl Device {
    pub fn new(nic: Box<dyn Nic>) -> Self {
        let frame = [0; MAX_FRAME_BYTES];
        Self { nic, frame }
    }
}

pub(crate) struct Received<'a>(&'a [u8]);

pub(crate) struct Sender<'a>(&'a mut dyn Nic);

impl phy::Device for Device {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Sender<'_>)> {
        let length = self.nic.receive(&mut self.frame)?;
        Some((Received(&self.frame[..length]), Sender(&mut *self.nic)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        Some(Sender(&mut *self.nic))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ethernet;
        capabilities.max_transmission_unit = MAX_FRAME_BYTES;
        // The seal is a far stronger check, and this would be one more pass over every byte.
        capabilities.checksum.udp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let frame = &mut [0; MAX_FRAME_BYTES][..length];
        let result = fill(frame);
        self.0.transmit(frame);
        result
    }
}
