//! String instructions, with or without `REP`.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use lostwax_hal::{GuestMemory, GuestPhys};
use x86_64::registers::rflags::RFlags;

use super::{Device, Emulation, Stop};
use crate::operand::Operand;
use crate::paging::{self, PAGE};
use crate::state::Gpr;

/// The most that one exit moves through a port, so that the guest can take interrupts.
const PORT_BURST_BYTES: u64 = 2048;

/// Where an element comes from, or goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Accumulator,
    /// At RSI for a source, and at RDI for a destination.
    Memory,
    Port,
}

#[derive(Clone, Copy)]
pub(super) struct Kind {
    from: End,
    to: End,
    address_bytes: u8,
}

impl Kind {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use End::{Accumulator, Memory, Port};
        use Mnemonic::*;
        let address_bytes = instruction.op_kinds().find_map(|kind| match kind {
            OpKind::MemorySegSI | OpKind::MemoryESDI => Some(2),
            OpKind::MemorySegESI | OpKind::MemoryESEDI => Some(4),
            OpKind::MemorySegRSI | OpKind::MemoryESRDI => Some(8),
            _ => None,
        })?;
        let (from, to) = match instruction.mnemonic() {
            Movsb | Movsw | Movsd | Movsq => (Memory, Memory),
            Stosb | Stosw | Stosd | Stosq => (Accumulator, Memory),
            Lodsb | Lodsw | Lodsd | Lodsq => (Memory, Accumulator),
            Insb | Insw | Insd => (Port, Memory),
            Outsb | Outsw | Outsd => (Memory, Port),
            _ => return None,
        };
        Some(Self {
            from,
            to,
            address_bytes,
        })
    }
}

/// An element in the guest's RAM, as its parts in one page and in the next.
type Element = [(GuestPhys, usize); 2];

impl<M: GuestMemory> Emulation<'_, M> {
    /// Goes on for as long as the device's side stays in its page.
    pub(super) fn repeat_in_memory(
        &mut self,
        kind: Kind,
        first: u64,
        width: u8,
        device: &mut dyn Device,
    ) -> Result<(), Stop> {
        let stores = match (kind.from, kind.to) {
            (End::Port, _) | (_, End::Port) => return Err(self.unsupported()),
            (End::Memory, End::Memory) => {
                let destination = self.linear(kind, Gpr::RDI)?;
                paging::translate(self.state, self.memory, destination) == Some(GuestPhys(first))
            }
            (_, to) => to == End::Memory,
        };
        let step = self.step(width);
        let places = (0..).map(|n: u64| first.wrapping_add(n.wrapping_mul(step)));
        let last = |at: u64| at.wrapping_add(u64::from(width) - 1);
        let places =
            places.take_while(|&at| at / PAGE == first / PAGE && last(at) / PAGE == at / PAGE);
        self.repeat(kind, stores, places, width, device)
    }

    pub(super) fn repeat_at_port(
        &mut self,
        kind: Kind,
        port: u16,
        width: u8,
        device: &mut dyn Device,
    ) -> Result<(), Stop> {
        if kind.from != End::Port && kind.to != End::Port {
            return Err(self.unsupported());
        }
        let places = (0..PORT_BURST_BYTES / u64::from(width)).map(|_| port.into());
        self.repeat(kind, kind.to == End::Port, places, width, device)
    }

    fn repeat(
        &mut self,
        kind: Kind,
        stores: bool,
        mut places: impl Iterator<Item = u64>,
        width: u8,
        device: &mut dyn Device,
    ) -> Result<(), Stop> {
        let repeats = self.instruction.has_rep_prefix() || self.instruction.has_repne_prefix();
        let count = Operand::low(Gpr::RCX, kind.address_bytes);
        while !repeats || count.get(self.state) > 0 {
            self.move_one(
                kind,
                stores,
                places.next().ok_or(Stop::Again)?,
                width,
                device,
            )?;
            for (end, index) in [(kind.from, Gpr::RSI), (kind.to, Gpr::RDI)] {
                if end == End::Memory {
                    let index = Operand::low(index, kind.address_bytes);
                    index.set(
                        self.state,
                        index.get(self.state).wrapping_add(self.step(width)),
                    );
                }
            }
            if !repeats {
                break;
            }
            count.set(self.state, count.get(self.state) - 1);
        }
        Ok(())
    }

    fn move_one(
        &mut self,
        kind: Kind,
        stores: bool,
        at: u64,
        width: u8,
        device: &mut dyn Device,
    ) -> Result<(), Stop> {
        let accumulator = Operand::accumulator(width);
        match (stores, if stores { kind.from } else { kind.to }) {
            (true, End::Accumulator) => device.store(at, width, accumulator.get(self.state))?,
            (false, End::Accumulator) => accumulator.set(self.state, device.load(at, width)?),
            (true, _) => {
                let [(low, split), (high, rest)] = self.element(kind, Gpr::RSI, width)?;
                let mut bytes = [0; 8];
                let read = self.memory.read(low, &mut bytes[..split]);
                read.and(self.memory.read(high, &mut bytes[split..][..rest]))
                    .or(Err(self.unsupported()))?;
                device.store(at, width, u64::from_le_bytes(bytes))?;
            }
            (false, _) => {
                // Any fault comes first, since a device gives its data only once.
                let [(low, split), (high, rest)] = self.element(kind, Gpr::RDI, width)?;
                let bytes = device.load(at, width)?.to_le_bytes();
                let written = self.memory.write(low, &bytes[..split]);
                written
                    .and(self.memory.write(high, &bytes[split..][..rest]))
                    .or(Err(self.unsupported()))?;
            }
        }
        Ok(())
    }

    fn element(&self, kind: Kind, index: Gpr, width: u8) -> Result<Element, Stop> {
        let touch = |linear| {
            paging::touch(self.state, self.memory, linear, index == Gpr::RDI)
                .map_err(Stop::PageFault)
        };
        let linear = self.linear(kind, index)?;
        let split = (PAGE - linear % PAGE).min(width.into());
        let low = touch(linear)?;
        let rest = usize::from(width) - split as usize;
        let high = if rest > 0 {
            touch(linear.wrapping_add(split))?
        } else {
            low
        };
        Ok([(low, split as usize), (high, rest)])
    }

    fn linear(&self, kind: Kind, index: Gpr) -> Result<u64, Stop> {
        let state = &*self.state;
        let segment = match (index, self.instruction.memory_segment()) {
            (Gpr::RDI, _) | (_, Register::ES) => state.es,
            (_, Register::DS) => state.ds,
            (_, Register::CS) => state.cs,
            (_, Register::SS) => state.ss,
            _ => return Err(self.unsupported()),
        };
        Ok(state.linear(segment, Operand::low(index, kind.address_bytes).get(state)))
    }

    fn step(&self, width: u8) -> u64 {
        match self.state.rflags.contains(RFlags::DIRECTION_FLAG) {
            true => u64::from(width).wrapping_neg(),
            false => width.into(),
        }
    }
}
