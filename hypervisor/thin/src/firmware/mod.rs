//! Following a resident instance's calls of the firmware's runtime services.
//!
//! The firmware's memory belongs with its flash, so it does not move. A like firmware is told the
//! OS's map of it, and takes over. With any other, the [`Gate`] answers "unsupported".

pub mod gate;

use alloc::vec;
use alloc::vec::Vec;

use lostwax_migrate::{Firmware, MAX_VARIABLE_BYTES, Mapping, Variable, Variables};
use lostwax_x86::paging::{self, PAGE};
use lostwax_x86::state::{Gpr, GuestState};
use spin::mutex::SpinMutex;
use zerocopy::{FromBytes, IntoBytes};

use crate::machine::memory::Ram;
use gate::{Frame, Gate, SERVICES};

pub const SET_VIRTUAL_ADDRESS_MAP: usize = 4;
const SET_VARIABLE: usize = 8;
/// In a descriptor's attributes.
const RUNTIME: u64 = 1 << 63;
const MAX_DESCRIPTORS: u64 = 4096;
const MAX_MAPPINGS: usize = 256;
const MAX_NAME_UNITS: u64 = 1024;

static SERVICES_IN_USE: SpinMutex<Option<Services>> = SpinMutex::new(None);

pub struct Services {
    pub firmware: Firmware,
    /// The firmware's functions, by physical address. `None` if they are another firmware's.
    pub functions: Option<[u64; SERVICES]>,
    pub variables: Variables,
    /// The calls that have not returned.
    pub calls: u32,
    pub has_os: bool,
}

/// A memory descriptor (UEFI 2.10, 7.2.3).
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    kind: u64,
    physical: u64,
    linear: u64,
    pages: u64,
    attributes: u64,
}

impl From<&Mapping> for Descriptor {
    fn from(it: &Mapping) -> Self {
        Self {
            kind: it.kind.into(),
            physical: it.physical,
            linear: it.linear,
            pages: it.pages,
            attributes: it.attributes,
        }
    }
}

pub fn install(services: Services) {
    services.aim();
    *SERVICES_IN_USE.lock() = Some(services);
}

/// Yields `None` unless the hypervisor is resident.
pub fn with<T>(look: impl FnOnce(&mut Services) -> T) -> Option<T> {
    SERVICES_IN_USE.lock().as_mut().map(look)
}

/// The guest's kernel has asked the hypervisor's CPUID leaf.
pub fn hear(subleaf: u32, state: &GuestState) {
    with(|services| {
        let speaker = paging::translate(state, &Ram, state.linear_rip());
        match subleaf {
            _ if speaker.is_none_or(|it| it.0 / PAGE * PAGE != services.firmware.gate) => {}
            gate::CALLING => services.calls = services.calls.saturating_add(1),
            gate::RETURNED => {
                services.calls = services.calls.saturating_sub(1);
                services.follow(state);
            }
            _ => {}
        }
    });
}

impl Services {
    pub fn aim(&self) {
        let gate = Gate(self.firmware.gate);
        let functions = self.functions.unwrap_or([gate.unsupported(); SERVICES]);
        gate.aim(functions.map(|physical| {
            let linear = self.firmware.mappings.iter().find_map(|it| {
                let offset = physical.checked_sub(it.physical)?;
                (offset / PAGE < it.pages).then(|| it.linear.wrapping_add(offset))
            });
            linear.unwrap_or(physical)
        }));
    }

    fn follow(&mut self, state: &GuestState) -> Option<()> {
        let frame: Frame = load(state, state[Gpr::RSP])?;
        match (frame.service as usize, frame.status) {
            (SET_VIRTUAL_ADDRESS_MAP, 0) => {
                self.firmware.mappings = read_mappings(state, frame.arguments())?;
                self.aim();
            }
            (SET_VARIABLE, 0) => {
                let variable = read_variable(state, frame.arguments())?;
                self.variables.set(variable, self.has_os);
            }
            _ => {}
        }
        Some(())
    }
}

fn load<T: FromBytes + IntoBytes>(state: &GuestState, linear: u64) -> Option<T> {
    let mut value = T::new_zeroed();
    paging::read(state, &Ram, linear, value.as_mut_bytes()).map(|()| value)
}

fn read_mappings(state: &GuestState, [bytes, stride, _, map, _]: [u64; 5]) -> Option<Vec<Mapping>> {
    let places = (0..bytes.checked_div(stride)?.min(MAX_DESCRIPTORS)).map(|n| n * stride);
    let all = places.filter_map(|at| load::<Descriptor>(state, map.wrapping_add(at)));
    let runtime = all
        .filter(|it| it.attributes & RUNTIME != 0)
        .map(|it| Mapping {
            kind: it.kind as u32,
            physical: it.physical,
            linear: it.linear,
            pages: it.pages,
            attributes: it.attributes,
        });
    Some(runtime.take(MAX_MAPPINGS).collect())
}

fn read_variable(state: &GuestState, arguments: [u64; 5]) -> Option<Variable> {
    let [name, vendor, attributes, bytes, data] = arguments;
    let units = (0..MAX_NAME_UNITS).map_while(|n| load(state, name.wrapping_add(2 * n)));
    let mut variable = Variable {
        vendor: load(state, vendor)?,
        name: units.take_while(|&unit| unit != 0).chain([0]).collect(),
        attributes: attributes as u32,
        // Any more could not be kept either.
        data: vec![0; bytes.min(MAX_VARIABLE_BYTES as u64) as usize],
    };
    paging::read(state, &Ram, data, &mut variable.data).map(|()| variable)
}
