//! `xlift bench --shards 1,2,4,8`: how a program's time changes with its number of shards.

use serde::Serialize;
use xlift::bench::{Length, Scaling, ShardedReport};
use xlift::spread::Ranks;
use xlift::{Error, Program, Result};

use crate::flags::ProgramFlags;
use crate::output::{self, bytes, duration, table};

/// The characters in the bar of the fastest count.
const BAR: f64 = 20.0;

#[derive(Serialize)]
struct Runs<'a> {
    runs: &'a [ShardedReport],
}

pub fn main(flags: &ProgramFlags, length: Length, json: bool, ranks: Option<&dyn Ranks>) -> Result<()> {
    let (given, counts) = (flags.tensors()?, flags.shard_counts());
    let load = |shards| Program::load_with(&flags.path, &flags.request(&given), &flags.options_for(shards));
    let scaling = Scaling { load: &load, given: &given, shapes: &flags.shapes(), length };
    let status = output::status("measuring");
    let runs = ranks.map_or_else(|| scaling.measure(&counts), |ranks| scaling.measure_on(ranks, &counts))?;
    drop(status);
    match &runs[..] {
        _ if ranks.is_some_and(|ranks| ranks.index() > 0) => {}
        [only] if json => output::print_json(only)?,
        runs if json => output::print_json(&Runs { runs })?,
        runs => output::print(chart(runs))?,
    }
    match runs.iter().find(|run| run.matches == Some(false)) {
        Some(run) => Err(Error::new(format!(
            "the results on {} shards differ from the unsharded ones",
            run.shards
        ))
        .help(
            "sharding regroups sums; if random inputs make the program sensitive to that, give it real ones",
        )),
        None => Ok(()),
    }
}

fn chart(runs: &[ShardedReport]) -> String {
    let best = runs.iter().map(|run| run.speedup).fold(f64::MIN_POSITIVE, f64::max);
    let heading = ["shards", "compile", "run", "speed-up", "collectives", "moved", "memory/shard", "result"];
    let row = |run: &ShardedReport| {
        [
            run.shards.to_string(),
            duration(run.report.compile_s),
            duration(run.report.runs.run_s),
            format!("{:.2}x {}", run.speedup, "█".repeat((BAR * run.speedup / best).round() as usize)),
            if run.collective_s > 0.0 { duration(run.collective_s) } else { "-".into() },
            bytes(run.bytes_moved),
            bytes(run.shard_bytes),
            match run.error.zip(run.matches) {
                None => "not compared".into(),
                Some((0.0, _)) => "identical".into(),
                Some((error, true)) => format!("within {error:.0e}"),
                Some((error, false)) => format!("OFF BY {error:.0e}"),
            },
        ]
    };
    table([heading.map(String::from)].into_iter().chain(runs.iter().map(row)))
}
