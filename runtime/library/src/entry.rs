//! The calls that take raw pointers.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::{ptr, slice};

use crate::{Descriptor, MAX_BUFFERS, Prepared, Threads};

struct Buffers(*const *mut u8);

// SAFETY: the list of pointers is only read, and each thread that shares a call has items of its own.
unsafe impl Sync for Buffers {}

impl Prepared {
    /// Runs the routine on the whole batch.
    ///
    /// # Safety
    ///
    /// `buffers` holds a pointer for each operand and then each result. Each points to `batch` items of
    /// the descriptor's size, aligned for their elements. Nothing else uses the results' memory, or writes
    /// the operands', during the call. `threads` does what [`Threads`] says.
    pub unsafe fn call(&self, buffers: *const *mut u8, threads: Option<Threads>) {
        let (buffers, batch) = (Buffers(buffers), self.descriptor.batch);
        match threads.filter(|_| self.is_worth_sharing()) {
            Some(threads) if !self.has_divisible_items() => {
                // SAFETY: the caller vouches for the buffers, and for each item going to one thread.
                threads(batch, &|items| unsafe { self.call_on(items, &buffers, None) });
            }
            // SAFETY: the caller vouches for the buffers.
            threads => unsafe { self.call_on(0..batch, &buffers, threads) },
        }
    }

    /// # Safety
    ///
    /// As for [`Self::call`], but only the memory of these items must be left alone.
    unsafe fn call_on(&self, items: Range<usize>, &Buffers(buffers): &Buffers, threads: Option<Threads>) {
        let Descriptor { bytes, operands: count, batch, .. } = self.descriptor;
        assert!(items.end <= batch);
        // An empty buffer's own pointer may be null or misaligned, and the unused ones do not exist.
        let place = |k: usize| match bytes.get(k).map_or(0, |size| size * items.len()) {
            0 => (ptr::dangling_mut::<u128>().cast(), 0),
            // SAFETY: a buffer with a size is one of the caller's, and holds the whole batch.
            len => (unsafe { (*buffers.add(k)).add(bytes[k] * items.start) }, len),
        };
        let operands = std::array::from_fn(|k| {
            let (start, len) = place(if k < count.into() { k } else { MAX_BUFFERS });
            // SAFETY: the caller promises that these bytes are readable and do not change.
            unsafe { slice::from_raw_parts(start, len) }
        });
        let mut results = std::array::from_fn(|k| {
            let (start, len) = place(usize::from(count) + k);
            // SAFETY: the caller promises that these bytes are ours alone.
            unsafe { slice::from_raw_parts_mut(start, len) }
        });
        self.run(items.len(), &operands, &mut results, threads);
    }
}

/// The entry point of ahead-of-time code. Plans are kept for the life of the process.
///
/// # Safety
///
/// `descriptor` points to the bytes of a [`Descriptor`], and `buffers` is as for [`Prepared::call`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xlift_library_call(descriptor: *const Descriptor, buffers: *const *mut u8) {
    static PREPARED: LazyLock<Mutex<HashMap<Descriptor, Arc<Prepared>>>> = LazyLock::new(Mutex::default);
    // SAFETY: the caller promises a valid descriptor.
    let descriptor = unsafe { descriptor.read_unaligned() };
    let mut all = PREPARED.lock().unwrap_or_else(PoisonError::into_inner);
    let prepared = all.entry(descriptor).or_insert_with(|| Prepared::new(descriptor).into()).clone();
    drop(all);
    // SAFETY: the caller promises buffers that fit the descriptor.
    unsafe { prepared.call(buffers, None) }
}
