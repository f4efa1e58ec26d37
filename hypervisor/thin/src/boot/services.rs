//! Putting the [gate](crate::firmware::gate) before the firmware's runtime services.

use alloc::vec::Vec;
use core::ptr::NonNull;
use core::{mem, slice};

use lostwax_migrate::{Firmware, Mapping, Variables};
use uefi::boot::{self, AllocateType, MemoryType};
use uefi::table::Header;
use uefi::{Status, system};

use super::error::{BootError, Doing};
use super::memory_map::Memory;
use super::reserve::HOME;
use crate::firmware::gate::{Gate, SERVICES};
use crate::firmware::{Descriptor, SET_VIRTUAL_ADDRESS_MAP, Services};

/// The firmware calls it while it relocates itself, and an OS never does.
const CONVERT_POINTER: usize = 5;
const DESCRIPTOR_VERSION: u32 = 1;

#[repr(C)]
struct Table {
    header: Header,
    functions: [u64; SERVICES],
}

fn table() -> NonNull<Table> {
    let system = uefi::table::system_table_raw().expect("the entry point has set it");
    // SAFETY: the firmware's system table is valid, and stays so.
    let services = unsafe { system.as_ref() }.runtime_services;
    NonNull::new(services.cast()).expect("every firmware has runtime services")
}

/// Makes the gate, which nothing uses yet, and reads the memory map that has it.
pub fn prepare(variables: Variables) -> Result<(Services, Memory), BootError> {
    // Far from the firmware's drivers: EDK II tells the OS that a page beside them is not code.
    let place = AllocateType::MaxAddress(HOME - 1);
    let page = boot::allocate_pages(place, MemoryType::RUNTIME_SERVICES_CODE, 1);
    let gate = Gate(page.doing("reserve memory")?.as_ptr().expose_provenance() as u64);
    gate.write_code();
    // SAFETY: the table is valid.
    let (memory, functions) = (Memory::read()?, unsafe { table().as_ref() }.functions);
    let ranges = memory.runtime.iter().flat_map(|it| [it.start, it.end]);
    let fixed = [
        table().addr().get() as u64,
        gate.0,
        system::firmware_revision().into(),
    ];
    let layout = fixed.into_iter().chain(functions).chain(ranges);
    let services = Services {
        firmware: Firmware {
            build: layout.flat_map(u64::to_le_bytes).collect(),
            gate: gate.0,
            mappings: Vec::new(),
        },
        functions: Some(functions),
        variables,
        calls: 0,
        has_os: false,
    };
    Ok((services, memory))
}

/// Sends every call through a gate that has been aimed.
pub fn divert(gate: Gate) {
    // SAFETY: the table is valid, and no other code runs while we change it.
    let table = unsafe { table().as_mut() };
    for (service, function) in table.functions.iter_mut().enumerate() {
        if service != CONVERT_POINTER {
            *function = gate.entry(service);
        }
    }
    table.header.crc = 0;
    let (start, size) = ((&raw const *table).cast(), table.header.size as usize);
    // SAFETY: the header gives the table's size.
    let crc = boot::calculate_crc32(unsafe { slice::from_raw_parts(start, size) });
    table.header.crc = crc.unwrap_or(0);
}

/// Tells the firmware where an OS that it has not booted calls it. Says whether it has agreed.
///
/// # Safety
///
/// The boot services must have ended, and nothing of the firmware's may be called afterwards.
pub unsafe fn adopt_map(functions: &[u64; SERVICES], mappings: &[Mapping]) -> bool {
    type SetMap = unsafe extern "efiapi" fn(usize, usize, u32, *const Descriptor) -> Status;
    let map: Vec<Descriptor> = mappings.iter().map(Into::into).collect();
    // SAFETY: it is that function, which is called once, where it lies.
    map.is_empty()
        || unsafe {
            let set_map = mem::transmute::<u64, SetMap>(functions[SET_VIRTUAL_ADDRESS_MAP]);
            let (bytes, stride) = (size_of_val(&*map), size_of::<Descriptor>());
            set_map(bytes, stride, DESCRIPTOR_VERSION, map.as_ptr()).is_success()
        }
}
