//! Polled drivers for the management NIC. Only an [`Alarm`] ever enables an interrupt.
//!
//! A driver resets and configures its card, and knows the format of its descriptors. The buffers,
//! their order and every check on what the card hands back are shared, in `ring` and `card`.
//!
//! The tenant's NIC is the guest's to drive. A card's `state` module moves it to another machine. A
//! [`Mediator`] stands between the two, to keep a [`Fence`] or to share the card.

mod alarm;
mod card;
mod config;
mod fence;
mod intel;
mod packet;
mod realtek;
mod ring;
mod share;
mod tenant;
mod virtio;

use alloc::boxed::Box;
use core::time::Duration;

use lostwax_hal::{Board, Clock, Nic, PciFunction};

use crate::PciId;
pub use crate::pci::Message;
use crate::state::{Function, Module};
pub use alarm::{Alarm, WITH_ALARM, alarm_for};
pub use fence::Fence;
pub use intel::shadow::{MEDIATED, MEDIATOR_HEAP_BYTES, Mediator, Purpose, can_mediate};

/// The cards that [`driver_for`] knows, for an operator who has none of them.
pub const SUPPORTED: &str = "Intel 82540EM (e1000), 82574L (e1000e) and 82576 (igb), Realtek \
                             RTL8139C+ and virtio-net";

const STANDARD_MTU: usize = 1500;
const JUMBO_MTU: usize = 9000;

/// The length of a frame's check sequence.
const CRC_BYTES: usize = 4;

const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NicError {
    #[error("the NIC does not {0}; power the machine off and on")]
    Timeout(&'static str),
    #[error("the firmware has not mapped the NIC's registers")]
    Unmapped,
    #[error("the NIC cannot be used, since {0}")]
    Unsupported(&'static str),
    #[error("the management NIC ({name}) cannot carry an MTU of {mtu}; set `mtu` to {max} or less")]
    Mtu {
        name: &'static str,
        mtu: usize,
        max: usize,
    },
}

type Start<F, C> = fn(&F, C, usize) -> Result<Box<dyn Nic>, NicError>;

/// How to use one kind of card. All use only registers that are in memory.
pub struct Driver<F, C> {
    pub name: &'static str,
    pub max_mtu: usize,
    /// Reads the card's address without disturbing it, since it may be the tenant's.
    pub mac: fn(&F) -> Result<[u8; 6], NicError>,
    /// Resets the card, whoever was using it, and starts it for packets of up to this many bytes.
    pub start: Start<F, C>,
}

pub fn driver_for<F: PciFunction, C: Clock + 'static>(id: PciId) -> Option<Driver<F, C>> {
    match (id.vendor, id.device) {
        (0x8086, 0x100E | 0x10D3) => Some(intel::e1000::driver()),
        (0x8086, 0x10C9) => Some(intel::igb::driver()),
        (0x10EC, 0x8139) => Some(realtek::driver()),
        (0x1AF4, 0x1000 | 0x1041) => Some(virtio::driver()),
        _ => None,
    }
}

/// What moves a card of the guest's.
pub(crate) fn state_module_for<B: Board>(board: &B, at: &Function) -> Option<Box<dyn Module>> {
    match (at.id.vendor, at.id.device) {
        (0x10EC, 0x8139) => Some(realtek::state::module(board, at)),
        _ => intel::settings::model_of(at.id).map(|model| intel::state::module(board, at, model)),
    }
}

fn check_mtu(name: &'static str, mtu: usize, max: usize) -> Result<(), NicError> {
    match mtu <= max {
        true => Ok(()),
        false => Err(NicError::Mtu { name, mtu, max }),
    }
}

/// Spins until the card has done `what`. Only starting and stopping may wait.
fn wait(clock: &impl Clock, what: &'static str, done: impl Fn() -> bool) -> Result<(), NicError> {
    let deadline = clock.now() + TIMEOUT;
    while !done() {
        if clock.now() > deadline {
            return Err(NicError::Timeout(what));
        }
        core::hint::spin_loop();
    }
    Ok(())
}

/// The address that starts a little-endian register.
fn mac_in(register: u64) -> [u8; 6] {
    let [mac @ .., _, _] = register.to_le_bytes();
    mac
}
