//! What becomes of the guest's accesses to the card's registers.
//!
//! Only those that are named here reach the card. None of them makes it send, use memory, reset,
//! or change its link or its EEPROM.

use core::ops::Range;

use lostwax_hal::{Clock, GuestMemory, Registers, Width};

use super::Mediator;
use crate::net::config::blend;
use crate::net::intel::regs::{
    self, Control, DeviceStatus, EepromControl, ExtendedControl, Interrupts, PhyAccess,
    ReceiveControl, TransmitControl,
};

const CONTROL: usize = regs::CONTROL.offset;
const STATUS: usize = regs::STATUS.offset;
const EEPROM_CONTROL: usize = regs::EEPROM_CONTROL.offset;
const EXTENDED_CONTROL: usize = regs::EXTENDED_CONTROL.offset;
const PHY_ACCESS: usize = regs::PHY_ACCESS.offset;
const CAUSES: usize = regs::INTERRUPT_CAUSES.offset;
const RECEIVE_CONTROL: usize = regs::RECEIVE_CONTROL.offset;
const TRANSMIT_CONTROL: usize = regs::TRANSMIT_CONTROL.offset;
const RECEIVE_TAIL: usize = regs::RECEIVE_RING + regs::RING_TAIL.offset;
const TRANSMIT_TAIL: usize = regs::TRANSMIT_RING + regs::RING_TAIL.offset;

/// ITR: the least time between two interrupts, in units of 256 ns.
const THROTTLE: usize = 0x00C4;

/// A driver that asks for a quarter of a millisecond or more wants throughput, and not latency.
/// Each interrupt costs it several exits, so it gets at most one a millisecond.
const BULK_THROTTLE: Range<u32> = 976..3906;

/// The guest's to read and write.
const DIRECT: [usize; 5] = [
    regs::EEPROM_READ.offset,
    CAUSES,
    regs::INTERRUPT_CAUSE_SET.offset,
    regs::INTERRUPT_MASK_SET.offset,
    regs::INTERRUPT_MASK_CLEAR.offset,
];

/// The guest's to read: EEMNGCTL, the statistics, FACTPS and FWSM.
const READABLE: [Range<usize>; 4] = [
    0x1010..0x1014,
    0x4000..0x4128,
    0x5B30..0x5B34,
    0x5B54..0x5B58,
];

/// The bits of the guest's settings that the card must have too: IAME, ITR, IAM and LEDCTL.
const MIRRORED: [(usize, u32); 4] = [
    (EXTENDED_CONTROL, ExtendedControl::AUTO_MASK.bits()),
    (THROTTLE, u32::MAX),
    (0x00E0, u32::MAX),
    (0x0E00, u32::MAX),
];

/// The PHY's register that chooses what later reads show.
const PHY_PAGE: u32 = 22 << 16;

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Mediator<R, M, C> {
    pub fn guest_read(&mut self, offset: usize, width: Width) -> u32 {
        match offset.is_multiple_of(width.bytes()) {
            true => self.read(offset & !3) >> (offset % 4 * 8) & width.mask(),
            false => width.mask(),
        }
    }

    /// A card takes only whole registers (13.2).
    pub fn guest_write(&mut self, offset: usize, width: Width, value: u32) {
        if width == Width::Dword && offset.is_multiple_of(width.bytes()) {
            self.write(offset, value);
        }
    }

    fn read(&mut self, offset: usize) -> u32 {
        match offset {
            CAUSES => {
                // In this order, a frame that comes too late for the one raises a cause anew.
                let causes = self.card.read(regs::INTERRUPT_CAUSES);
                self.receive_for_guest();
                self.transmit_for_guest();
                causes
            }
            STATUS => {
                let mut status = self.card.get(regs::STATUS);
                if self
                    .file
                    .get(regs::CONTROL)
                    .contains(Control::STOP_MASTERING)
                {
                    status -= DeviceStatus::MASTERING;
                }
                status.bits()
            }
            EEPROM_CONTROL => self.eeprom.control().bits(),
            PHY_ACCESS => (self.phy_answer).unwrap_or_else(|| self.card.read(regs::PHY_ACCESS)),
            _ if DIRECT.contains(&offset) || READABLE.iter().any(|it| it.contains(&offset)) => {
                self.card.registers.read(offset)
            }
            _ => self.file.registers.read(offset),
        }
    }

    fn write(&mut self, offset: usize, value: u32) {
        match offset {
            _ if DIRECT.contains(&offset) => self.card.registers.write(offset, value),
            CONTROL if value & Control::RESET.bits() != 0 => self.reset(),
            EEPROM_CONTROL => self.eeprom.drive(EepromControl::from_bits_retain(value)),
            EXTENDED_CONTROL => self.keep(offset, value & !ExtendedControl::COMMANDS.bits()),
            PHY_ACCESS => self.ask_phy(PhyAccess::from_bits_retain(value)),
            RECEIVE_CONTROL if value & ReceiveControl::ENABLE.bits() != 0 => {
                // First, so that what came while the receiver was off is dropped.
                self.offer_frames();
                self.keep(offset, value);
            }
            RECEIVE_TAIL => {
                self.keep(offset, value);
                self.offer_frames();
            }
            TRANSMIT_CONTROL | TRANSMIT_TAIL => {
                self.keep(offset, value);
                if offset == TRANSMIT_CONTROL && value & TransmitControl::ENABLE.bits() == 0 {
                    self.transmitter.drop_packet();
                }
                self.transmit_for_guest();
            }
            _ => self.keep(offset, value),
        }
    }

    fn keep(&self, offset: usize, value: u32) {
        self.file.registers.write(offset, value);
        if let Some(&mirrored) = MIRRORED.iter().find(|(at, _)| *at == offset) {
            self.mirror(mirrored);
        }
    }

    fn mirror(&self, (offset, bits): (usize, u32)) {
        if self.file.registers.has(offset) {
            let (kept, card) = (self.file.registers.read(offset), &self.card.registers);
            let is_bulk = offset == THROTTLE && BULK_THROTTLE.contains(&kept);
            let wanted = if is_bulk { BULK_THROTTLE.end } else { kept };
            card.write(offset, blend(bits, wanted, card.read(offset)));
        }
    }

    fn offer_frames(&mut self) {
        if self.receive_for_guest() {
            self.raise(Interrupts::RECEIVED);
        }
    }

    /// The card runs on meanwhile.
    fn reset(&mut self) {
        self.file.registers.reset();
        self.transmitter.drop_packet();
        self.eeprom.drive(EepromControl::empty());
        self.card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
        self.card.read(regs::INTERRUPT_CAUSES);
        MIRRORED.into_iter().for_each(|it| self.mirror(it));
    }

    /// A PHY can be made to drop the link, to reflect frames and to make up its own. So a write is
    /// only reported as done.
    fn ask_phy(&mut self, access: PhyAccess) {
        let is_harmless =
            !access.contains(PhyAccess::WRITE) || (access & PhyAccess::REGISTER).bits() == PHY_PAGE;
        self.phy_answer = (!is_harmless).then(|| (access | PhyAccess::READY).bits());
        if is_harmless {
            self.card.set(regs::PHY_ACCESS, access);
        }
    }
}
