//! A guest that has stopped at one instruction, and a device that notes what is done to it.

use lostwax_hal::GuestPhys;
use lostwax_x86::emulate::{self, Device, Emulation, Later, Stop, Vector, VectorSize, Vectors};
use lostwax_x86::state::GuestState;

use crate::machine::*;

pub const CODE: u64 = 0xFFFF_FFFF_8100_0000;
const FRAME: u64 = 0x10_0000;

pub const DEVICE: u64 = 0xFEB0_0100;
/// What the device's first load gives. Each later one gives one more.
pub const LOADED: u64 = 0x8899_AABB_CCDD_EEF0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Load(u64, u8),
    Store(u64, u8, u64),
}

pub struct Recorder {
    pub seen: Vec<Seen>,
    pub next: u64,
    /// How many accesses it takes before it is busy.
    pub patience: usize,
}

impl Recorder {
    fn note(&mut self, access: Seen) -> Result<(), Later> {
        self.patience = self.patience.checked_sub(1).ok_or(Later)?;
        self.seen.push(access);
        Ok(())
    }
}

impl Device for Recorder {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        self.note(Seen::Load(at, width))?;
        self.next = self.next.wrapping_add(1);
        Ok(self.next.wrapping_sub(1))
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        self.note(Seen::Store(at, width, value))
    }
}

pub struct Bank(pub [Vector; 16]);

impl Vectors for Bank {
    fn read(&mut self, number: u8, _: VectorSize) -> Vector {
        self.0[usize::from(number)]
    }

    fn write(&mut self, number: u8, size: VectorSize, value: &Vector) {
        let bytes = if size == VectorSize::Sse { 16 } else { 32 };
        self.0[usize::from(number)][..bytes].copy_from_slice(&value[..bytes]);
    }
}

pub struct Bench {
    pub state: GuestState,
    pub memory: Memory,
    pub device: Recorder,
    pub vectors: Bank,
}

/// Each register holds its own number in the low half of every byte.
pub fn pattern(register: usize) -> u64 {
    0x8070_6050_4030_2010 | (register as u64 * 0x0101_0101_0101_0101)
}

impl Bench {
    pub fn new(code: &[u8]) -> Self {
        Self::at(0, code)
    }

    /// With the instruction this far into its page, after which nothing is mapped.
    pub fn at(offset: u64, code: &[u8]) -> Self {
        let mut memory = Memory::new();
        memory.map(4, 1, CODE, FRAME | PRESENT);
        memory.put(FRAME + offset, code);
        let mut state = long_mode(4);
        state.gprs = std::array::from_fn(pattern);
        state.rip = CODE + offset;
        let vector = |n: usize| std::array::from_fn(|byte| (n << 5 | byte) as u8);
        Self {
            state,
            memory,
            device: Recorder {
                seen: Vec::new(),
                next: LOADED,
                patience: usize::MAX,
            },
            vectors: Bank(std::array::from_fn(vector)),
        }
    }

    pub fn run(&mut self) -> Result<u8, Stop> {
        self.run_at(DEVICE)
    }

    pub fn run_at(&mut self, address: u64) -> Result<u8, Stop> {
        let (device, vectors) = (&mut self.device, &mut self.vectors);
        emulate::access_memory(
            &mut self.state,
            &self.memory,
            GuestPhys(address),
            device,
            vectors,
        )
    }

    pub fn run_fully_decoded(&mut self, address: u64) -> Result<u8, Stop> {
        let mut emulation = Emulation::new(&mut self.state, &self.memory)?;
        emulation.access_memory(GuestPhys(address), &mut self.device, &mut self.vectors)
    }

    pub fn run_port(&mut self, port: u16) -> Result<u8, Stop> {
        Emulation::new(&mut self.state, &self.memory)?.access_port(port, &mut self.device)
    }
}
