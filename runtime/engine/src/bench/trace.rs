//! A few calls as a trace in Chrome's JSON format, which Perfetto opens.

use std::ops::Range;
use std::time::Instant;

use itertools::Itertools;
use serde_json::{Value, json};
use xlift_hlo::Result;

use crate::timeline::{Span, SpanKind, Timeline};
use crate::{KernelProfile, Launch};

/// The first call is cold, as its code is new.
const CALLS: usize = 3;

/// One track holds every step of the program. Each thread has another, with its shares of the parallel ones.
pub fn trace(launches: &[Launch]) -> Result<String> {
    let (epoch, mut events, mut tracks) = (Instant::now(), Vec::new(), 1);
    for launch in launches {
        let timeline = Timeline::default();
        let kernels = launch.executable.profile_on(&launch.args, CALLS, Some(&timeline))?;
        let mut current = None;
        for Span { kind, time } in timeline.into_spans().into_iter().rev() {
            let track = match kind {
                SpanKind::Step(step) => {
                    current = Some(&kernels[step]);
                    0
                }
                SpanKind::Share { worker } => worker + 1,
            };
            tracks = tracks.max(track + 1);
            events.extend(current.map(|kernel| event(kernel, &launch.name, track, epoch, time)));
        }
    }
    let titles = (0..tracks).map(|track| {
        let name = if track == 0 { "kernels".into() } else { format!("thread {}", track - 1) };
        json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track + 1, "args": { "name": name } })
    });
    Ok(json!({ "traceEvents": titles.chain(events.into_iter().rev()).collect_vec() }).to_string())
}

fn event(kernel: &KernelProfile, cluster: &str, track: usize, epoch: Instant, time: Range<Instant>) -> Value {
    let microseconds = |from, to: Instant| to.duration_since(from).as_secs_f64() * 1e6;
    json!({
        "ph": "X",
        "name": kernel.name,
        "cat": cluster,
        "pid": 1,
        "tid": track + 1,
        "ts": microseconds(epoch, time.start),
        "dur": microseconds(time.start, time.end),
        "args": { "source": kernel.origins.iter().map(ToString::to_string).unique().join(", ") },
    })
}
