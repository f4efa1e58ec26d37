//! ACPI's sleep register (ACPI 6.5, 4.8.3.2.1).
//!
//! A machine wakes from its sleep at an address that the OS has chosen, with no hypervisor and with
//! all of our memory as it was. So every sleep becomes a power-off.

const TYPE_SHIFT: u32 = 2;
const TYPE: u8 = 0b111 << TYPE_SHIFT;
const ENABLE: u8 = 1 << 5;

// AML's opcodes (20.3).
const PACKAGE: u8 = 0x12;
const BYTE_PREFIX: u8 = 0x0A;
const WORD_PREFIX: u8 = 0x0B;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sleep {
    /// That of the control register's second byte, which has the type and the enable bit.
    pub port: u16,
    /// The type that is soft off, if the firmware's tables say it plainly.
    pub off: Option<u8>,
}

impl Sleep {
    /// What to write in place of a guest's value, or `None` if the machine must be reset instead.
    pub fn vet(self, port: u16, width: u8, value: u32) -> Option<u32> {
        let mut bytes = value.to_le_bytes();
        let at = usize::from(self.port.wrapping_sub(port));
        if at < width.into() && bytes[at] & ENABLE != 0 {
            bytes[at] = bytes[at] & !TYPE | self.off? << TYPE_SHIFT & TYPE;
        }
        Some(u32::from_le_bytes(bytes))
    }
}

/// The first element of the package `_S5` (7.4.2).
pub fn off_type(aml: &[u8]) -> Option<u8> {
    aml.windows(9).find_map(|code| match *code {
        // After the opcode come a length of one byte, and a count.
        [b'_', b'S', b'5', b'_', PACKAGE, ..0x40, _, first, second] => match first {
            0 | 1 => Some(first),
            BYTE_PREFIX | WORD_PREFIX => Some(second),
            _ => None,
        },
        _ => None,
    })
}
