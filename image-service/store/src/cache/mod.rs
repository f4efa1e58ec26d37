//! Copies of content, which never changes. Records are never cached.

mod memory;

pub(crate) use memory::{Form, MemoryCache};
