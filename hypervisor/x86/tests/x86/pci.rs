use lostwax_hal::{Registers, Width};
use lostwax_x86::pci::{self, Bar, Space, Switch, Switches, Write};

pub struct Config([u8; 256]);

impl Config {
    pub fn with(words: &[(usize, u32)]) -> Self {
        let mut bytes = [0; 256];
        for (offset, word) in words {
            bytes[*offset..][..4].copy_from_slice(&word.to_le_bytes());
        }
        Self(bytes)
    }
}

impl Registers for Config {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let bytes = self.0[offset..][..width.bytes()].iter().rev();
        bytes.fold(0, |value, &byte| value << 8 | u32::from(byte))
    }

    fn store(&self, _: usize, _: Width, _: u32) {
        panic!("nothing here may write");
    }
}

#[test]
fn a_bar_of_64_bits_takes_two_indices() {
    let config = Config::with(&[
        (0x10, 0x0000_400C),
        (0x14, 8),
        (0x18, 0xC045),
        (0x24, 0xFEB0_0000),
    ]);
    let placed: Vec<_> = pci::bars(&config).filter(|bar| bar.start != 0).collect();
    let bar = |index, space, start| Bar {
        index,
        space,
        start,
    };
    assert_eq!(
        placed,
        [
            bar(0, Space::Memory, 0x8_0000_4000),
            bar(2, Space::Ports, 0xC044),
            bar(5, Space::Memory, 0xFEB0_0000)
        ]
    );
}

#[test]
fn powering_down_and_resetting_are_seen_at_any_width() {
    let config = Config::with(&[(0x04, 1 << 20), (0x34, 0x40), (0x40, 0x6001), (0x60, 0x10)]);
    let switches = Switches::find(&config);
    let thrown = |offset, width, value| {
        switches.thrown_by(Write {
            offset,
            width,
            value,
        })
    };
    assert_eq!(thrown(0x44, Width::Word, 3), Some(Switch::Power(false)));
    assert_eq!(thrown(0x44, Width::Dword, 0x100), Some(Switch::Power(true)));
    assert_eq!(thrown(0x68, Width::Word, 0x8000), Some(Switch::Reset));
    assert_eq!(thrown(0x69, Width::Byte, 0x80), Some(Switch::Reset));
    assert_eq!(thrown(0x68, Width::Byte, 0x8080), None);
}

#[test]
fn a_capability_list_that_loops_ends() {
    let config = Config::with(&[(0x04, 1 << 20), (0x34, 0x40), (0x40, 0x4005)]);
    let write = Write {
        offset: 0x44,
        width: Width::Byte,
        value: 3,
    };
    assert_eq!(Switches::find(&config).thrown_by(write), None);
}

#[test]
fn a_placeholder_has_more_functions_and_no_bar() {
    let mut config = Config([0xAA; 256]);
    pci::write_placeholder(0x8086, &mut config.0);
    assert_eq!(
        [0x00, 0x08, 0x0C].map(|at| config.read(at)),
        [0xFFFF_8086, 0xFF00_0000, 0x80_0000]
    );
    assert!(pci::bars(&config).all(|bar| bar.start == 0));
}
