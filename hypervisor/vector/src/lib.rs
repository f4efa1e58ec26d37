//! The hypervisor's cipher and hash, in vector registers that it borrows from its guest.
//!
//! The hypervisor is compiled without vector registers, so an exit leaves the guest's in the CPU.
//! Each call here saves them, runs a kernel from ring or BLAKE3, and restores them before it
//! returns. So no other code ever meets them changed, and no key stays in one. XCR0 is the guest's
//! too, and is only read: a call uses the widest [`Unit`] that is on at that moment.
//!
//! All is scalar until [`allow`] is called.

#![no_std]

mod cipher;
mod hash;
mod registers;
mod unit;

pub use cipher::{Cipher, Forged, Nonce, Seal, TooLong};
pub use hash::hash;
pub use unit::{Unit, allow};
