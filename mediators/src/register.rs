//! Registers with names and types.

use core::marker::PhantomData;

use bitflags::Flags;
use lostwax_hal::{Registers, Width};

/// What one access moves.
pub(crate) trait Word: Into<u32> {
    const WIDTH: Width;

    fn truncate(value: u32) -> Self;
}

macro_rules! words {
    ($($word:ty: $width:ident),*) => {$(
        impl Word for $word {
            const WIDTH: Width = Width::$width;

            fn truncate(value: u32) -> Self {
                value as Self
            }
        }
    )*};
}

words!(u8: Byte, u16: Word, u32: Dword);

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
#[derive(Clone)]
pub(crate) struct Block<R> {
    pub registers: R,
    pub base: usize,
}

impl<R: Registers> Block<R> {
    pub fn new(registers: R) -> Self {
        Self { registers, base: 0 }
    }

    pub fn read<T>(&self, register: Register<T>) -> u32 {
        self.registers.read(self.base + register.offset)
    }

    pub fn write<T>(&self, register: Register<T>, value: u32) {
        self.registers.write(self.base + register.offset, value);
    }

    /// Reads a register that is as wide as its type.
    pub fn load<T: Word>(&self, register: Register<T>) -> T {
        T::truncate(self.registers.load(self.base + register.offset, T::WIDTH))
    }

    pub fn store<T: Word>(&self, register: Register<T>, value: T) {
        let offset = self.base + register.offset;
        self.registers.store(offset, T::WIDTH, value.into());
    }

    /// Bits without a name are kept, so that the value can be changed and written back.
    pub fn get<T: Flags<Bits: Word>>(&self, register: Register<T>) -> T {
        T::from_bits_retain(self.load(Register::at(register.offset)))
    }

    pub fn set<T: Flags<Bits: Word>>(&self, register: Register<T>, value: T) {
        self.store(Register::at(register.offset), value.bits());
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
