//! All that a driver has made of an 82540EM or an 82574L, for setting a reset card to match.

use alloc::vec::Vec;

use lostwax_hal::Registers;
use serde::{Deserialize, Serialize};

use super::has_link;
use super::regs::{self, Control, ExtendedControl, Interrupts, PhyAccess, ReceiveControl};
use super::ring::{self, Ring};
use super::settings::Model;
use crate::register::Block;

/// It is the state module's format too.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub control: u32,
    pub extended_control: u32,
    pub settings: Vec<u32>,
    pub receive_control: u32,
    pub receive: Ring,
    pub transmit_control: u32,
    pub transmit: Ring,
    pub interrupt_mask: u32,
    pub interrupt_causes: u32,
    pub phy_access: u32,
    pub has_link: bool,
}

impl Snapshot {
    pub fn read(card: &Block<impl Registers + Clone>, model: &Model) -> Self {
        Self {
            control: card.read(regs::CONTROL),
            extended_control: card.read(regs::EXTENDED_CONTROL),
            settings: model.settings().map(|at| card.registers.read(at)).collect(),
            receive_control: card.read(regs::RECEIVE_CONTROL),
            receive: Ring::read(&ring::registers(card, regs::RECEIVE_RING)),
            transmit_control: card.read(regs::TRANSMIT_CONTROL),
            transmit: Ring::read(&ring::registers(card, regs::TRANSMIT_RING)),
            interrupt_mask: card.read(regs::INTERRUPT_MASK_SET),
            interrupt_causes: card.read(regs::INTERRUPT_CAUSES),
            phy_access: card.read(regs::PHY_ACCESS),
            has_link: has_link(card),
        }
    }

    /// Starts a card that has been reset. `start_sending` may start its transmitter in a way of its
    /// own, and says whether it has.
    pub fn write(
        &self,
        card: &Block<impl Registers + Clone>,
        model: &Model,
        start_sending: impl FnOnce() -> bool,
    ) {
        let control = Control::from_bits_retain(self.control);
        card.set(regs::CONTROL, control - Control::RESET - Control::RESET_PHY);
        let extended = ExtendedControl::from_bits_retain(self.extended_control);
        card.set(regs::EXTENDED_CONTROL, extended - ExtendedControl::COMMANDS);
        for (offset, &value) in model.settings().zip(&self.settings) {
            card.registers.write(offset, value);
        }
        // The driver may be waiting for the PHY's answer. Reading is harmless even if it was writing.
        let asked = PhyAccess::from_bits_retain(self.phy_access) & PhyAccess::REGISTER;
        card.set(
            regs::PHY_ACCESS,
            asked | PhyAccess::READ | PhyAccess::INTERNAL_PHY,
        );
        if !start_sending() {
            let (ring, registers) = (&self.transmit, ring::registers(card, regs::TRANSMIT_RING));
            ring.empty_at(ring.head).write(&registers);
            card.write(regs::TRANSMIT_CONTROL, self.transmit_control);
            registers.write(regs::RING_TAIL, ring.tail.into());
        }
        self.receive
            .write(&ring::registers(card, regs::RECEIVE_RING));
        // What has happened to this card so far is not the guest's business.
        card.read(regs::INTERRUPT_CAUSES);
        self.go(card, model);
    }

    /// Lets frames in, and interrupts for all that may have happened unseen. A delayed interrupt is in
    /// no register, and a driver that finds nothing to do is none the worse.
    pub fn go(&self, card: &Block<impl Registers>, model: &Model) {
        let mut mask = Interrupts::from_bits_retain(self.interrupt_mask);
        let mut causes = Interrupts::from_bits_retain(self.interrupt_causes);
        if self.receive_control & ReceiveControl::ENABLE.bits() != 0 {
            causes |= Interrupts::RECEIVED | Interrupts::TRANSMITTED;
            if model.is_express {
                // A message masks its own cause, and may then have been held back by its vector's mask.
                let queues = card.get(regs::AUTO_CLEAR) & Interrupts::FIRST_QUEUES;
                causes |= queues;
                mask |= queues;
            }
        }
        if has_link(card) != self.has_link {
            causes |= Interrupts::LINK_CHANGED;
        }
        card.write(regs::RECEIVE_CONTROL, self.receive_control);
        card.set(regs::INTERRUPT_MASK_SET, mask);
        card.set(regs::INTERRUPT_CAUSE_SET, causes - Interrupts::ASSERTED);
    }
}
