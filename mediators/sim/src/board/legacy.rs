//! The ISA devices and the IO-APIC, as far as they hold settings. Two are equal if they are set alike.

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pic {
    words: [u8; 4],
    /// The index of the initialization word that comes next, or 0.
    awaited: usize,
    mask: u8,
    levels: u8,
    reads_in_service: bool,
    pub in_service: u8,
}

impl Pic {
    fn command(&mut self, value: Option<u8>) -> u8 {
        match value {
            Some(value) if value & 0x10 != 0 => {
                *self = Self {
                    words: [value, 0, 0, 0],
                    awaited: 1,
                    levels: self.levels,
                    ..Self::default()
                };
            }
            Some(value) if value & 0x0A == 0x0A => self.reads_in_service = value & 1 != 0,
            _ => {}
        }
        // The timer's request is always there.
        if self.reads_in_service {
            self.in_service
        } else {
            1
        }
    }

    fn data(&mut self, value: Option<u8>) -> u8 {
        match (value, self.awaited) {
            (None, _) => {}
            (Some(value), 0) => self.mask = value,
            (Some(value), n) => {
                self.words[n] = value;
                let wanted = [false, false, self.words[0] & 2 == 0, self.words[0] & 1 != 0];
                self.awaited = (n + 1..4).find(|&next| wanted[next]).unwrap_or(0);
            }
        }
        self.mask
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Counter {
    control: u8,
    count: u16,
    low: Option<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Uart {
    divisor: [u8; 2],
    registers: [u8; 8],
    pub transmitter_interrupts: bool,
}

impl Uart {
    fn access(&mut self, at: usize, value: Option<u8>) -> u8 {
        match (at, value) {
            (0 | 1, _) if self.registers[3] & 0x80 != 0 => {
                return cell(&mut self.divisor[at], value);
            }
            (1, Some(value)) if (value ^ self.registers[1]) & 2 != 0 => {
                self.transmitter_interrupts = value & 2 != 0;
            }
            (2, None) => {
                let id = 1 + u8::from(std::mem::take(&mut self.transmitter_interrupts));
                return id | ((self.registers[2] & 1) * 0xC0);
            }
            _ => {}
        }
        cell(&mut self.registers[at], value)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Legacy {
    pub pics: [Pic; 2],
    counters: [Counter; 3],
    system_control: u8,
    rtc_index: u8,
    pub rtc: [u8; 14],
    pub uart: Uart,
    keyboard_command_byte: u8,
    keyboard_awaits_byte: bool,
    keyboard_output: Option<u8>,
}

fn cell<T: Copy>(cell: &mut T, value: Option<T>) -> T {
    *cell = value.unwrap_or(*cell);
    *cell
}

impl Legacy {
    pub(super) fn access(&mut self, port: u16, value: Option<u8>) -> Option<u8> {
        match (port, value) {
            (0x20 | 0xA0, _) => return Some(self.pics[usize::from(port >> 7)].command(value)),
            (0x21 | 0xA1, _) => return Some(self.pics[usize::from(port >> 7)].data(value)),
            (0x4D0 | 0x4D1, _) => {
                return Some(cell(&mut self.pics[usize::from(port & 1)].levels, value));
            }
            (0x43, Some(control)) if control < 0xC0 && control & 0x30 != 0 => {
                self.counters[usize::from(control >> 6)] = Counter {
                    control,
                    ..Counter::default()
                };
            }
            (0x40..=0x42, Some(byte)) => {
                let counter = &mut self.counters[usize::from(port & 3)];
                match (counter.control >> 4 & 3, counter.low.take()) {
                    (3, None) => counter.low = Some(byte),
                    (1, _) => counter.count = byte.into(),
                    (_, low) => counter.count = u16::from_le_bytes([low.unwrap_or(0), byte]),
                }
            }
            (0x61, _) => return Some(cell(&mut self.system_control, value)),
            (0x70, Some(index)) => self.rtc_index = index,
            (0x71, _) => {
                return Some(cell(
                    self.rtc.get_mut(usize::from(self.rtc_index & 0x7F))?,
                    value,
                ));
            }
            (0x3F8..=0x3FF, _) => return Some(self.uart.access(usize::from(port & 7), value)),
            (0x64, None) => return Some(self.keyboard_output.is_some().into()),
            (0x64, Some(0x20)) => self.keyboard_output = Some(self.keyboard_command_byte),
            (0x64, Some(0x60)) => self.keyboard_awaits_byte = true,
            (0x60, None) => return self.keyboard_output.take(),
            (0x60, Some(byte)) if std::mem::take(&mut self.keyboard_awaits_byte) => {
                self.keyboard_command_byte = byte;
            }
            _ => {}
        }
        None
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IoApic {
    selected: u32,
    registers: [u32; 0x40],
}

impl Default for IoApic {
    fn default() -> Self {
        Self {
            selected: 0,
            registers: [0; 0x40],
        }
    }
}

impl IoApic {
    pub(super) fn access(&mut self, at: u64, value: Option<u32>) -> u32 {
        match (at, self.selected as usize) {
            (0, _) => cell(&mut self.selected, value.map(|it| it & 0xFF)),
            (_, 1) => 0x0017_0020,
            (_, index) => self
                .registers
                .get_mut(index)
                .map_or(0, |it| cell(it, value)),
        }
    }
}
