//! The 82540EM, the 82574L and the first queues of the 82576. Names are those of Intel's manuals.

use std::cell::OnceCell;
use std::iter;
use std::rc::Rc;

use lostwax_hal::{Registers, Width, Window};

use super::{Card, FCS, MAC, Model, State, is_broadcast, is_multicast};
use crate::function::Function;
use crate::ram::Ram;
use crate::{dma, number};

const CTRL: usize = 0x0000;
const STATUS: usize = 0x0008;
const EERD: usize = 0x0014;
const MDIC: usize = 0x0020;
const ICR: usize = 0x00C0;
const ICS: usize = 0x00C8;
const IMS: usize = 0x00D0;
const IMC: usize = 0x00D8;
const RCTL: usize = 0x0100;
const TCTL: usize = 0x0400;
const RLPML: usize = 0x5004;
const MTA: usize = 0x5200;
const RAL: usize = 0x5400;
const RAH: usize = 0x5404;
const SWSM: usize = 0x5B50;
const SW_FW_SYNC: usize = 0x5B5C;

const RX: usize = 0x2800;
const TX: usize = 0x3800;
const LEN: usize = 0x08;
const SRRCTL: usize = 0x0C;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;
const DCTL: usize = 0x28;

/// No register: how many more readings of DCTL show its old ENABLE.
const LAG: usize = 0x29;

const ICR_TXDW: u32 = 1 << 0;
const ICR_RXT0: u32 = 1 << 7;
const CTRL_SLU: u32 = 1 << 6;
const CTRL_RST: u32 = 1 << 26;
const CTRL_VME: u32 = 1 << 30;
const STATUS_LU: u32 = 1 << 1;
const STATUS_LAN_1: u32 = 1 << 2;
const EERD_DONE: u32 = 1 << 4;
const MDIC_WRITE: u32 = 1 << 26;
const MDIC_R: u32 = 1 << 28;
const SWSM_SMBI: u32 = 1 << 0;
const SWSM_SWESMBI: u32 = 1 << 1;
const SW_PHY_SM1: u32 = 1 << 2;
const FW_PHY_SM1: u32 = 1 << 18;
/// In both RCTL and TCTL.
const EN: u32 = 1 << 1;
const RCTL_UPE: u32 = 1 << 3;
const RCTL_MPE: u32 = 1 << 4;
const RCTL_LPE: u32 = 1 << 5;
const RCTL_BAM: u32 = 1 << 15;
const RCTL_BSEX: u32 = 1 << 25;
const RCTL_SECRC: u32 = 1 << 26;
const RAH_AV: u32 = 1 << 31;
const DCTL_ENABLE: u32 = 1 << 25;

const DD: u64 = 1 << 0;
const EOP: u64 = 1 << 1;
const CMD_EOP_IFCS: u8 = 0b11;
const CMD_RS: u8 = 1 << 3;

#[derive(Clone)]
pub struct Intel {
    state: State,
    is_82576: bool,
    guest: Rc<OnceCell<Ram>>,
}

impl Intel {
    pub fn new(model: Model) -> Self {
        let (state, is_82576) = (State::default(), model == Model::Igb);
        let card = Self {
            state,
            is_82576,
            guest: Rc::default(),
        };
        card.reset();
        for (register, value) in [(RCTL, EN), (TCTL, EN), (IMS, 0x9D), (RX + HEAD, 5)] {
            card.state.set(register, value);
        }
        card
    }

    /// Until then, it panics at any address that is not of a `DmaBuffer`.
    pub fn allow(&self, guest: &Ram) {
        self.guest.get_or_init(|| guest.clone());
    }

    pub fn is_interrupting(&self) -> bool {
        self.state.get(ICR) & self.state.get(IMS) != 0
    }

    fn raise(&self, causes: u32) {
        self.state.set(ICR, self.state.get(ICR) | causes);
    }

    fn dma<T>(&self, at: u64, length: usize, with: impl FnOnce(&mut [u8]) -> T) -> T {
        let reached = match self.guest.get() {
            Some(ram) => ram.dma(at, length, with),
            None => dma::access(at, length, with),
        };
        reached.expect("the driver's own memory")
    }

    fn fetch(&self, at: u64, length: usize) -> Vec<u8> {
        self.dma(at, length, |bytes| bytes.to_vec())
    }

    fn put(&self, at: u64, bytes: &[u8]) {
        self.dma(at, bytes.len(), |room| room.copy_from_slice(bytes));
    }

    fn reset(&self) {
        let state = &self.state;
        state.clear();
        // Its contents are undefined after a reset.
        (0..128).for_each(|n| state.set(MTA + 4 * n, u32::MAX));
        state.set(RAL, number(&MAC[..4]) as u32);
        state.set(RAH, number(&MAC[4..]) as u32 | RAH_AV);
        // The 82576 is its card's second port, with no link, and its firmware is using the PHY.
        state.set(
            STATUS,
            if self.is_82576 {
                STATUS_LAN_1
            } else {
                STATUS_LU
            },
        );
        if self.is_82576 {
            state.set(SW_FW_SYNC, FW_PHY_SM1);
            state.set(RLPML, 0x2600);
            state.set(RX + DCTL, DCTL_ENABLE);
            state.set(TX + DCTL, DCTL_ENABLE);
        }
    }

    fn is_queue_on(&self, ring: usize) -> bool {
        self.state.has(ring + DCTL, DCTL_ENABLE) != (self.state.get(ring + LAG) > 0)
    }

    /// How many descriptors the card can use now.
    fn owned(&self, ring: usize, control: usize) -> u32 {
        let state = &self.state;
        let on = state.has(control, EN) && (!self.is_82576 || self.is_queue_on(ring));
        if !on || !state.has(CTRL, CTRL_SLU) || !state.has(STATUS, STATUS_LU) {
            return 0;
        }
        assert_eq!(
            state.get(SWSM) | state.get(SW_FW_SYNC),
            0,
            "a lock was kept"
        );
        let [bytes, head, tail] = [LEN, HEAD, TAIL].map(|register| state.get(ring + register));
        assert!(bytes.is_multiple_of(128) && tail < bytes / 16, "a bad ring");
        (tail + bytes / 16 - head) % (bytes / 16)
    }

    /// Moves the head past a descriptor, and returns that one's address.
    fn advance(&self, ring: usize) -> u64 {
        let (state, head) = (&self.state, self.state.get(ring + HEAD));
        state.set(ring + HEAD, (head + 1) % (state.get(ring + LEN) / 16));
        state.wide(ring) + 16 * u64::from(head)
    }

    fn buffer_bytes(&self) -> usize {
        let (packet_kib, control) = (self.state.get(RX + SRRCTL) & 0x7F, self.state.get(RCTL));
        match (packet_kib, control & RCTL_BSEX != 0) {
            (1.., _) => 1024 * packet_kib as usize,
            (0, false) => 2048 >> (control >> 16 & 3),
            (0, true) => 32768 >> (control >> 16 & 3),
        }
    }

    fn wants(&self, frame: &[u8]) -> bool {
        let state = &self.state;
        let longest = match (state.has(RCTL, RCTL_LPE), self.is_82576) {
            (false, _) => 1522,
            (true, false) => 16384,
            (true, true) => state.get(RLPML) as usize,
        };
        let is_exact =
            |n: usize| state.wide(RAL + 8 * n) == number(&frame[..6]) | u64::from(RAH_AV) << 32;
        let hash = number(&frame[4..6]) as usize >> 4;
        let is_hashed = state.has(MTA + 4 * (hash >> 5), 1 << (hash & 31));
        let addressed = match is_broadcast(frame) {
            true => state.has(RCTL, RCTL_BAM),
            false if is_multicast(frame) => {
                state.has(RCTL, RCTL_MPE) || is_hashed || (0..16).any(is_exact)
            }
            false => state.has(RCTL, RCTL_UPE) || (0..16).any(is_exact),
        };
        addressed && frame.len() + FCS.len() <= longest
    }

    fn deliver(&self, piece: &[u8], status: u64, damaged: bool) {
        let at = self.advance(RX);
        let descriptor = self.fetch(at, 16);
        assert_eq!(descriptor[8..], [0; 8], "a descriptor kept its status");
        self.dma(number(&descriptor[..8]), self.buffer_bytes(), |room| {
            room[..piece.len()].copy_from_slice(piece);
        });
        let (length, error) = (piece.len() as u64, u64::from(damaged));
        let written = match self.state.get(RX + SRRCTL) >> 25 & 7 {
            0 => length | status << 32 | error << 40,
            1 => {
                // The hash and the packet's type take the place of the address.
                self.put(at, &[0xEE; 8]);
                status | error << 31 | length << 32
            }
            other => panic!("descriptors of type {other}"),
        };
        self.put(at + 8, &written.to_le_bytes());
    }
}

impl Card for Intel {
    fn function(&self) -> Function {
        Function::default().with(Window::Bar(0), self.clone())
    }

    fn state(&self) -> &State {
        &self.state
    }

    fn arrive(&self, frame: &[u8], damaged: bool) -> bool {
        assert!(!self.state.has(CTRL, CTRL_VME), "tags would be stripped");
        let kept = usize::from(!self.state.has(RCTL, RCTL_SECRC)) * FCS.len();
        let bytes = [frame, &FCS[..kept]].concat();
        let pieces = bytes.chunks(self.buffer_bytes());
        let count = pieces.len();
        let taken = self.wants(frame) && count <= self.owned(RX, RCTL) as usize;
        for (n, piece) in (1..).zip(pieces).filter(|_| taken) {
            match n == count {
                true => self.deliver(piece, DD | EOP, damaged),
                false => self.deliver(piece, DD, false),
            }
            self.raise(ICR_RXT0);
        }
        taken
    }

    fn send(&self) -> Vec<Vec<u8>> {
        let send = || {
            let at = self.advance(TX);
            let descriptor = self.fetch(at, 16);
            assert_eq!(descriptor[11] & !CMD_RS, CMD_EOP_IFCS, "not a whole frame");
            if descriptor[11] & CMD_RS != 0 {
                self.put(at + 12, &[DD as u8]);
                self.raise(ICR_TXDW);
            }
            self.fetch(
                number(&descriptor[..8]),
                number(&descriptor[8..10]) as usize,
            )
        };
        iter::repeat_with(send)
            .take(self.owned(TX, TCTL) as usize)
            .collect()
    }

    fn lie(&self, status: u64) {
        if self.owned(RX, RCTL) > 0 {
            self.put(self.advance(RX) + 8, &status.to_le_bytes());
        }
    }

    fn is_running(&self) -> bool {
        self.state.has(RCTL, EN) || self.state.has(TCTL, EN)
    }

    fn may_interrupt(&self) -> bool {
        self.state.get(IMS) != 0
    }
}

impl Registers for Intel {
    fn load(&self, offset: usize, width: Width) -> u32 {
        assert_eq!(width, Width::Dword);
        let (state, ring) = (&self.state, offset & !0xFF);
        if offset == ring + DCTL && state.get(ring + LAG) > 0 {
            state.set(ring + LAG, state.get(ring + LAG) - 1);
            return state.get(offset) ^ DCTL_ENABLE;
        }
        let value = state.get(offset);
        match offset {
            ICR if state.get(IMS) == 0 => state.set(ICR, 0),
            SWSM => state.set(SWSM, value | SWSM_SMBI),
            SW_FW_SYNC => state.set(SW_FW_SYNC, value & !FW_PHY_SM1),
            _ => {}
        }
        value
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        assert_eq!(width, Width::Dword);
        let state = &self.state;
        state.writes.update(|writes| writes + 1);
        for (ring, control) in [(RX, RCTL), (TX, TCTL)] {
            let in_use = state.has(control, EN) || self.is_queue_on(ring);
            let moves = (ring..=ring + HEAD).contains(&offset);
            assert!(!(moves && in_use), "a ring moved in use");
            if offset == ring + DCTL && (state.get(offset) ^ value) & DCTL_ENABLE != 0 {
                state.set(ring + LAG, 3);
            }
            if offset == ring + TAIL && self.is_82576 && !self.is_queue_on(ring) {
                return;
            }
        }
        match offset {
            CTRL if value & CTRL_RST != 0 && !state.wedged.get() => {
                assert!(!self.is_running(), "a reset in the middle of DMA");
                self.reset();
            }
            SW_FW_SYNC => {
                assert!(state.has(SWSM, SWSM_SMBI | SWSM_SWESMBI), "no semaphore");
                state.set(SW_FW_SYNC, value);
            }
            EERD => {
                let word = MAC.as_chunks().0.get(value as usize >> 8 & 0xFF);
                let word = word.map_or(0, |&word| u16::from_le_bytes(word));
                state.set(EERD, u32::from(word) << 16 | EERD_DONE);
            }
            MDIC if !self.is_82576 => {
                let is_page = value >> 16 & 0x1F == 22;
                assert!(
                    value & MDIC_WRITE == 0 || is_page,
                    "a linked PHY was changed"
                );
                state.set(MDIC, value | MDIC_R);
            }
            MDIC => {
                assert_eq!(state.get(SW_FW_SYNC), SW_PHY_SM1, "the PHY is not ours");
                assert_eq!(value, 0x0420_1200, "not a restart of the negotiation");
                state.set(MDIC, value | MDIC_R);
                state.set(STATUS, state.get(STATUS) | STATUS_LU);
            }
            ICR => state.set(ICR, state.get(ICR) & !value),
            ICS => self.raise(value),
            IMS => state.set(IMS, state.get(IMS) | value),
            IMC => state.set(IMS, state.get(IMS) & !value),
            _ => state.set(offset, value),
        }
    }
}
