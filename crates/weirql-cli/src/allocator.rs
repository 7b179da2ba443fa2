//! mimalloc, made to hand large blocks back to the system at once.
//!
//! By itself it keeps freed memory for a second. A table that doubles several times in that second
//! then leaves as much behind as it holds, which no memory limit can see.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mimalloc::MiMalloc;

/// The least block that is handed back. Smaller ones are soon used again, without page faults.
static LARGE: AtomicUsize = AtomicUsize::new(32 << 20);

// SAFETY: this is the function's signature in `mimalloc.h`, and any thread may call it at any time.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

pub(crate) struct Allocator;

/// Hands back any block that is large beside this limit.
pub(crate) fn keep_within(limit: u64) {
    LARGE.fetch_min((limit / 128).clamp(2 << 20, 32 << 20) as usize, Relaxed);
}

#[inline]
fn freed(layout: Layout) {
    if layout.size() >= LARGE.load(Relaxed) {
        mi_collect(true);
    }
}

// SAFETY: every call goes to `MiMalloc` unchanged, and collecting touches no block that is in use.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.dealloc(block, layout) };
        freed(layout);
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        let moved = unsafe { MiMalloc.realloc(block, layout, size) };
        freed(layout);
        moved
    }
}
