//! A register, with its width and its place in a block.

use std::marker::PhantomData;

use lostwax_virtq::{Area, Word};

#[derive(Clone, Copy)]
pub struct Register<T>(usize, PhantomData<T>);

impl<T: Word> Register<T> {
    pub(crate) const fn at(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    #[inline]
    pub fn get(self, block: &Area) -> T {
        block.bytes().load(self.0)
    }

    #[inline]
    pub fn set(self, block: &Area, value: T) {
        block.bytes().store(self.0, value);
    }
}

/// A block that the contract places inside another.
pub(crate) fn block(outer: &Area, offset: usize, bytes: usize) -> Area {
    outer
        .part(offset, bytes)
        .expect("a window of the contract's size")
}
