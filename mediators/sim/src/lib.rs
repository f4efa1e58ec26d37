//! Simulated hardware, and mocks of everything else around a mediator.
//!
//! Register maps and layouts are spelled out again from the manuals, so that a wrong constant in
//! the product cannot agree with itself.

pub mod ahci;
pub mod ata;
pub mod board;
pub mod clock;
pub mod contents;
pub mod dma;
pub mod function;
pub mod gate;
pub mod ide;
pub mod medium;
pub mod net;
pub mod nvme;
pub mod ram;
pub mod resident;
pub mod rig;
pub mod script;

/// The little-endian number in up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    let from_the_top = bytes.iter().rev();
    from_the_top.fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Bytes that differ with `seed`, and do not repeat from one sector to the next.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let byte = |n| (seed % 251 + n % 251) as u8;
    (0..length as u64).map(byte).collect()
}
