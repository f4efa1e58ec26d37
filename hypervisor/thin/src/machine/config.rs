//! PCI configuration space, by the pair of ports that every machine has.

use core::fmt;
use core::ops::Range;

use lostwax_hal::{Registers, Width};
use spin::mutex::SpinMutex;

use super::ports::{input, output};

pub const ADDRESS_PORT: u16 = 0xCF8;
pub const DATA_PORTS: Range<u16> = 0xCFC..0xD00;

const ADDRESS_ENABLE: u32 = 1 << 31;
pub const CONVENTIONAL_BYTES: usize = 256;

/// All CPUs share the address port. The guest's writes to it take this lock too, so an access goes
/// to the function that was checked.
static PORTS: SpinMutex<()> = SpinMutex::new(());

/// A function's place in PCI segment 0: bus, device and function, in 8, 5 and 3 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PciAddress(pub u16);

impl PciAddress {
    pub fn bus(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// Function 0 of the same device.
    pub fn first_function(self) -> Self {
        Self(self.0 & !0b111)
    }

    fn with_register<T>(
        self,
        offset: usize,
        width: Width,
        access: impl FnOnce(u16) -> T,
    ) -> Option<T> {
        if offset >= CONVENTIONAL_BYTES || !offset.is_multiple_of(width.bytes()) {
            return None;
        }
        let ours = ADDRESS_ENABLE | u32::from(self.0) << 8 | offset as u32 & 0xFC;
        let _lock = PORTS.lock();
        // SAFETY: the port only names a register, and gets the guest's value back.
        unsafe {
            let guests = input(ADDRESS_PORT, Width::Dword);
            output(ADDRESS_PORT, Width::Dword, ours);
            let result = access(DATA_PORTS.start + offset as u16 % 4);
            output(ADDRESS_PORT, Width::Dword, guests);
            Some(result)
        }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:02x}:{:02x}.{}",
            self.bus(),
            self.0 >> 3 & 0x1F,
            self.0 & 0b111
        )
    }
}

impl Registers for PciAddress {
    fn load(&self, offset: usize, width: Width) -> u32 {
        // SAFETY: we only hold the addresses of functions that we use.
        let loaded = self.with_register(offset, width, |port| unsafe { input(port, width) });
        loaded.unwrap_or(width.mask())
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        // SAFETY: as above.
        self.with_register(offset, width, |port| unsafe { output(port, width, value) });
    }
}

/// What the guest has last written to the address port.
pub fn latch() -> u32 {
    let _lock = PORTS.lock();
    // SAFETY: reading this port changes nothing.
    unsafe { input(ADDRESS_PORT, Width::Dword) }
}

pub fn set_latch(address: u32) {
    let _lock = PORTS.lock();
    // SAFETY: the port only names a register.
    unsafe { output(ADDRESS_PORT, Width::Dword, address) }
}

/// Runs `access` with the function and the offset that the guest has named, which cannot change
/// meanwhile.
pub fn with_guests_address<T>(access: impl FnOnce(Option<(PciAddress, usize)>) -> T) -> T {
    let _lock = PORTS.lock();
    // SAFETY: reading this port changes nothing.
    let address = unsafe { input(ADDRESS_PORT, Width::Dword) };
    // They are to be zeros, but some chipsets add them to the register's offset.
    if address & 0b11 != 0 {
        // SAFETY: the port only names a register.
        unsafe { output(ADDRESS_PORT, Width::Dword, address & !0b11) };
    }
    // AMD's chipsets take the upper bits of an extended register from bits 24 to 27.
    let offset = (address & 0xFC | address >> 16 & 0xF00) as usize;
    access((address & ADDRESS_ENABLE != 0).then_some((PciAddress((address >> 8) as u16), offset)))
}
