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

/// The JSON text of an event, and its track.
type Slice = (usize, String);

pub fn trace(launches: &[Launch], options: &Options) -> Result<String> {
    let epoch = Instant::now();
    let slices: Vec<_> =
        launches.iter().map(|launch| slices(launch, options, epoch)).flatten_ok().try_collect()?;
    let titles = slices.iter().map(|slice| slice.0).unique().sorted().map(|track| {
        let name = match track {
            KERNELS => "kernels".into(),
            COLLECTIVES => "collectives".into(),
            _ => format!("thread {}", track - THREADS),
        };
        json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } })
            .to_string()
    });
    let events = titles.chain(slices.into_iter().map(|slice| slice.1)).join(",\n");
    Ok(format!("{{\"traceEvents\": [\n{events}\n]}}\n"))
}

/// Compiles one piece of a program with its collectives apart, and records some calls of it.
fn slices(launch: &Launch, options: &Options, epoch: Instant) -> Result<Vec<Slice>> {
    let partitioned = xlift_sharding::partition(&launch.module, options.shards)?;
    let labels: FxHashSet<_> = partitioned.collectives().iter().map(Exchange::label).collect();
    let (executable, timeline) =
        (Executable::compile_func(&partitioned.traced()?, options)?, Timeline::default());
    let kernels = executable.profile_on(&launch.args, CALLS, Some(&timeline))?;
    let sources = kernels.iter().map(origins).collect_vec();

    // Backwards, a step comes before the shares that threads had in it.
    let (mut slices, mut current) = (Vec::new(), None);
    for Span { kind, time } in timeline.into_spans().into_iter().rev() {
        let (track, step) = match (kind, current) {
            (SpanKind::Step(step), _) => (KERNELS, *current.insert(step)),
            (SpanKind::Share { worker }, Some(step)) => (THREADS + worker, step),
            (SpanKind::Share { .. }, None) => continue,
        };
        let microseconds = |from, to: Instant| to.duration_since(from).as_nanos() as f64 / 1e3;
        let mut add = |track: usize, name: &str| {
            let event = json!({
                "ph": "X",
                "name": name,
                "cat": launch.name,
                "pid": 1,
                "tid": track,
                "ts": microseconds(epoch, time.start),
                "dur": microseconds(time.start, time.end),
                "args": { "source": sources[step].join(", ") },
            });
            slices.push((track, event.to_string()));
        };
        add(track, &kernels[step].name);
        let collectives = sources[step].iter().filter(|source| labels.contains(*source)).join(" + ");
        if track == KERNELS && !collectives.is_empty() {
            add(COLLECTIVES, &collectives);
        }
    }
    slices.reverse();
    Ok(slices)
}
