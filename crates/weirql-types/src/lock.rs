//! Locking that outlives another thread's panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks even a poisoned mutex. A panic is reported by the thread that has it, so the others need
/// not repeat it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
