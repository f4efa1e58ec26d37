//! Having a card tell of a frame's arrival, for a host that has stopped polling.

use alloc::boxed::Box;

use lostwax_hal::PciFunction;

use super::intel;
use crate::PciId;
use crate::pci::Message;

/// The cards that [`alarm_for`] knows.
pub const WITH_ALARM: &str = "Intel 82574L (e1000e)";

/// A started card's interrupt for received frames. It begins disarmed.
///
/// The interrupt may be shared with the guest, and say nothing of its source. So an alarm knows for
/// certain whether it has rung.
pub trait Alarm {
    /// It rings once, for the first frame since it was last disarmed. That may have come already.
    fn arm(&self);

    /// Says whether it had rung when the call began, if it was armed. Any interrupt of its own has
    /// been sent when the call returns.
    fn disarm(&self) -> bool;
}

type SetUp<F> = fn(&F, Message) -> Option<Box<dyn Alarm>>;

/// How to make this kind of card send a message as its alarm, if it has MSI.
pub fn alarm_for<F: PciFunction>(id: PciId) -> Option<SetUp<F>> {
    match (id.vendor, id.device) {
        (0x8086, 0x10D3) => Some(intel::alarm::set_up),
        _ => None,
    }
}
