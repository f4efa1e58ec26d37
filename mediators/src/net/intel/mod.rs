//! Intel's gigabit cards, which differ in how their rings are turned on and little else.

pub mod alarm;
mod descriptors;
pub mod e1000;
pub mod igb;
mod phy;
mod posted;
mod regs;
mod ring;
pub mod settings;
pub mod shadow;
mod snapshot;
pub mod state;

use core::time::Duration;

use lostwax_hal::{Clock, GroupAddresses, PciFunction, Registers, Window};

use super::card::Controls;
use super::{NicError, mac_in, wait};
use crate::register::{Block, Register};
use regs::{Control, DeviceStatus, PhyAccess, ReceiveControl, TransmitControl};

/// For DMA under way to end before a reset, and for the address to load from the EEPROM after it.
const SETTLE: Duration = Duration::from_millis(10);

struct Running<R, C> {
    card: Block<R>,
    clock: C,
}

impl<R: Registers, C: Clock> Controls for Running<R, C> {
    fn accept_groups(&self, addresses: Option<GroupAddresses>) {
        let filters = addresses.map(|addresses| addresses.map(filter_for));
        let filters = filters.unwrap_or_default();
        for (register, filter) in regs::GROUP_ADDRESSES.into_iter().zip(filters) {
            self.card.write_address(register, filter);
        }
    }

    fn reset(&self) -> Result<(), NicError> {
        reset(&self.card, &self.clock)
    }
}

fn filter_for([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) | regs::ADDRESS_VALID
}

fn registers<F: PciFunction>(function: &F) -> Result<Block<F::Registers>, NicError> {
    let registers = function.window(Window::Bar(0)).ok_or(NicError::Unmapped)?;
    Ok(Block { registers, base: 0 })
}

fn mac<F: PciFunction>(function: &F) -> Result<[u8; 6], NicError> {
    let card = registers(function)?;
    Ok(mac_in(card.read_address(regs::RECEIVE_ADDRESS)))
}

/// Both units are off even if the reset never ends.
fn reset(card: &Block<impl Registers>, clock: &impl Clock) -> Result<(), NicError> {
    card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
    card.set(regs::RECEIVE_CONTROL, ReceiveControl::empty());
    card.set(regs::TRANSMIT_CONTROL, TransmitControl::empty());
    settle(clock);
    card.set(regs::CONTROL, card.get(regs::CONTROL) | Control::RESET);
    settle(clock);
    wait(clock, "come out of reset", || {
        !card.get(regs::CONTROL).contains(Control::RESET)
    })?;
    card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
    Ok(())
}

fn has_link(card: &Block<impl Registers>) -> bool {
    card.get(regs::STATUS).contains(DeviceStatus::LINK_UP)
}

/// For the 82540EM and the 82574L, whose last driver may have turned the PHY off.
fn negotiate_unless_linked(card: &Block<impl Registers>) {
    if !has_link(card) {
        let negotiate = PhyAccess::ENABLE_NEGOTIATION | PhyAccess::RESTART_NEGOTIATION;
        let write = PhyAccess::WRITE | PhyAccess::INTERNAL_PHY;
        card.set(regs::PHY_ACCESS, write | negotiate);
    }
}

fn settle(clock: &impl Clock) {
    let until = clock.now() + SETTLE;
    while clock.now() < until {
        core::hint::spin_loop();
    }
}

/// Brings the link up, and turns both units on with these settings beside the usual ones.
fn enable(
    card: &Block<impl Registers>,
    mac: [u8; 6],
    receive: ReceiveControl,
    transmit: TransmitControl,
) {
    // The firmware may have set another address than the one that the reset loaded.
    card.write_address(regs::RECEIVE_ADDRESS, filter_for(mac));
    // No reset clears this table.
    for n in 0..regs::MULTICAST_TABLE_REGISTERS {
        card.write(Register::<u32>::at(regs::MULTICAST_TABLE + 4 * n), 0);
    }
    let control = card.get(regs::CONTROL) | Control::SET_LINK_UP;
    card.set(regs::CONTROL, control - Control::TAGS);
    card.set(regs::TRANSMIT_CONTROL, transmit | TransmitControl::ENABLE);
    let usual = ReceiveControl::ACCEPT_BROADCAST | ReceiveControl::STRIP_CRC;
    card.set(
        regs::RECEIVE_CONTROL,
        receive | usual | ReceiveControl::ENABLE,
    );
}
