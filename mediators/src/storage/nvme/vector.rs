//! The admin queue's interrupt, which cannot be turned off, and must not tell of our commands.

use alloc::vec::Vec;
use core::iter;

use lostwax_hal::{HostPhys, PciFunction, Registers, Window};

use super::regs::{self, Controller};
use crate::pci;
use crate::register::{Block, Register};

// The MSI-X capability (PCI 3.0, 6.8.2).
const MSI_X: u8 = 0x11;
const HEADER: Register = Register::at(0x0);
const TABLE: Register = Register::at(0x4);
const MSI_X_ENABLED: u32 = 1 << 31;
const LAST_VECTOR: u32 = 0x7FF << 16;
const TABLE_BAR: u32 = 7;

// An entry of its table.
const ADDRESS: Register<u64> = Register::at(0x0);
const CONTROL: Register = Register::at(0xC);
const MASKED: u32 = 1;
const ENTRY_BYTES: usize = 16;

#[derive(Clone)]
struct MsiX<R> {
    capability: Block<R>,
    bar: u8,
    entry: Block<R>,
}

/// How we masked the vector, and what was there before.
#[derive(Clone, Copy)]
enum Mask {
    /// For a pin or plain MSI. Nothing stays pending once the completions are acknowledged.
    Controller {
        masked: u32,
    },
    Table {
        control: u32,
    },
}

pub struct Vector<R> {
    msi_x: Option<MsiX<R>>,
    /// In the controller's own mask registers.
    bit: u32,
    mask: Option<Mask>,
}

impl<R: Registers> Vector<R> {
    pub fn new(function: &impl PciFunction<Registers = R>) -> Self
    where
        R: Clone,
    {
        let capability = pci::capabilities(&function.config(), MSI_X).next();
        let msi_x = capability.and_then(|capability| {
            let table = capability.read(TABLE);
            let (bar, base) = ((table & TABLE_BAR) as u8, (table & !TABLE_BAR) as usize);
            let registers = function.window(Window::Bar(bar))?;
            Some(MsiX {
                capability,
                bar,
                entry: Block { registers, base },
            })
        });
        // The admin queue always has the first vector.
        Self {
            msi_x,
            bit: 1,
            mask: None,
        }
    }

    /// The vector with this number, if the controller has one, from the admin queue's.
    pub fn sibling(&self, number: u16) -> Option<Self>
    where
        R: Clone,
    {
        let (mut msi_x, mask) = (self.msi_x.clone(), None);
        let Some(table) = msi_x.as_mut().filter(|_| self.is_msi_x()) else {
            let bit = 1u32.checked_shl(number.into())?;
            return Some(Self { msi_x, bit, mask });
        };
        let last = (table.capability.read(HEADER) & LAST_VECTOR) >> 16;
        table.entry.base += usize::from(number) * ENTRY_BYTES;
        (u32::from(number) <= last).then_some(Self {
            msi_x,
            bit: 0,
            mask,
        })
    }

    /// The controller's registers, and then the MSI-X table's if it has a BAR of its own.
    pub fn windows(&self) -> Vec<Window> {
        let table = self.msi_x.iter().map(|msi_x| Window::Bar(msi_x.bar));
        let table = table.filter(|window| *window != super::WINDOW);
        iter::once(super::WINDOW).chain(table).collect()
    }

    pub fn table(&self) -> Option<&R> {
        self.msi_x.as_ref().map(|msi_x| &msi_x.entry.registers)
    }

    pub fn is_msi_x(&self) -> bool {
        self.entry().is_some()
    }

    pub fn is_masked(&self) -> bool {
        self.mask.is_some()
    }

    pub fn mask(&mut self, controller: &Controller<R>) {
        if self.is_masked() {
            return;
        }
        self.mask = Some(match self.entry() {
            Some(entry) => {
                let control = entry.read(CONTROL);
                entry.write(CONTROL, control | MASKED);
                Mask::Table { control }
            }
            None => {
                let masked = controller.block.read(regs::MASK_INTERRUPTS);
                controller.block.write(regs::MASK_INTERRUPTS, self.bit);
                Mask::Controller { masked }
            }
        });
    }

    /// Has a message that is pending behind the mask sent to `sink`. There is no other way to
    /// clear it: many controllers keep it although its cause is gone.
    pub fn discard_pending(&self, HostPhys(sink): HostPhys) {
        if let (Some(Mask::Table { control }), Some(MsiX { entry, .. })) = (self.mask, &self.msi_x)
        {
            let address = entry.read_address(ADDRESS);
            entry.write_address(ADDRESS, sink);
            entry.write(CONTROL, control & !MASKED);
            // A read cannot overtake the write before it.
            entry.write(CONTROL, entry.read(CONTROL) | MASKED);
            entry.write_address(ADDRESS, address);
        }
    }

    pub fn unmask(&mut self, controller: &Controller<R>) {
        match (self.mask.take(), &self.msi_x) {
            (Some(Mask::Table { control }), Some(msi_x)) => msi_x.entry.write(CONTROL, control),
            (Some(Mask::Controller { masked }), _) if masked & self.bit == 0 => {
                let block = &controller.block;
                block.write(regs::UNMASK_INTERRUPTS, self.bit);
            }
            _ => {}
        }
    }

    /// The vector's entry in the table, if the guest has turned MSI-X on.
    fn entry(&self) -> Option<&Block<R>> {
        let msi_x = self.msi_x.as_ref()?;
        (msi_x.capability.read(HEADER) & MSI_X_ENABLED != 0).then_some(&msi_x.entry)
    }
}
