//! AMD-Vi's registers (3.4), device table (2.2.2) and commands (2.4).

use lostwax_hal::{Clock, DmaBuffer, HostPhys, PAGE_BYTES, Registers};

use super::Context;
use super::domain::{AMD_LEVEL_SHIFT, AMD_RIGHTS};
use super::unit::{Command, DONE, Silent, Unit};

const DEVICE_TABLE: usize = 0x00;
const QUEUE: usize = 0x08;
const CONTROL: usize = 0x18;
/// Of a range that devices reach untranslated.
const EXCLUSION: usize = 0x20;
const FEATURES: usize = 0x30;
const QUEUE_HEAD: usize = 0x2000;
pub const QUEUE_TAIL: usize = 0x2008;

/// Translation, and the queue.
const ENABLE: u32 = 1 << 0 | 1 << 12;
const COHERENT: u32 = 1 << 10;
const CAN_INVALIDATE_ALL: u32 = 1 << 6;
/// 256 commands.
const QUEUE_LENGTH: u64 = 8 << 56;

type Device = [u64; 4];
const TRANSLATED: u64 = 1 << 1;
/// The chipset's messages, such as an SMI, go through. Interrupts do unless they are remapped.
const SYSTEM_MESSAGES: u64 = 1 << 40;

const WAIT_AND_STORE: u64 = 1 << 60 | 1;
const INVALIDATE_ALL: u64 = 8 << 60;

pub fn levels(registers: &impl Registers) -> Result<u32, &'static str> {
    match registers.read(FEATURES) & CAN_INVALIDATE_ALL {
        0 => Err("its AMD-Vi cannot invalidate all of its caches at once"),
        _ => Ok(4),
    }
}

pub fn directory_bytes(last_bus: u8) -> usize {
    (usize::from(last_bus) + 1) * 256 * size_of::<Device>()
}

/// An entry that is not valid would let its device through, so there is none.
pub fn directory(others: Context, members: &[(u16, Context)], last_bus: u8) -> DmaBuffer {
    let entry = |Context { id, root, levels }| -> Device {
        let mode = u64::from(levels) << AMD_LEVEL_SHIFT;
        let first = root | mode | AMD_RIGHTS | TRANSLATED;
        [first, id | SYSTEM_MESSAGES, 0, 0]
    };
    let bytes = directory_bytes(last_bus);
    let mut table = DmaBuffer::new(bytes);
    for offset in (0..bytes).step_by(size_of::<Device>()) {
        table.store(offset, entry(others));
    }
    for &(function, context) in members {
        table.store(usize::from(function) * size_of::<Device>(), entry(context));
    }
    table
}

pub fn flush(HostPhys(receipt): HostPhys) -> [Command; 2] {
    [[INVALIDATE_ALL, 0], [WAIT_AND_STORE | receipt, DONE]]
}

pub fn start(
    unit: &mut Unit<impl Registers, impl Clock>,
    HostPhys(directory): HostPhys,
    last_bus: u8,
) -> Result<(), Silent> {
    let last_page = (directory_bytes(last_bus) / PAGE_BYTES - 1) as u64;
    unit.write_wide(DEVICE_TABLE, directory | last_page);
    unit.write_wide(QUEUE, unit.queue().0 | QUEUE_LENGTH);
    for register in [EXCLUSION, QUEUE_HEAD, QUEUE_TAIL] {
        unit.write_wide(register, 0);
    }
    let control = unit.registers.read(CONTROL);
    unit.registers.write(CONTROL, control | ENABLE | COHERENT);
    unit.flush()
}

/// The queue is empty between two flushes, so there is nothing to wait for.
pub fn stop(registers: &impl Registers) {
    registers.write(CONTROL, registers.read(CONTROL) & !ENABLE);
}
