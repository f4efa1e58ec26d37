//! The guest's memory, which starts at address 0.

use std::cell::RefCell;
use std::rc::Rc;

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory};

use crate::dma;

pub const RAM_BYTES: u64 = 0x2_0000;

#[derive(Clone)]
pub struct Ram {
    bytes: Rc<RefCell<Vec<u8>>>,
    mirror: Rc<RefCell<Option<Ram>>>,
}

impl Default for Ram {
    fn default() -> Self {
        Self::new()
    }
}

impl Ram {
    pub fn new() -> Self {
        Self {
            bytes: Rc::new(RefCell::new(vec![0; RAM_BYTES as usize])),
            mirror: Rc::default(),
        }
    }

    /// Makes the other a copy, which then takes every write but a bus master's.
    pub fn mirror(&self, other: Option<&Self>) {
        self.mirror.replace(other.cloned());
        self.reflect(0, RAM_BYTES as usize);
    }

    pub fn first_difference(&self, other: &Self) -> Option<usize> {
        let (ours, theirs) = (self.bytes.borrow(), other.bytes.borrow());
        ours.iter().zip(&*theirs).position(|(a, b)| a != b)
    }

    pub fn get(&self, address: u64, length: usize) -> Vec<u8> {
        self.bytes.borrow()[address as usize..][..length].to_vec()
    }

    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.bytes.borrow_mut()[address as usize..][..bytes.len()].copy_from_slice(bytes);
        self.reflect(address, bytes.len());
    }

    /// A bus master's access, which reaches the hypervisor's buffers too.
    pub fn dma<T>(&self, at: u64, length: usize, with: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        match at < RAM_BYTES {
            true => self.access(GuestPhys(at), length, with).ok(),
            false => dma::access(at, length, with),
        }
    }

    fn reflect(&self, address: u64, length: usize) {
        if let Some(mirror) = &*self.mirror.borrow() {
            mirror.put(address, &self.get(address, length));
        }
    }

    fn access<T>(
        &self,
        address: GuestPhys,
        length: usize,
        with: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T, NotGuestMemory> {
        let range = address.0 as usize..address.plus(length as u64).0 as usize;
        let mut bytes = self.bytes.borrow_mut();
        bytes.get_mut(range).map(with).ok_or(NotGuestMemory)
    }
}

impl GuestMemory for Ram {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        self.access(address, into.len(), |bytes| into.copy_from_slice(bytes))
    }

    fn write(&self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.access(address, from.len(), |bytes| bytes.copy_from_slice(from))?;
        self.reflect(address.0, from.len());
        Ok(())
    }

    fn replace(&self, address: GuestPhys, expected: u64, new: u64) -> Result<bool, NotGuestMemory> {
        assert!(address.0.is_multiple_of(8), "an unaligned atomic");
        self.access(address, 8, |word| {
            let matches = *word == expected.to_le_bytes();
            if matches {
                word.copy_from_slice(&new.to_le_bytes());
            }
            matches
        })
        .inspect(|_| self.reflect(address.0, 8))
    }
}
