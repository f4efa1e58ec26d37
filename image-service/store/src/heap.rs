//! Keeps the memory cache's bound true of the process.

/// Makes all threads allocate from one heap. A server calls it before it starts any.
///
/// glibc spreads threads over several arenas, and reuses a freed chunk only in the arena that it
/// came from. As threads take turns at filling the cache, each arena grows towards the cache's
/// whole size. An operator's `MALLOC_ARENA_MAX` has the last word.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "the allocator has no safe interface")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes two integers, and sets a limit that only later allocations read.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
