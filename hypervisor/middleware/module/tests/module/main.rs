//! What every module gets from the library, tried on the example.

mod lending;
mod sandbox;
mod storage;
mod supervised;
mod supervisor;
