//! What a process may spend on a store.

/// By default nothing is cached.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The most memory that checked chunks take.
    pub memory_cache_bytes: u64,
}
