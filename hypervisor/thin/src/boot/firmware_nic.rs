//! The firmware's own driver of a NIC that we cannot drive (UEFI 2.10, 24.1).
//!
//! It is of no use under a guest, but good enough to tell the image service why there will be none.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, FRAME_OVERHEAD_BYTES, Nic};
use lostwax_wire::MacAddress;
use uefi::Handle;
use uefi::boot::{self, ScopedProtocol, SearchType};
use uefi::proto::network::snp::{ReceiveFlags, SimpleNetwork};

use super::pci::{Function, peek};
use crate::machine::clock::Tsc;

/// The least that a path may have.
const MTU: usize = 1280;

/// Requests go one at a time.
const BACKLOG: usize = 2;

const SEND_PATIENCE: Duration = Duration::from_millis(100);

struct FirmwareNic {
    network: ScopedProtocol<SimpleNetwork>,
    mac: [u8; 6],
    /// The driver may read it after `transmit` has returned, so it never moves.
    outgoing: Vec<u8>,
}

pub fn open(functions: &[Function], MacAddress(mac): MacAddress) -> Option<Box<dyn Nic>> {
    let nics = functions.iter().filter(|function| function.id.is_network());
    nics.for_each(Function::connect);
    let mut handles = handles_of(mac).into_iter();
    // Exclusively, or the firmware's IP stack would take our frames.
    let mut network =
        handles.find_map(|it| boot::open_protocol_exclusive::<SimpleNetwork>(it).ok())?;
    // Each is an error if it has been done already.
    let _ = network.start();
    let _ = network.initialize(0, 0);
    let filter = ReceiveFlags::UNICAST | ReceiveFlags::BROADCAST;
    let filtered = network.receive_filters(filter, ReceiveFlags::empty(), false, None);
    filtered.ok()?;
    Some(Box::new(FirmwareNic {
        network,
        mac,
        outgoing: Vec::with_capacity(MTU + FRAME_OVERHEAD_BYTES),
    }))
}

/// Takes apart, from the top, what a network boot has left standing on a NIC's driver.
///
/// That driver cannot be left to do it: OVMF's for virtio does not let go of a started NIC, and
/// iPXE's `snponly.efi` reports a failure when it has let go, at which EDK II connects it again.
pub fn shut_down(MacAddress(mac): MacAddress) {
    for handle in handles_of(mac).into_iter().rev() {
        // Each is an error if there is nothing left for it to do.
        let _ = boot::disconnect_controller(handle, None, None);
        if let Ok(mut network) = peek::<SimpleNetwork>(handle) {
            let _ = network.shutdown();
            let _ = network.stop();
        }
    }
}

fn handles_of(mac: [u8; 6]) -> Vec<Handle> {
    let has_mac =
        |network: ScopedProtocol<SimpleNetwork>| network.mode().current_address.0.starts_with(&mac);
    let handles = boot::locate_handle_buffer(SearchType::from_proto::<SimpleNetwork>());
    let handles = handles.as_deref().unwrap_or_default().iter().copied();
    handles
        .filter(|&handle| peek(handle).is_ok_and(has_mac))
        .collect()
}

impl Nic for FirmwareNic {
    fn mac(&self) -> [u8; 6] {
        self.mac
    }

    fn mtu(&self) -> usize {
        MTU
    }

    fn backlog(&self) -> usize {
        BACKLOG
    }

    fn transmit(&mut self, frame: &[u8]) {
        let (network, outgoing) = (&mut self.network, &mut self.outgoing);
        outgoing.clear();
        outgoing.extend_from_slice(frame);
        if network.transmit(0, outgoing, None, None, None).is_ok() {
            let deadline = Tsc.now() + SEND_PATIENCE;
            while network.get_recycled_transmit_buffer_status() == Ok(None) && Tsc.now() < deadline
            {
            }
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        // A frame that does not fit would stay at the head of the driver's queue.
        let mut frame = [0; 2048];
        let length = self
            .network
            .receive(&mut frame, None, None, None, None)
            .ok()?;
        into.get_mut(..length)?
            .copy_from_slice(frame.get(..length)?);
        Some(length)
    }

    fn stop(&mut self) {
        let _ = self.network.shutdown();
    }
}
