//! The first 256 bytes of a PCI function's configuration (PCI 3.0, 6; PCI Express 4.0, 7.5).
//!
//! All of it is saved. Which bits are written back is decided by the layout of the function that
//! takes them, and never by the saved bytes.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::Width::{self, Byte, Dword, Word};
use lostwax_hal::{Board, DmaLog, Registers};
use serde::{Deserialize, Serialize};

use super::messages::{self, Vector};
use crate::PciId;
use crate::pci::{self, COMMAND, Command, EXPRESS, PowerControl};
use crate::register::{Block, Register};
use crate::state::{Device, Fate, Function, Refusal, Shadows};

const DWORDS: usize = 64;

const HEADER_TYPE: Register<u8> = Register::at(0x0E);
const MULTI_FUNCTION: u8 = 1 << 7;

/// A register's offset and width, and the bits of it that are settings.
pub(super) type Field = (usize, Width, u32);
pub(super) const ALL: u32 = u32::MAX;

/// The cache line's size, the latency timer and the interrupt line.
const COMMON: &[Field] = &[(0x0C, Byte, ALL), (0x0D, Byte, ALL), (0x3C, Byte, ALL)];
/// Six BARs, and the ROM's.
const ENDPOINT_ADDRESSES: &[usize] = &[0x10, 0x14, 0x18, 0x1C, 0x20, 0x24, 0x30];
/// Two BARs, the buses, the windows' upper parts and the ROM's BAR.
const BRIDGE_ADDRESSES: &[usize] = &[0x10, 0x14, 0x18, 0x20, 0x24, 0x28, 0x2C, 0x30, 0x38];
/// The window of ports, and the bridge's control but for its reset and its timer's status.
const BRIDGE: &[Field] = &[(0x1C, Word, ALL), (0x3E, Word, !(1 << 6 | 1 << 10))];

const EXPRESS_FEATURES: Register<u16> = Register::at(0x02);
const EXPRESS_VERSION: u16 = 0xF;
/// The controls of the device, the link, the slot and the root, without the bits that reset,
/// disable, retrain or unlock. The last is the second version's.
const EXPRESS_CONTROLS: [Field; 5] = [
    (0x08, Word, !(1 << 15)),
    (0x10, Word, !(0b11 << 4)),
    (0x18, Word, !(1 << 11)),
    (0x1C, Word, ALL),
    (0x28, Word, ALL),
];

const DISPLAY_CLASS: u8 = 0x03;
const BRIDGE_CLASS: u8 = 0x06;
const SMBUS_CLASS: (u8, u8) = (0x0C, 0x05);

/// The registers of a chipset's own that an OS sets.
fn chipset_fields(id: PciId) -> &'static [Field] {
    match (id.vendor, id.device, (id.class, id.subclass)) {
        // The routes of PIRQA to PIRQD in a PIIX, and of four more in an LPC bridge.
        (0x8086, 0x7000 | 0x7110, _) => &[(0x60, Dword, ALL)],
        (0x8086, _, (BRIDGE_CLASS, 0x01)) => &[(0x60, Dword, ALL), (0x68, Dword, ALL)],
        // IDETIM, SIDETIM, UDMACTL, UDMATIM and IDE_CONFIG.
        (0x8086, _, (0x01, 0x01)) => &[
            (0x40, Dword, ALL),
            (0x44, Byte, ALL),
            (0x48, Byte, ALL),
            (0x4A, Word, ALL),
            (0x54, Word, ALL),
        ],
        // HOSTC, without its reset.
        (0x8086, _, SMBUS_CLASS) => &[(0x40, Byte, 0b111)],
        _ => &[],
    }
}

#[derive(Serialize, Deserialize)]
pub struct State {
    dwords: Vec<u32>,
    /// Of MSI-X, if that is on.
    vectors: Vec<Vector>,
    is_left_behind: bool,
}

impl State {
    fn value(&self, offset: usize, width: Width) -> Option<u32> {
        Some(self.dwords.get(offset / 4)? >> (offset % 4 * 8) & width.mask())
    }

    /// What a register must become, unless it is so already. Even a write that changes nothing is a
    /// command to a slot.
    fn change(&self, block: &Block<impl Registers>, field: Field) -> Option<u32> {
        let (offset, width, bits) = (block.base + field.0, field.1, field.2);
        let saved = self.value(offset, width)? & bits;
        (block.registers.load(offset, width) & bits != saved).then_some(saved)
    }

    pub(super) fn put(&self, block: &Block<impl Registers>, field: Field) {
        if let Some(value) = self.change(block, field) {
            block.registers.store(block.base + field.0, field.1, value);
        }
    }
}

pub struct Configuration<B: Board> {
    board: B,
    config: Block<B::Registers>,
    function: Function,
    has_module: bool,
}

impl<B: Board> Configuration<B> {
    pub fn new(board: &B, function: &Function, has_module: bool) -> Self {
        Self {
            board: board.clone(),
            config: Block::new(board.config(function.address)),
            function: *function,
            has_module,
        }
    }

    /// A bridge masters the bus only for others.
    fn is_left_behind(&self) -> bool {
        self.function.fate == Fate::Ignored && self.function.id.class != BRIDGE_CLASS
    }

    fn is_in_use(&self) -> bool {
        let id = self.function.id;
        let is_active = || {
            self.config.get(COMMAND).contains(Command::BUS_MASTER)
                || messages::are_on(&self.config.registers)
        };
        id.class != BRIDGE_CLASS
            && (id.class, id.subclass) != SMBUS_CLASS
            && (id.class == DISPLAY_CLASS || is_active())
    }

    fn restore_header(&self, state: &State) {
        let config = &self.config;
        let (addresses, fields) = match config.load(HEADER_TYPE) & !MULTI_FUNCTION {
            0 => (ENDPOINT_ADDRESSES, &[][..]),
            1 => (BRIDGE_ADDRESSES, BRIDGE),
            _ => (&[][..], &[][..]),
        };
        let addresses = addresses.iter().map(|&offset| (offset, Dword, ALL));
        // Like firmware has mostly chosen the same, and the management NIC may be behind a bridge.
        if addresses
            .clone()
            .any(|it| state.change(config, it).is_some())
        {
            let decoding = Command::PORTS | Command::MEMORY;
            config.set(COMMAND, config.get(COMMAND) - decoding);
        }
        let others = [fields, COMMON, chipset_fields(self.function.id)];
        for field in addresses.chain(others.into_iter().flatten().copied()) {
            state.put(config, field);
        }
        for express in pci::capabilities(&config.registers, EXPRESS) {
            let is_first = express.load(EXPRESS_FEATURES) & EXPRESS_VERSION < 2;
            let count = EXPRESS_CONTROLS.len() - usize::from(is_first);
            for &field in &EXPRESS_CONTROLS[..count] {
                state.put(&express, field);
            }
        }
    }
}

fn silenced(command: Command) -> Command {
    (command - Command::BUS_MASTER) | Command::NO_PIN_INTERRUPT
}

impl<B: Board> Device for Configuration<B> {
    type State = State;
    const VERSION: u16 = 1;

    fn name(&self) -> String {
        let kind = format!("PCI function {}", self.function.id);
        self.function.name(&kind)
    }

    fn is_optional(&self) -> bool {
        self.function.fate == Fate::Ignored
    }

    fn admit(&self) -> Result<(), Refusal> {
        if self.function.fate == Fate::Moves && !self.has_module && self.is_in_use() {
            return Err(
                "it is in use and Lostwax cannot save its state; hide it from the \
                        instance (`hide_devices`), or leave it behind (`ignore_devices`)",
            );
        }
        Ok(())
    }

    fn prepare(&mut self) {
        if self.is_left_behind() {
            self.config.set(COMMAND, silenced(self.config.get(COMMAND)));
        }
    }

    fn save(&mut self, _: &Shadows, _: &mut dyn DmaLog) -> Result<State, Refusal> {
        // The guest may have loaded a driver during the copy.
        Device::admit(self)?;
        let config = &self.config.registers;
        Ok(State {
            dwords: (0..DWORDS).map(|n| config.read(4 * n)).collect(),
            vectors: messages::save_vectors(&self.board, config),
            is_left_behind: self.is_left_behind(),
        })
    }

    fn is_sound(&self, state: &State) -> bool {
        state.dwords.len() == DWORDS
    }

    fn restore(&mut self, state: &State, _: &mut Shadows) -> Result<(), Refusal> {
        let config = &self.config;
        match state.value(0, Dword) {
            // It was out of reach, behind a bridge that the guest had put to sleep.
            Some(u32::MAX) => return Ok(()),
            id if id == Some(config.registers.read(0)) => {}
            _ => return Err("another function answers there on the destination"),
        }
        self.restore_header(state);
        let command = state.value(COMMAND.offset, Word).unwrap_or(0);
        let command = Command::from_bits_retain(command as u16);
        if state.is_left_behind || self.is_left_behind() {
            config.set(COMMAND, silenced(command));
            return Ok(());
        }
        config.set(COMMAND, command);
        messages::restore(&self.board, &config.registers, state, &state.vectors);
        // Last, since a function that sleeps takes nothing more.
        let settings = PowerControl::all().bits().into();
        for power in pci::capabilities(&config.registers, pci::POWER) {
            state.put(&power, (pci::POWER_CONTROL.offset, Word, settings));
        }
        Ok(())
    }
}
