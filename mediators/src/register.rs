//! Registers with names and types.

use core::marker::PhantomData;

use bitflags::Flags;
use lostwax_hal::Registers;

/// The register at `offset` in its block, which holds a `T`.
#[derive(PartialEq, Eq)]
pub(crate) struct Register<T = u32> {
    pub offset: usize,
    value: PhantomData<T>,
}

impl<T> Register<T> {
    pub const fn at(offset: usize) -> Self {
        let value = PhantomData;
        Self { offset, value }
    }
}

/// A device's registers from `base` on.
pub(crate) struct Block<R> {
    pub registers: R,
    pub base: usize,
}

impl<R: Registers> Block<R> {
    pub fn read<T>(&self, register: Register<T>) -> u32 {
        self.registers.read(self.base + register.offset)
    }

    pub fn write<T>(&self, register: Register<T>, value: u32) {
        self.registers.write(self.base + register.offset, value);
    }

    /// Bits without a name are kept, so that the value can be changed and written back.
    pub fn get<T: Flags<Bits = u32>>(&self, register: Register<T>) -> T {
        T::from_bits_retain(self.read(register))
    }

    pub fn set<T: Flags<Bits = u32>>(&self, register: Register<T>, value: T) {
        self.write(register, value.bits());
    }

    /// Reads an address that takes two registers, the low half first.
    pub fn read_address(&self, register: Register<u64>) -> u64 {
        let offset = self.base + register.offset;
        u64::from(self.registers.read(offset)) | u64::from(self.registers.read(offset + 4)) << 32
    }

    pub fn write_address(&self, register: Register<u64>, address: u64) {
        let offset = self.base + register.offset;
        self.registers.write(offset, address as u32);
        self.registers.write(offset + 4, (address >> 32) as u32);
    }
}
