//! A guest's memory and CPU to test against.

use std::cell::RefCell;

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory};
use lostwax_x86::paging::{PAGE, index};
use lostwax_x86::state::{GuestState, Segment};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};

pub const PRESENT: u64 = 1;
pub const HUGE: u64 = 1 << 7;
pub const GLOBAL: u64 = 1 << 8;

pub const ROOT: u64 = 0x1000;

pub struct Memory {
    bytes: RefCell<Vec<u8>>,
    next_table: u64,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            bytes: RefCell::new(vec![0; 4 << 20]),
            next_table: ROOT + PAGE,
        }
    }

    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.write(GuestPhys(address), bytes).unwrap();
    }

    pub fn snapshot(&self) -> Vec<u8> {
        self.bytes.borrow().clone()
    }

    /// Puts `entry` at `leaf_level` of tables that have `levels`.
    pub fn map(&mut self, levels: u32, leaf_level: u32, linear: u64, entry: u64) {
        let mut table = ROOT;
        for level in (leaf_level + 1..=levels).rev() {
            let at = table + 8 * index(linear, level) as u64;
            if self.load::<u64>(GuestPhys(at)) == Ok(0) {
                self.put(at, &(self.next_table | PRESENT).to_le_bytes());
                self.next_table += PAGE;
            }
            table = self.load::<u64>(GuestPhys(at)).unwrap() - PRESENT;
        }
        self.put(
            table + 8 * index(linear, leaf_level) as u64,
            &entry.to_le_bytes(),
        );
    }
}

impl GuestMemory for Memory {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let bytes = self.bytes.borrow();
        let from = bytes.get(address.0 as usize..address.plus(into.len() as u64).0 as usize);
        from.map(|from| into.copy_from_slice(from))
            .ok_or(NotGuestMemory)
    }

    fn write(&self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory> {
        let mut bytes = self.bytes.borrow_mut();
        let into = bytes.get_mut(address.0 as usize..address.plus(from.len() as u64).0 as usize);
        into.map(|into| into.copy_from_slice(from))
            .ok_or(NotGuestMemory)
    }

    fn replace(&self, address: GuestPhys, expected: u64, new: u64) -> Result<bool, NotGuestMemory> {
        let same = self.load::<u64>(address)? == expected;
        if same {
            self.write(address, &new.to_le_bytes())?;
        }
        Ok(same)
    }
}

pub fn real_mode() -> GuestState {
    GuestState::after_startup(0, 0, 0)
}

pub fn long_mode(levels: u32) -> GuestState {
    let mut state = real_mode();
    state.cs = Segment::from_descriptor(0x10, 0x00AF_9B00_0000_FFFF);
    state.cr0 |= Cr0Flags::PROTECTED_MODE_ENABLE | Cr0Flags::PAGING;
    state.cr3 = ROOT;
    state.cr4 = Cr4Flags::PHYSICAL_ADDRESS_EXTENSION;
    state.cr4.set(Cr4Flags::L5_PAGING, levels == 5);
    state.efer = EferFlags::LONG_MODE_ENABLE | EferFlags::LONG_MODE_ACTIVE;
    state
}
