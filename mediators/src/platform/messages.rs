//! The state of a function's message-signalled interrupts, MSI and MSI-X (PCI 3.0, 6.8).
//!
//! Pending bits cannot be written. A device's own module raises its interrupts again.

use alloc::vec::Vec;

use bitflags::bitflags;
use lostwax_hal::Width::{Dword, Word};
use lostwax_hal::{Board, Registers};

use super::configuration::{ALL, State};
use crate::pci::{self, MSI, MSI_CONTROL, MSI_X, MsiControl};
use crate::register::{Block, Register};

const MSI_ADDRESS: usize = 0x04;

const MSI_X_CONTROL: Register<TableControl> = Register::at(0x02);
/// An offset, whose low bits are the number of a BAR.
const MSI_X_TABLE: Register = Register::at(0x04);
const TABLE_BAR: u32 = 0b111;

bitflags! {
    struct TableControl: u16 {
        const LAST_VECTOR = 0x7FF;
        const MASK_ALL = 1 << 14;
        const ENABLE = 1 << 15;
    }
}

/// An entry of the table: the two halves of the address, the data, and last the mask.
pub type Vector = [u32; 4];

pub fn are_on<R: Registers + Clone>(config: &R) -> bool {
    pci::capabilities(config, MSI).any(|it| it.get(MSI_CONTROL).contains(MsiControl::ENABLE))
        || pci::capabilities(config, MSI_X).any(|it| has_table_on(&it))
}

pub fn save_vectors<B: Board>(board: &B, config: &B::Registers) -> Vec<Vector> {
    let capability = pci::capabilities(config, MSI_X).find(has_table_on);
    let Some((table, count)) = capability.and_then(|it| table(board, &it)) else {
        return Vec::new();
    };
    let vector = |n| core::array::from_fn(|word| table.read(n * size_of::<Vector>() + 4 * word));
    (0..count).map(vector).collect()
}

/// The function must answer at its BARs.
pub fn restore<B: Board>(board: &B, config: &B::Registers, state: &State, vectors: &[Vector]) {
    if let Some(msi) = pci::capabilities(config, MSI).next() {
        let control = msi.get(MSI_CONTROL);
        let address_words = 1 + usize::from(control.contains(MsiControl::WIDE_ADDRESS));
        let data = MSI_ADDRESS + 4 * address_words;
        for offset in (MSI_ADDRESS..data).step_by(4) {
            state.put(&msi, (offset, Dword, ALL));
        }
        state.put(&msi, (data, Word, ALL));
        if control.contains(MsiControl::MASKABLE) {
            state.put(&msi, (data + 4, Dword, ALL));
        }
        state.put(&msi, (MSI_CONTROL.offset, Word, ALL));
    }
    if let Some(msi_x) = pci::capabilities(config, MSI_X).next() {
        if let Some((table, count)) = table(board, &msi_x).filter(|_| !vectors.is_empty()) {
            // Some functions let their table be written only while MSI-X is on.
            msi_x.set(MSI_X_CONTROL, TableControl::ENABLE | TableControl::MASK_ALL);
            for (n, &word) in vectors.iter().take(count).flatten().enumerate() {
                table.write(4 * n, word);
            }
        }
        state.put(&msi_x, (MSI_X_CONTROL.offset, Word, ALL));
    }
}

fn has_table_on(msi_x: &Block<impl Registers>) -> bool {
    msi_x.get(MSI_X_CONTROL).contains(TableControl::ENABLE)
}

/// With the number of its vectors.
fn table<B: Board>(board: &B, msi_x: &Block<B::Registers>) -> Option<(B::Registers, usize)> {
    let place = msi_x.read(MSI_X_TABLE);
    let bar = pci::memory_bar(&msi_x.registers, (place & TABLE_BAR) as u8)?;
    let start = bar + u64::from(place & !TABLE_BAR);
    let count = usize::from((msi_x.get(MSI_X_CONTROL) & TableControl::LAST_VECTOR).bits()) + 1;
    let bytes = (count * size_of::<Vector>()) as u64;
    Some((board.mapped(start..start + bytes), count))
}
