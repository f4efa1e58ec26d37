//! The local APIC's interrupt command register (APM 16.5).

const VECTOR: u32 = 0xFF;
const MODE_SHIFT: u32 = 8;
const MODE_NMI: u32 = 0b100;
const MODE_INIT: u32 = 0b101;
const MODE_STARTUP: u32 = 0b110;
const LOGICAL: u32 = 1 << 11;
const ASSERT: u32 = 1 << 14;
const LEVEL_TRIGGERED: u32 = 1 << 15;
const SHORTHAND_SHIFT: u32 = 18;
const TO_SELF: u32 = 0b01;
const TO_OTHERS: u32 = 0b11;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct ApicId(pub u32);

impl ApicId {
    pub const BROADCAST: Self = Self(u32::MAX);

    /// The address and the data of a device's message that is an NMI for this CPU.
    pub fn nmi_message(self) -> (u32, u16) {
        const INTERRUPT_WINDOW: u32 = 0xFEE0_0000;
        const DESTINATION_SHIFT: u32 = 12;
        let data = (MODE_NMI << MODE_SHIFT) as u16;
        (INTERRUPT_WINDOW | self.0 << DESTINATION_SHIFT, data)
    }

    /// From the high half of an xAPIC's command register.
    pub fn from_xapic(high: u32) -> Self {
        match high >> 24 {
            0xFF => Self::BROADCAST,
            id => Self(id),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Init,
    Startup { vector: u8 },
    Other,
}

/// An inter-processor interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ipi {
    /// The register's low half.
    pub command: u32,
    pub destination: ApicId,
}

impl Ipi {
    pub fn init(destination: ApicId) -> Self {
        Self {
            command: MODE_INIT << MODE_SHIFT | ASSERT,
            destination,
        }
    }

    pub fn nmi(destination: ApicId) -> Self {
        Self {
            command: MODE_NMI << MODE_SHIFT | ASSERT,
            destination,
        }
    }

    pub fn startup(destination: ApicId, vector: u8) -> Self {
        Self {
            command: MODE_STARTUP << MODE_SHIFT | ASSERT | u32::from(vector),
            destination,
        }
    }

    /// An ordinary interrupt for every other CPU.
    pub fn to_others(vector: u8) -> Self {
        Self {
            command: TO_OTHERS << SHORTHAND_SHIFT | ASSERT | u32::from(vector),
            destination: ApicId(0),
        }
    }

    pub fn kind(&self) -> Kind {
        match self.command >> MODE_SHIFT & 0b111 {
            MODE_INIT if !self.is_deassert() => Kind::Init,
            MODE_STARTUP => Kind::Startup {
                vector: self.command as u8,
            },
            _ => Kind::Other,
        }
    }

    /// What follows an INIT for the Pentium's sake. No later CPU needs it, and Intel's may send it as
    /// one more INIT (SDM 11.6.1).
    pub fn is_deassert(&self) -> bool {
        self.command >> MODE_SHIFT & 0b111 == MODE_INIT
            && self.command & (ASSERT | LEVEL_TRIGGERED) == LEVEL_TRIGGERED
    }

    /// Whether it reaches a CPU other than its sender. `None` if only that CPU's APIC could say.
    pub fn reaches(&self, cpu: ApicId) -> Option<bool> {
        match self.command >> SHORTHAND_SHIFT & 0b11 {
            0 if self.destination == ApicId::BROADCAST => Some(true),
            0 if self.command & LOGICAL != 0 => None,
            0 => Some(self.destination == cpu),
            shorthand => Some(shorthand != TO_SELF),
        }
    }

    pub fn with_vector(self, vector: u8) -> Self {
        Self {
            command: self.command & !VECTOR | u32::from(vector),
            ..self
        }
    }
}
