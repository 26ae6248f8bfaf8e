//! A few calls as a trace in Chrome's JSON format, which Perfetto opens.

use std::time::Instant;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use serde_json::json;
use xlift_hlo::Result;
use xlift_sharding::Exchange;

use super::origins;
use crate::timeline::{Span, SpanKind, Timeline};
use crate::{Executable, Launch, Options};

/// The first call is cold, as its code is new.
const CALLS: usize = 3;

/// The track of every step of the program.
const KERNELS: usize = 1;
/// The track of the steps that carry out a collective.
const COLLECTIVES: usize = 2;
/// Each thread has a track from here on, with its shares of the parallel steps.
const THREADS: usize = 3;

pub fn trace(launches: &[Launch], options: &Options) -> Result<String> {
    let (epoch, mut slices) = (Instant::now(), Vec::new());
    for launch in launches {
        let partitioned = xlift_sharding::partition(&launch.module, options.shards)?;
        let labels: FxHashSet<_> = partitioned.collectives().iter().map(Exchange::label).collect();
        let (executable, timeline) =
            (Executable::compile_func(&partitioned.traced()?, options)?, Timeline::default());
        let kernels = executable.profile_on(&launch.args, CALLS, Some(&timeline))?;
        let sources = kernels.iter().map(origins).collect_vec();
        // Backwards, a step comes before the shares that threads had in it.
        let mut current = None;
        for Span { kind, time } in timeline.into_spans().into_iter().rev() {
            let (track, step) = match (kind, current) {
                (SpanKind::Step(step), _) => (KERNELS, *current.insert(step)),
                (SpanKind::Share { worker }, Some(step)) => (THREADS + worker, step),
                (SpanKind::Share { .. }, None) => continue,
            };
            let [ts, dur] =
                [time.start - epoch, time.end - time.start].map(|time| time.as_nanos() as f64 / 1e3);
            let mut add = |tid: usize, name: &str| {
                let args = json!({ "source": sources[step].join(", ") });
                let slice = json!({ "ph": "X", "name": name, "cat": launch.name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args });
                slices.push((tid, slice));
            };
            add(track, &kernels[step].name);
            let collectives = sources[step].iter().filter(|source| labels.contains(*source)).join(" + ");
            if track == KERNELS && !collectives.is_empty() {
                add(COLLECTIVES, &collectives);
            }
        }
    }
    let titles = slices.iter().map(|slice| slice.0).unique().sorted().map(|tid| {
        let name = match tid {
            KERNELS => "kernels".into(),
            COLLECTIVES => "collectives".into(),
            _ => format!("thread {}", tid - THREADS),
        };
        json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": { "name": name } })
    });
    let process = json!({ "ph": "M", "name": "process_name", "pid": 1, "args": { "name": "xlift" } });
    let events = titles.chain([process]).chain(slices.into_iter().rev().map(|slice| slice.1));
    Ok(json!({ "displayTimeUnit": "ns", "traceEvents": events.collect_vec() }).to_string())
}
