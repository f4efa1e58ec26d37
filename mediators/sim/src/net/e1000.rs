//! An e1000 card that sends only when it is told to. Names are those of Intel's 8254x manual.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use lostwax_hal::{Registers, Width};

use crate::{dma, number};

pub const MAC: [u8; 6] = [0x52, 0x54, 0x00, 0xAB, 0xCD, 0xEF];

pub const CTRL: usize = 0x0000;
pub const IMS: usize = 0x00D0;
const IMC: usize = 0x00D8;
pub const RCTL: usize = 0x0100;
pub const TCTL: usize = 0x0400;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;

const RX: usize = 0x2800;
const TX: usize = 0x3800;
const LEN: usize = 0x08;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;

pub const CTRL_SLU: u32 = 1 << 6;
const CTRL_RST: u32 = 1 << 26;
/// In both RCTL and TCTL.
pub const EN: u32 = 1 << 1;
const RCTL_BAM: u32 = 1 << 15;
const RCTL_SECRC: u32 = 1 << 26;
const RAH_AV: u32 = 1 << 31;

pub const STATUS_DD: u8 = 1 << 0;
pub const STATUS_EOP: u8 = 1 << 1;
const CMD_EOP_IFCS: u8 = 0b11;
const CMD_RS: u8 = 1 << 3;

#[derive(Clone, Default)]
pub struct Card {
    /// Whether a reset never ends.
    pub wedged: Rc<Cell<bool>>,
    registers: Rc<RefCell<BTreeMap<usize, u32>>>,
}

impl Card {
    /// As a firmware's driver may leave it: running, with interrupts on.
    pub fn new() -> Self {
        let card = Self::default();
        card.reset();
        for (register, value) in [(RCTL, EN), (TCTL, EN), (IMS, 0x9D), (RX + HEAD, 5)] {
            card.set(register, value);
        }
        card
    }

    pub fn snapshot(&self) -> BTreeMap<usize, u32> {
        self.registers.borrow().clone()
    }

    /// A frame comes in from the wire. Says whether the card took it.
    pub fn arrive(&self, frame: &[u8]) -> bool {
        self.arrive_with(frame, STATUS_DD | STATUS_EOP, 0)
    }

    pub fn arrive_with(&self, frame: &[u8], status: u8, errors: u8) -> bool {
        let control = self.read(RCTL);
        let wanted = match frame[..6] == [0xFF; 6] {
            true => control & RCTL_BAM != 0,
            false => self.wide(RAL) == number(&frame[..6]) | u64::from(RAH_AV) << 32,
        };
        if !wanted || control & EN == 0 {
            return false;
        }
        let checksum: &[u8] = if control & RCTL_SECRC == 0 {
            b"FCS!"
        } else {
            b""
        };
        let frame = [frame, checksum].concat();
        let taken = self.take(RX, |descriptor| {
            assert_eq!(descriptor[12], 0, "a descriptor came back with a status");
            let copy = |buffer: &mut [u8]| buffer[..frame.len()].copy_from_slice(&frame);
            dma::access(number(&descriptor[..8]), 2048, copy).expect("a whole buffer");
            descriptor[8..10].copy_from_slice(&(frame.len() as u16).to_le_bytes());
            (descriptor[12], descriptor[13]) = (status, errors);
        });
        taken.is_some()
    }

    /// Puts all queued frames on the wire.
    pub fn send(&self) -> Vec<Vec<u8>> {
        let send = |descriptor: &mut [u8]| {
            assert_eq!(descriptor[11] & !CMD_RS, CMD_EOP_IFCS, "not a whole frame");
            if descriptor[11] & CMD_RS != 0 {
                descriptor[12] |= STATUS_DD;
            }
            let (address, length) = (number(&descriptor[..8]), number(&descriptor[8..10]));
            dma::access(address, length as usize, |frame| frame.to_vec()).expect("a buffer")
        };
        let enabled = self.read(TCTL) & EN != 0;
        std::iter::from_fn(|| enabled.then(|| self.take(TX, send))?).collect()
    }

    /// Uses up the descriptor at a ring's head, if the card owns one.
    fn take<T>(&self, ring: usize, with: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        let [bytes, head, tail] = [LEN, HEAD, TAIL].map(|register| self.read(ring + register));
        assert!(bytes.is_multiple_of(128) && tail < bytes / 16, "a bad ring");
        (head != tail).then(|| {
            self.set(ring + HEAD, (head + 1) % (bytes / 16));
            dma::access(self.wide(ring) + 16 * u64::from(head), 16, with).expect("a descriptor")
        })
    }

    fn reset(&self) {
        self.registers.borrow_mut().clear();
        self.set(RAL, number(&MAC[..4]) as u32);
        self.set(RAH, number(&MAC[4..]) as u32 | RAH_AV);
    }

    fn wide(&self, register: usize) -> u64 {
        u64::from(self.read(register)) | u64::from(self.read(register + 4)) << 32
    }

    fn set(&self, register: usize, value: u32) {
        self.registers.borrow_mut().insert(register, value);
    }
}

impl Registers for Card {
    fn load(&self, offset: usize, width: Width) -> u32 {
        assert_eq!(width, Width::Dword);
        self.registers.borrow().get(&offset).copied().unwrap_or(0)
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        assert_eq!(width, Width::Dword);
        for (ring, control) in [(RX, RCTL), (TX, TCTL)] {
            let moves = (ring..=ring + HEAD).contains(&offset);
            assert!(
                !moves || self.read(control) & EN == 0,
                "a ring moved in use"
            );
        }
        match offset {
            CTRL if value & CTRL_RST != 0 && !self.wedged.get() => {
                let running = (self.read(RCTL) | self.read(TCTL)) & EN != 0;
                assert!(!running, "a reset in the middle of DMA");
                self.reset();
            }
            IMC => self.set(IMS, self.read(IMS) & !value),
            _ => self.set(offset, value),
        }
    }
}
