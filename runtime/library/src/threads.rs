//! Work that is shared among threads, which the library's caller lends to it.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::workspace::{Buffer, Workspaces};

/// Work on a range of parts.
pub type Task<'a> = &'a (dyn Fn(Range<usize>) + Sync);

/// Runs a task, on any threads, on ranges that hold each of so many parts once. It returns when all are done.
pub type Threads<'a> = &'a dyn Fn(usize, Task);

/// Who does the parts of one item of a batch.
pub(crate) enum Workers<'a> {
    Alone(&'a mut Buffer),
    Shared(Threads<'a>, &'a Workspaces),
}

impl Workers<'_> {
    pub fn for_each<P: Send>(
        &mut self,
        parts: impl Iterator<Item = P>,
        work: impl Fn(P, &mut Buffer) + Sync,
    ) {
        match *self {
            Self::Alone(ref mut buffer) => parts.for_each(|part| work(part, buffer)),
            Self::Shared(threads, workspaces) => {
                let parts: Vec<_> = parts.map(Some).map(Mutex::new).collect();
                let take =
                    |part: &Mutex<Option<P>>| part.lock().unwrap_or_else(PoisonError::into_inner).take();
                threads(parts.len(), &|range| {
                    let parts = parts[range].iter().filter_map(take);
                    workspaces.with_one(|workspace| parts.for_each(|part| work(part, &mut workspace.buffer)));
                });
            }
        }
    }
}
