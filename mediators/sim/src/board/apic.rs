//! A local APIC with six local vectors. In x2APIC mode it panics where a real one faults.

use std::cell::RefCell;

use lostwax_hal::{Registers, Width};

pub struct Apic {
    is_x2apic: bool,
    registers: RefCell<[u32; 0x40]>,
}

impl Apic {
    /// As after INIT.
    pub fn new(is_x2apic: bool) -> Self {
        let mut registers = [0; 0x40];
        registers[0x03] = 0x0005_0014;
        registers[0x0F] = 0xFF;
        registers[0x32..0x38].fill(1 << 16);
        let registers = RefCell::new(registers);
        Self {
            is_x2apic,
            registers,
        }
    }

    pub fn request(&self, vector: usize, is_level: bool) {
        let mut registers = self.registers.borrow_mut();
        registers[0x20 + vector / 32] |= 1 << (vector % 32);
        registers[0x18 + vector / 32] |= u32::from(is_level) << (vector % 32);
    }

    pub fn serve(&self, vector: usize) {
        self.registers.borrow_mut()[0x10 + vector / 32] |= 1 << (vector % 32);
    }

    pub fn requested(&self) -> Vec<usize> {
        let is_set = |n: &usize| self.read(0x200 + n / 32 * 0x10) >> (n % 32) & 1 != 0;
        (0..256).filter(is_set).collect()
    }
}

impl Registers for Apic {
    fn load(&self, offset: usize, _: Width) -> u32 {
        assert!(offset != 0x2F0, "it has no vector for machine checks");
        assert!(!self.is_x2apic || !matches!(offset, 0xE0 | 0x310));
        self.registers.borrow()[offset / 0x10]
    }

    fn store(&self, offset: usize, _: Width, value: u32) {
        let allowed = match offset {
            0x80 | 0x3F0 => 0xFF,
            0xF0 => 0x1FF,
            0x320 => 0x7_00FF,
            0x330 | 0x340 => 0x1_07FF,
            0x350 | 0x360 => 0x1_A7FF,
            0x370 => 0x1_00FF,
            0x380 => u32::MAX,
            0x3E0 => 0xB,
            _ => 0,
        };
        assert!(!self.is_x2apic || value & !allowed == 0, "{offset:#x}");
        let is_enabled = self.read(0xF0) & 0x100 != 0;
        let is_to_self = match self.is_x2apic {
            true => offset == 0x3F0,
            false => offset == 0x300 && value >> 18 == 1,
        };
        if is_to_self && is_enabled {
            return self.request(value as usize & 0xFF, false);
        }
        let mut registers = self.registers.borrow_mut();
        match offset {
            0xB0 => {
                if let Some(word) = registers[0x10..0x18].iter_mut().rfind(|word| **word != 0) {
                    *word ^= 1 << word.ilog2();
                }
            }
            0x320..=0x370 if !is_enabled => registers[offset / 0x10] = value | 1 << 16,
            _ => registers[offset / 0x10] = value,
        }
    }
}
