//! The machine's PCI functions, and which of them are not the guest's.

use lostwax_wire::{MacAddress, Selector};

use super::pci::Function;
use crate::transfer::is_selected;

const BRIDGE_CLASS: u8 = 0x06;

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub functions: &'a [Function],
    pub nic: &'a Function,
    pub mac: MacAddress,
    /// What the operator wants kept from a resident instance.
    pub hide: &'a [Selector],
    pub is_fenced: bool,
    /// Whether the management NIC is the guest's too.
    pub is_shared: bool,
}

impl Function {
    pub fn is_bridge(&self) -> bool {
        self.id.class == BRIDGE_CLASS
    }
}

impl<'a> Site<'a> {
    pub fn is_unwanted(&self, function: &Function) -> bool {
        is_selected(self.hide, function.address, function.id)
            && !function.is_bridge()
            && function.address != self.nic.address
    }

    /// A fenced instance's NICs: all that it sees.
    pub fn fenced_nics(self) -> impl Iterator<Item = &'a Function> {
        let nics = self.functions.iter().filter(|it| it.id.is_network());
        nics.filter(move |it| {
            self.is_fenced && it.address != self.nic.address && !self.is_unwanted(it)
        })
    }

    /// The root disk's controller is never among them.
    pub fn unwanted(self, root: &'a Function) -> impl Iterator<Item = &'a Function> + Clone {
        let functions = self.functions.iter();
        functions.filter(move |it| self.is_unwanted(it) && it.address != root.address)
    }
}
