//! The 82574L's receive interrupt, by MSI.

use alloc::boxed::Box;

use lostwax_hal::{PciFunction, Registers};

use super::regs::{self, Interrupts};
use crate::net::Alarm;
use crate::pci::{Message, Msi};
use crate::register::Block;

struct ReceiveAlarm<R: Registers> {
    card: Block<R>,
    _msi: Msi<R>,
}

pub fn set_up<F: PciFunction>(function: &F, message: Message) -> Option<Box<dyn Alarm>> {
    let card = super::registers(function).ok()?;
    let _msi = Msi::enable(&function.config(), message)?;
    Some(Box::new(ReceiveAlarm { card, _msi }))
}

impl<R: Registers> Alarm for ReceiveAlarm<R> {
    fn arm(&self) {
        self.card
            .set(regs::INTERRUPT_MASK_SET, Interrupts::RECEIVED);
    }

    fn disarm(&self) -> bool {
        let causes = self.card.get(regs::INTERRUPT_CAUSES);
        self.card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
        // With all of them masked, a read clears the causes. It also cannot overtake a message.
        self.card.read(regs::INTERRUPT_CAUSES);
        causes.contains(Interrupts::RECEIVED)
    }
}
