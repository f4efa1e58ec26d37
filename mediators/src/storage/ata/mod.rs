//! The ATA command set (ACS-3), and all that its mediators do alike, whatever their controller.

mod command;
mod drive;
mod identity;
pub mod opcode;
mod petition;
mod scattered;
mod settings;

pub use command::{DataPath, Effect, Lba, Protocol, Taskfile};
pub use drive::{COMMAND_TIMEOUT, Drive, MAX_REGIONS, SETTLE, Transfer};
pub use identity::{IDENTIFY_BYTES, Identity};
pub use petition::Petition;
pub use scattered::{Region, Scattered};
pub use settings::{Commander, Settings};
