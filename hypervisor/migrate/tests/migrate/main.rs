//! The real engines at both ends, between simulated machines that take turns in a fixed order.

mod check;
mod faults;
mod hostile;
mod moving;
mod sample;
mod sim;
mod variables;
