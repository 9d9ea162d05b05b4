//! The C library's allocator.

/// Gives the memory that is free back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and takes the allocator's own locks.
    unsafe {
        libc::malloc_trim(0)
    };
}
