//! An RTL8139C+ in its C+ mode. Names are those of Realtek's datasheet.

use std::iter;

use lostwax_hal::{Registers, Width, Window};

use super::{Card, FCS, MAC, Rom, State, fill, is_broadcast, is_multicast, read, write};
use crate::function::Function;
use crate::number;

/// The PCI revision.
pub const C_PLUS: u8 = 0x20;

const IDR0: usize = 0x00;
const IDR4: usize = 0x04;
const MAR0: usize = 0x08;
const MAR4: usize = 0x0C;
const TNPDS: usize = 0x20;
const CR: usize = 0x37;
const IMR: usize = 0x3C;
const ISR: usize = 0x3E;
const TCR: usize = 0x40;
const RCR: usize = 0x44;
const TPPOLL: usize = 0xD9;
const CPCR: usize = 0xE0;
const RDSAR: usize = 0xE4;
const ETTHR: usize = 0xEC;

/// No register: added to a ring's, the index of its next descriptor.
const NEXT: usize = 0x100;

const CR_TE: u32 = 1 << 2;
const CR_RE: u32 = 1 << 3;
const CR_RST: u32 = 1 << 4;
const ISR_RDU: u32 = 1 << 4;
const RCR_APM: u32 = 1 << 1;
const RCR_AM: u32 = 1 << 2;
const RCR_AB: u32 = 1 << 3;
const TPPOLL_NPQ: u32 = 1 << 6;
const CPCR_RX_TX: u32 = 0b11;
const CPCR_DAC: u32 = 1 << 4;
const CPCR_RXVLAN: u32 = 1 << 6;

const OWN: u32 = 1 << 31;
const EOR: u32 = 1 << 30;
const FS: u32 = 1 << 29;
const LS: u32 = 1 << 28;
const RES: u32 = 1 << 20;

#[derive(Clone)]
pub struct Realtek {
    state: State,
    revision: u8,
}

/// A descriptor that the card owns.
struct Owned {
    at: u64,
    flags: u32,
    buffer: u64,
}

impl Owned {
    fn release(&self, status: u32) {
        write(self.at, &(self.flags & EOR | status).to_le_bytes());
    }
}

impl Realtek {
    pub fn new(revision: u8) -> Self {
        let state = State::default();
        state.set(IDR0, number(&MAC[..4]) as u32);
        state.set(IDR4, number(&MAC[4..]) as u32);
        state.set(MAR0, u32::MAX);
        state.set(MAR4, u32::MAX);
        for (register, value) in [(CR, CR_RE | CR_TE), (IMR, 0x7F), (RDSAR + NEXT, 5)] {
            state.set(register, value);
        }
        Self { state, revision }
    }

    /// Uses up a ring's next descriptor, if its unit is on and the card owns it.
    fn take(&self, ring: usize, unit: u32) -> Option<Owned> {
        let state = &self.state;
        if !state.has(CR, unit) {
            return None;
        }
        assert!(state.has(CPCR, CPCR_RX_TX | CPCR_DAC), "not in C+ mode");
        assert!(state.wide(ring).is_multiple_of(256), "an unaligned ring");
        let next = state.get(ring + NEXT);
        assert!(next < 64, "a ring of more than 64 descriptors");
        let at = state.wide(ring) + 16 * u64::from(next);
        let descriptor = read(at, 16);
        let (flags, buffer) = (number(&descriptor[..4]) as u32, number(&descriptor[8..]));
        (flags & OWN != 0).then(|| {
            assert_eq!(descriptor[4..8], [0; 4], "a tag would be added");
            state.set(ring + NEXT, if flags & EOR == 0 { next + 1 } else { 0 });
            Owned { at, flags, buffer }
        })
    }
}

impl Card for Realtek {
    fn function(&self) -> Function {
        let config = Rom([&[0; 8][..], &[self.revision]].concat());
        Function::default()
            .with_config(config)
            .with(Window::Bar(1), self.clone())
    }

    fn state(&self) -> &State {
        &self.state
    }

    fn arrive(&self, frame: &[u8], damaged: bool) -> bool {
        let state = &self.state;
        assert!(!state.has(CPCR, CPCR_RXVLAN), "tags would be stripped");
        let wanted = match is_broadcast(frame) {
            true => state.has(RCR, RCR_AB),
            false if is_multicast(frame) => {
                state.has(RCR, RCR_AM) && state.wide(MAR0) >> (crc(&frame[..6]) >> 26) & 1 == 1
            }
            false => state.has(RCR, RCR_APM) && frame.starts_with(&MAC),
        };
        if !wanted || state.has(ISR, ISR_RDU) {
            return false;
        }
        let bytes = [frame, FCS].concat();
        let error = if damaged || bytes.len() > 4096 {
            RES
        } else {
            0
        };
        let (mut rest, mut first) = (&bytes[..], FS);
        while !rest.is_empty() {
            let Some(owned) = self.take(RDSAR, CR_RE) else {
                state.set(ISR, ISR_RDU);
                return false;
            };
            let size = (owned.flags & 0x1FFF) as usize;
            assert!(
                size > 0 && size.is_multiple_of(8),
                "a buffer of {size} bytes"
            );
            let piece = rest.split_off(..size.min(rest.len())).unwrap();
            fill(owned.buffer, size, piece);
            let last = if rest.is_empty() { LS | error } else { 0 };
            owned.release(first | last | piece.len() as u32);
            first = 0;
        }
        true
    }

    fn send(&self) -> Vec<Vec<u8>> {
        let polled = self.state.has(TPPOLL, TPPOLL_NPQ);
        self.state.set(TPPOLL, 0);
        let descriptors = iter::from_fn(|| polled.then(|| self.take(TNPDS, CR_TE))?);
        let send = |owned: Owned| {
            assert_eq!(
                owned.flags & !(OWN | EOR | 0xFFFF),
                FS | LS,
                "not a plain frame"
            );
            assert_eq!(self.state.get(TCR) >> 24 & 3, 3, "a gap that is not IEEE's");
            owned.release(FS | LS);
            read(owned.buffer, (owned.flags & 0xFFFF) as usize)
        };
        descriptors.map(send).collect()
    }

    fn lie(&self, status: u64) {
        if let Some(owned) = self.take(RDSAR, CR_RE) {
            write(owned.at, &(status & !u64::from(OWN)).to_le_bytes());
        }
    }

    fn is_running(&self) -> bool {
        self.state.get(CR) & (CR_RE | CR_TE) != 0
    }

    fn may_interrupt(&self) -> bool {
        self.state.get(IMR) != 0
    }
}

/// Ethernet's shift register, which takes each byte's lowest bit first.
fn crc(bytes: &[u8]) -> u32 {
    let bits = bytes
        .iter()
        .flat_map(|byte| (0..8).map(move |n| byte >> n & 1));
    bits.fold(u32::MAX, |crc, bit| {
        crc << 1 ^ ((crc >> 31 ^ u32::from(bit)) * 0x04C1_1DB7)
    })
}

fn width_of(register: usize) -> Width {
    match register {
        CR | TPPOLL | ETTHR => Width::Byte,
        IMR | ISR | CPCR => Width::Word,
        _ => Width::Dword,
    }
}

impl Registers for Realtek {
    fn load(&self, offset: usize, width: Width) -> u32 {
        assert_eq!(width, width_of(offset));
        self.state.get(offset)
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        assert_eq!(width, width_of(offset));
        let state = &self.state;
        state.writes.update(|writes| writes + 1);
        match offset {
            // It keeps the address, the interrupt mask and the settings.
            CR if value & CR_RST != 0 && !state.wedged.get() => {
                for register in [CR, ISR, TPPOLL, RDSAR + NEXT, TNPDS + NEXT] {
                    state.set(register, 0);
                }
            }
            CPCR => {
                state.set(CPCR, value);
                state.set(TNPDS, 0xBAD);
            }
            TCR if !state.has(CR, CR_TE) => {}
            ISR => state.set(ISR, state.get(ISR) & !value),
            _ => state.set(offset, value),
        }
    }
}
