//! A whole PC as its guest sees it, whose devices can be saved and restored.
//!
//! Its NIC is at 00:03.0, a USB controller at 00:05.0 and the LPC bridge at 00:1f.0.

pub mod apic;
pub mod config;
pub mod driver;
pub mod hostile;
mod intel;
pub mod legacy;
mod realtek;
pub mod timers;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::{Board, Clock, DmaLog, GuestPhys, Registers, Width};
use lostwax_mediators::state::{Chipset, Devices, Fate, Function, LegacyWatch};

use crate::net::Model;
use crate::ram::{RAM_BYTES, Ram};
use config::Config;

pub const MODELS: [Model; 3] = [Model::E1000, Model::E1000e, Model::Rtl8139];

pub const NIC: u16 = 3 << 3;
pub const USB: u16 = 5 << 3;
pub const LPC: u16 = 0x1F << 3;

pub const IO_APIC: u64 = 0xFEC0_0000;
pub const HPET: u64 = 0xFED0_0000;

/// The instance's time, which machines share. Each reading takes two microseconds.
#[derive(Clone, Default)]
pub struct Time(Rc<Cell<Duration>>);

impl Time {
    pub fn advance(&self, by: Duration) {
        self.0.set(self.0.get() + by);
    }

    pub fn peek(&self) -> Duration {
        self.0.get()
    }
}

impl Clock for Time {
    fn now(&self) -> Duration {
        self.advance(Duration::from_micros(2));
        self.peek()
    }
}

/// What a NIC reaches.
pub struct Bus {
    ram: Ram,
    /// The frames that have left by the cable.
    pub sent: Vec<Vec<u8>>,
    /// The card takes its time, and sends nothing.
    pub is_stalled: bool,
}

impl Bus {
    fn read(&self, at: u64, length: usize) -> Vec<u8> {
        let is_ram = at.saturating_add(length as u64) <= RAM_BYTES;
        let bytes = is_ram.then(|| self.ram.get(at, length));
        bytes.unwrap_or_else(|| vec![0; length])
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        if at.saturating_add(bytes.len() as u64) <= RAM_BYTES {
            self.ram.put(at, bytes);
        }
    }
}

trait Card {
    fn load(&mut self, offset: usize) -> u32;
    fn store(&mut self, offset: usize, value: u32, bus: &mut Bus);
    /// Says whether the frame took a buffer.
    fn arrive(&mut self, frame: &[u8], bus: &mut Bus) -> bool;
    fn interrupts(&self) -> bool;
}

pub struct Hardware {
    pub legacy: legacy::Legacy,
    pub io_apic: legacy::IoApic,
    pub hpet: timers::Hpet,
    pub power: timers::Power,
    pub configs: [Config; 3],
    /// The NIC's MSI-X table.
    pub vectors: [u32; 20],
    pub bus: Bus,
    card: Box<dyn Card>,
}

#[derive(Clone)]
pub struct Machine {
    pub model: Model,
    pub ram: Ram,
    pub time: Time,
    /// As a hypervisor keeps it, from what goes through [`out`](Self::out).
    pub watch: Rc<RefCell<LegacyWatch>>,
    hardware: Rc<RefCell<Hardware>>,
}

impl Machine {
    /// Powered on at this moment.
    pub fn new(model: Model, time: &Time) -> Self {
        let ram = Ram::new();
        let hardware = Hardware {
            legacy: legacy::Legacy::default(),
            io_apic: legacy::IoApic::default(),
            hpet: timers::Hpet::default(),
            power: timers::Power::new(time.peek()),
            configs: [Config::nic(model), Config::usb(), Config::lpc()],
            vectors: [0; 20],
            bus: Bus {
                ram: ram.clone(),
                sent: Vec::new(),
                is_stalled: false,
            },
            card: match model {
                Model::Rtl8139 => Box::new(realtek::Realtek::default()),
                _ => Box::new(intel::Intel::default()),
            },
        };
        Self {
            model,
            ram,
            time: time.clone(),
            watch: Rc::default(),
            hardware: Rc::new(RefCell::new(hardware)),
        }
    }

    pub fn hardware(&self) -> RefMut<'_, Hardware> {
        self.hardware.borrow_mut()
    }

    pub fn chipset() -> Chipset {
        Chipset {
            io_apics: vec![IO_APIC],
            hpet: Some(HPET),
            pm1_event: 0x600..0x604,
            pm1_control: Some(0x604),
            pm_timer: Some(0x608),
            pm_timer_bits: 24,
            gpe: 0x620..0x630,
            smi_command: Some(0xB2),
            acpi_enable: 2,
        }
    }

    pub fn functions(&self, usb: Fate) -> Vec<Function> {
        let function = |config: &Config| Function {
            address: config.address,
            id: config.id(),
            fate: if config.address == USB {
                usb
            } else {
                Fate::Moves
            },
        };
        self.hardware().configs.iter().map(function).collect()
    }

    pub fn devices(&self) -> Devices<Self> {
        Devices::destination(self.clone(), &Self::chipset(), &self.functions(Fate::Moves))
    }

    /// The guest writes bytes to ports.
    pub fn out(&self, writes: &[(u16, u8)]) {
        for &(port, value) in writes {
            if LegacyWatch::PORTS.contains(&port) {
                self.watch.borrow_mut().wrote(port, value);
            }
            let ports = self.ports(port..port + 1);
            ports.store(0, Width::Byte, value.into());
        }
    }

    pub fn arrive(&self, frame: &[u8]) -> bool {
        let Hardware {
            card, bus, configs, ..
        } = &mut *self.hardware();
        configs[0].masters() && card.arrive(frame, bus)
    }

    pub fn nic_interrupts(&self) -> bool {
        self.hardware().card.interrupts()
    }

    fn window(&self, space: Space, range: Range<u64>) -> Window {
        let machine = self.clone();
        Window {
            machine,
            space,
            range,
        }
    }
}

impl Board for Machine {
    type Registers = Window;
    type Memory = Ram;
    type Clock = Time;

    fn ports(&self, ports: Range<u16>) -> Window {
        self.window(Space::Ports, ports.start.into()..ports.end.into())
    }

    fn mapped(&self, addresses: Range<u64>) -> Window {
        self.window(Space::Memory, addresses)
    }

    fn config(&self, function: u16) -> Window {
        self.window(Space::Config(function), 0..256)
    }

    fn memory(&self) -> Ram {
        self.ram.clone()
    }

    fn clock(&self) -> Time {
        self.time.clone()
    }
}

#[derive(Clone, Copy)]
enum Space {
    Ports,
    Memory,
    Config(u16),
}

#[derive(Clone)]
pub struct Window {
    machine: Machine,
    space: Space,
    range: Range<u64>,
}

impl Window {
    /// Writes the value if there is one, and otherwise reads. None is where nothing answers.
    fn access(&self, offset: usize, width: Width, value: Option<u32>) -> Option<u32> {
        let at = self.range.start + offset as u64;
        if at + width as u64 > self.range.end || !offset.is_multiple_of(width.bytes()) {
            return None;
        }
        let (it, now) = (&mut *self.machine.hardware(), self.machine.time.peek());
        let within = |start: u64, bytes| at.checked_sub(start).filter(|&at| at < bytes);
        let in_bar = |bar, bytes| Some(within(it.configs[0].bar(bar)?, bytes)? as usize);
        let card_bar = usize::from(self.machine.model == Model::Rtl8139);
        match self.space {
            Space::Config(address) => {
                let config = it.configs.iter_mut().find(|it| it.address == address)?;
                Some(config.access(offset, width, value))
            }
            Space::Ports => (it.power.access(at as u16, value, now)).or_else(|| {
                it.legacy
                    .access(at as u16, value.map(|it| it as u8))
                    .map(u32::from)
            }),
            Space::Memory => {
                if let Some(at) = within(IO_APIC, 0x20) {
                    Some(it.io_apic.access(at, value))
                } else if let Some(at) = within(HPET, 0x400) {
                    Some(it.hpet.access(at as usize, value, now))
                } else if let Some(at) = in_bar(3, 80) {
                    it.vectors[at / 4] = value.unwrap_or(it.vectors[at / 4]);
                    Some(it.vectors[at / 4])
                } else {
                    let at = in_bar(card_bar, 0x2_0000)?;
                    let Some(value) = value else {
                        return Some(it.card.load(at));
                    };
                    it.card.store(at, value, &mut it.bus);
                    None
                }
            }
        }
    }
}

impl Registers for Window {
    fn load(&self, offset: usize, width: Width) -> u32 {
        self.access(offset, width, None).unwrap_or(u32::MAX) & width.mask()
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        self.access(offset, width, Some(value & width.mask()));
    }
}

/// The memory that a migration has yet to copy, in lines of 64 bytes, which hide less than pages.
#[derive(Default)]
pub struct Dirty(pub BTreeSet<u64>);

impl Dirty {
    pub fn copy(&mut self, from: &Machine, to: &Machine) {
        for line in std::mem::take(&mut self.0) {
            to.ram.put(line * 64, &from.ram.get(line * 64, 64));
        }
    }
}

impl DmaLog for Dirty {
    fn note(&mut self, start: GuestPhys, bytes: u64) {
        let end = start.plus(bytes).0.min(RAM_BYTES);
        self.0.extend(start.0 / 64..end.div_ceil(64));
    }
}
