//! The memory that a command of the guest's may fill.

use lostwax_hal::{DmaLog, GuestMemory, PAGE_BYTES};

use super::buffers::GuestBuffers;
use super::command::{Command, admin, io};
use super::identify::Namespace;
use super::regs::ADMIN;

/// In every opcode: the data goes to memory.
const TO_MEMORY: u8 = 1 << 1;

/// As much as one read can ask for.
const LONGEST: u64 = 256 << 20;

/// Says whether the command's buffers could be followed.
pub fn log(
    memory: &impl GuestMemory,
    namespace: Namespace,
    (queue, command): (u16, &Command),
    log: &mut dyn DmaLog,
) -> bool {
    let [first, second, third, ..] = command.arguments.map(u64::from);
    let dwords = |last: u64| 4 * (last + 1);
    let length = match (queue, command.opcode) {
        (_, opcode) if opcode & TO_MEMORY == 0 => return true,
        (ADMIN, admin::GET_LOG_PAGE) => dwords(first >> 16 | (second & 0xFFFF) << 16),
        (ADMIN, admin::DIRECTIVE_RECEIVE) => dwords(first),
        (ADMIN, admin::SECURITY_RECEIVE) => second,
        (ADMIN, admin::GET_LBA_STATUS) => dwords(third),
        (ADMIN, _) if command.pages[0] == 0 => 0,
        (ADMIN, _) => PAGE_BYTES as u64,
        (_, io::READ) => u64::from(command.sectors().1) * namespace.sector_bytes,
        _ => return false,
    };
    let length = length.min(namespace.max_transfer_bytes).min(LONGEST);
    let buffers = GuestBuffers {
        memory,
        command,
        length,
    };
    buffers.log(log);
    command.has_page_list()
}
