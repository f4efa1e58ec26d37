//! A PCI function, as its driver reaches it.

use core::ops::Range;

/// The size of one access to a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    Byte = 1,
    Word = 2,
    Dword = 4,
}

impl Width {
    pub fn bytes(self) -> usize {
        self as usize
    }

    /// All ones in the bytes of a value that an access moves.
    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - 8 * self.bytes())
    }
}

/// A device's registers, in memory or at ports, by byte offset.
///
/// An access must be aligned to its width. One that is not, or that lies outside the block, is
/// answered as an absent device would: it reads as all ones, and writes nothing.
pub trait Registers {
    fn load(&self, offset: usize, width: Width) -> u32;

    /// Ordered after every earlier write to a [`DmaBuffer`](crate::DmaBuffer).
    fn store(&self, offset: usize, width: Width, value: u32);

    fn read(&self, offset: usize) -> u32 {
        self.load(offset, Width::Dword)
    }

    fn write(&self, offset: usize, value: u32) {
        self.store(offset, Width::Dword, value);
    }
}

/// Where a block of a function's registers is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Window {
    /// What the nth base address register maps, be it memory or ports.
    Bar(u8),
    /// Ports that the function claims with no BAR, as a legacy IDE channel does.
    Ports(Range<u16>),
}

/// A PCI function whose decoding and bus mastering the firmware has turned on.
pub trait PciFunction {
    type Registers: Registers + Clone + 'static;

    /// The first 256 bytes of its configuration space.
    fn config(&self) -> Self::Registers;

    /// The registers stay reachable through the result if the guest moves their BAR.
    fn window(&self, window: Window) -> Option<Self::Registers>;
}
