//! What the simulated AHCI and IDE machines share: the drive, and the way that guests run.

mod drive;
pub mod driver;
mod fis;
pub(crate) mod siege;

pub use drive::{Drive, Fault, SECTORS};
pub use fis::*;
