//! PCI configuration space (PCI 3.0, 6.7).

use core::iter;

use lostwax_hal::Registers;

use crate::register::{Block, Register};

const FIRST_CAPABILITY: Register<u8> = Register::at(0x34);
const CAPABILITY_ID: Register<u8> = Register::at(0);
const CAPABILITY_NEXT: Register<u8> = Register::at(1);

/// As many as fit, so that a list that loops comes to an end.
const MAX_CAPABILITIES: usize = 48;

/// A function's capabilities with this id.
pub(crate) fn capabilities<R>(config: &R, id: u8) -> impl Iterator<Item = Block<R>>
where
    R: Registers + Clone,
{
    let block = |base| Block {
        registers: config.clone(),
        base,
    };
    let follow = move |pointer: u8| (pointer != 0).then(|| block(usize::from(pointer & !3)));
    let first = follow(block(0).load(FIRST_CAPABILITY));
    iter::successors(first, move |it| follow(it.load(CAPABILITY_NEXT)))
        .take(MAX_CAPABILITIES)
        .filter(move |it| it.load(CAPABILITY_ID) == id)
}
