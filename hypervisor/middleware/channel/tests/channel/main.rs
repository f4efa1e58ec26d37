//! The device, between a simulated driver and modules that the tests play themselves.

mod hostile;
mod kicks;
mod rig;
mod streams;
