//! Loads memory into the CPU cache before it is needed.

use std::mem::MaybeUninit;

const CACHE_LINE_BYTES: usize = 64;

/// Reads every cache line of `items` sequentially, which is much faster than the random cache
/// misses that it prevents. Prefetch instructions do not work here: the CPU drops most of them
/// when there are this many.
pub fn warm_cache<T>(items: &[T]) {
    let start = items.as_ptr().cast::<MaybeUninit<u8>>();
    for offset in (0..size_of_val(items)).step_by(CACHE_LINE_BYTES) {
        #[allow(unsafe_code)]
        // SAFETY: `offset` is within the slice, and `MaybeUninit` permits a padding byte.
        let _ = unsafe { start.add(offset).read_volatile() };
    }
}

/// Requests the cache line of `item` without waiting for it.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 CPU has the instruction, which is a hint that neither reads nor faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    let _ = item;
}
