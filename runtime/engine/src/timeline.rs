//! Records when each step of a profiled run happens, and which threads work on it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::crew::{Lease, Task, parallel_for};

/// A long loop would otherwise fill memory, and no viewer opens many more.
const MAX_SPANS: usize = 500_000;

/// Spans in the order that they ended, so a step follows the shares that threads had in it.
#[derive(Default)]
pub(crate) struct Timeline(Mutex<Vec<Span>>);

pub(crate) struct Span {
    pub kind: SpanKind,
    pub time: Range<Instant>,
}

pub(crate) enum SpanKind {
    Step(usize),
    Share { worker: usize },
}

impl Timeline {
    /// Adds a span that ends now.
    pub fn record(&self, kind: SpanKind, start: Instant) {
        let time = start..Instant::now();
        let mut spans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if spans.len() < MAX_SPANS {
            spans.push(Span { kind, time });
        }
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes the place of a run's lease, for [`recorded_for`].
pub(crate) struct Recorder<'a> {
    pub lease: Option<&'a Lease>,
    pub timeline: &'a Timeline,
}

struct Recorded<'a> {
    task: Task,
    data: *mut (),
    timeline: &'a Timeline,
}

/// [`parallel_for`], with a span for each range that a thread takes.
///
/// # Safety
/// As for [`parallel_for`].
pub(crate) unsafe extern "C" fn recorded_for(recorder: &Recorder, task: Task, data: *mut (), count: usize) {
    unsafe extern "C" fn share(recorded: *mut (), begin: usize, end: usize, worker: usize) {
        let start = Instant::now();
        // SAFETY: this is the `Recorded` below, which outlives the fork. The caller vouches for its task.
        let timeline = unsafe {
            let Recorded { task, data, timeline } = *recorded.cast();
            task(data, begin, end, worker);
            timeline
        };
        timeline.record(SpanKind::Share { worker }, start);
    }
    let mut recorded = Recorded { task, data, timeline: recorder.timeline };
    // SAFETY: `share` only hands its range on to the task.
    unsafe { parallel_for(recorder.lease, share, (&raw mut recorded).cast(), count) }
}
