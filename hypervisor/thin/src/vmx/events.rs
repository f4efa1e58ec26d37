//! Exceptions and NMIs on their way to the guest.

use lostwax_x86::paging::PageFault;
use x86_64::registers::control::{Cr0Flags, Cr4Flags};
use x86_64::structures::idt::ExceptionVector;

use super::Vmx;
use super::vmcs::{Blocking, control, info};
use crate::machine::held::Held;
use crate::machine::host;
use crate::vcpu::{Exit, Fault, NmiWatch};

// SDM 25.8.3.
const KIND: u32 = 7 << 8;
const NMI: u32 = 2 << 8;
const EXCEPTION: u32 = 3 << 8;
/// This kind and those above come from an instruction.
const SOFTWARE_INTERRUPT: u32 = 4 << 8;
const HAS_ERROR_CODE: u32 = 1 << 11;
const VALID: u32 = 1 << 31;
const DEFINED: u32 = VALID | 0xFFF;

#[derive(Clone, Copy)]
pub struct Event {
    description: u32,
    error_code: u32,
    length: u8,
}

impl Event {
    fn new(kind: u32, vector: ExceptionVector, error_code: Option<u32>) -> Self {
        Self {
            description: VALID | kind | vector as u32 | error_code.map_or(0, |_| HAS_ERROR_CODE),
            error_code: error_code.unwrap_or(0),
            length: 0,
        }
    }

    /// The one whose delivery the exit has cut short (28.2.4).
    pub fn interrupted() -> Option<Self> {
        let description = info::INTERRUPTED_EVENT.get() as u32 & DEFINED;
        (description & VALID != 0).then(|| Self {
            description,
            error_code: info::INTERRUPTED_ERROR_CODE.get() as u32,
            length: info::LENGTH.get() as u8,
        })
    }

    pub fn is_nmi(self) -> bool {
        self.description & KIND == NMI
    }

    pub fn is_of_instruction(self) -> bool {
        self.description & KIND >= SOFTWARE_INTERRUPT
    }

    pub fn error_code(self) -> Option<u32> {
        (self.description & HAS_ERROR_CODE != 0).then_some(self.error_code)
    }

    pub fn write(event: Option<Self>) {
        control::EVENT.set(event.map_or(0, |it| it.description));
        if let Some(event) = event {
            control::EVENT_ERROR_CODE.set(event.error_code);
            control::EVENT_LENGTH.set(event.length);
        }
    }
}

/// Of an NMI that is the guest's.
#[derive(Clone, Copy, Default)]
pub struct Delivery {
    /// It has yet to be injected.
    pub is_owed: bool,
    /// The host waits for its handler to return, and later ones stay held until then.
    pub is_watched: bool,
}

impl Delivery {
    /// Whether the guest exits as soon as it could take an NMI.
    pub fn needs_window(self) -> bool {
        self.is_owed || self.is_watched
    }

    /// The held events that must not wait for the next exit.
    pub fn heeded(self) -> u8 {
        Held::MACHINE_CHECK | if self.is_watched { 0 } else { Held::NMIS }
    }
}

impl Vmx {
    pub(super) fn raise(&mut self, fault: Fault) {
        let protected = self.state.cr0.contains(Cr0Flags::PROTECTED_MODE_ENABLE);
        let (vector, error_code) = match fault {
            Fault::InvalidOpcode => (ExceptionVector::InvalidOpcode, None),
            Fault::GeneralProtection => {
                (ExceptionVector::GeneralProtection, protected.then_some(0))
            }
            Fault::Page(PageFault { linear, code }) => {
                self.state.cr2 = linear;
                host::set_fault_status(linear, self.state.dr6);
                (ExceptionVector::Page, Some(code.bits() as u32))
            }
        };
        self.event = Some(Event::new(EXCEPTION, vector, error_code));
    }

    /// Turns what the host holds into the guest's next event, or into an exit.
    pub(super) fn pass_on_held(&mut self, watch: NmiWatch) -> Option<Exit> {
        if self.held.take_machine_check() {
            if !self.state.cr4.contains(Cr4Flags::MACHINE_CHECK_EXCEPTION) {
                return Some(Exit::Shutdown);
            }
            self.event = Some(Event::new(EXCEPTION, ExceptionVector::MachineCheck, None));
        }
        let was_watched = core::mem::replace(&mut self.nmi.is_watched, watch == NmiWatch::Return);
        match watch {
            NmiWatch::Arrival if self.held.has(Held::NMIS) => return Some(Exit::Nmi),
            NmiWatch::Arrival => {}
            NmiWatch::Return if was_watched => {}
            NmiWatch::Return | NmiWatch::Nothing => self.nmi.is_owed |= self.held.take_nmi(),
        }
        let is_blocked = self.blocking.intersects(Blocking::NMI | Blocking::MOV_SS);
        if self.nmi.is_owed && self.event.is_none() && !is_blocked {
            self.nmi.is_owed = false;
            // An STI need not hold an NMI back, and some CPUs would refuse the entry (27.3.1.5).
            self.blocking -= Blocking::STI;
            self.event = Some(Event::new(NMI, ExceptionVector::NonMaskableInterrupt, None));
        }
        None
    }
}
