//! The limit on open file descriptors.

/// macOS refuses a higher soft limit, even if the hard limit is infinite.
const MAX_SOFT_LIMIT: libc::rlim_t = if cfg!(target_os = "macos") {
    10_240
} else {
    1 << 20
};

/// Raises the soft limit to the hard limit. Each connection, followed file and file sink needs a
/// descriptor.
#[allow(unsafe_code)]
pub fn raise_file_limit() {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `getrlimit` writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) };
    let soft_limit = limit.rlim_max.min(MAX_SOFT_LIMIT);
    if limit.rlim_cur >= soft_limit {
        return;
    }
    limit.rlim_cur = soft_limit;
    // SAFETY: `setrlimit` only reads `limit`.
    if unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) } != 0 {
        let error = std::io::Error::last_os_error();
        tracing::warn!(%error, "cannot raise the limit on open files to {soft_limit}");
    }
}
