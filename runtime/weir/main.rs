//! The `weir` binary.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    configure_allocator();
    weir::cli::main(&weir::registry())
}

/// Makes glibc retain freed memory. By default it returns each batch's memory to the kernel and
/// faults it in again for the next batch, which costs a third of the throughput. Other allocators
/// avoid that too, but use 50% more memory.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn configure_allocator() {
    // SAFETY: `mallopt` takes no pointers, and no other thread has started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_TOP_PAD, 4 << 20);
    }
}
