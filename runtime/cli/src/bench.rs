//! `xlift bench`: times a program's compilation and its calls.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use xlift::bench::{Benchmark, Length, Profile, Report};
use xlift::spread::Ranks;
use xlift::{Program, Result, files};

use crate::flags::{ProgramFlags, usage_error};
use crate::output::{self, bytes, duration, table};

#[derive(clap::Args)]
#[command(after_help = "Inputs that are not given are drawn at random.

Examples:
  xlift bench model.mlir --profile
  xlift bench model.mlir --shards 1,2,4,8
  xlift bench saved_model/ --shape images=8x224x224x3 --json")]
pub struct Args {
    /// Keep calling the program for this long, and at least five times
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Call the program this many times
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    iterations: Option<NonZeroUsize>,
    /// Also show each kernel's time, its share of the machine's peak and its source ops
    #[arg(long)]
    profile: bool,
    /// Write a timeline of kernels, collectives and threads, in the JSON format that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print one JSON object, with times in seconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub program: ProgramFlags,
}

#[derive(Serialize)]
struct Findings {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    profile: Option<Profile>,
}

pub fn main(args: &Args, ranks: Option<&dyn Ranks>) -> Result<()> {
    let flags = &args.program;
    let length = args.iterations.map_or(Length::Time(args.seconds), |count| Length::Iterations(count.get()));
    if flags.shard_counts().len() > 1 || ranks.is_some() {
        if args.profile || args.trace.is_some() {
            usage_error("--profile and --trace take one shard count, in one process");
        }
        return crate::scaling::main(flags, length, args.json, ranks);
    }
    let given = flags.tensors()?;
    let (request, options) = (flags.request(&given), flags.options());
    let status = output::status("compiling");
    let benchmark =
        Benchmark::compile(|| Program::load_with(&flags.path, &request, &options), &given, &flags.shapes())?;
    drop(given);
    status.set_message("measuring");
    let report = benchmark.measure(length)?;
    let profile = args.profile.then(|| benchmark.profile(report.runs.iterations.min(1000))).transpose()?;
    if let Some(path) = &args.trace {
        files::write_bytes(path, benchmark.trace()?.as_bytes())?;
    }
    drop(status);
    if args.json {
        return output::print_json(&Findings { report, profile });
    }
    output::print(summary(&report))?;
    profile.map_or(Ok(()), |profile| output::print(kernels(&profile)))
}

fn summary(report: &Report) -> String {
    let runs = &report.runs;
    let [median, min, low, high] = [runs.run_s, runs.min_s, runs.p10_s, runs.p90_s].map(duration);
    let resident = report.peak_resident_bytes.map(|peak| format!(", {} peak for the process", bytes(peak)));
    let rows = [
        ("compile", duration(report.compile_s)),
        ("first run", duration(report.first_run_s)),
        ("run", format!("{median}, the median of {} calls", runs.iterations)),
        ("spread", format!("{low} to {high} for the middle 80%, {min} at best")),
        ("rate", format!("{:.1} GFLOP/s", report.gflops)),
        ("memory", format!("{} working{}", bytes(report.working_bytes), resident.unwrap_or_default())),
    ];
    table(rows.map(|(label, value)| [label.into(), value]))
}

fn kernels(profile: &Profile) -> String {
    let heading = ["   time", " share", "GFLOP/s", "of peak", "kernel", "source"].map(String::from);
    let rows = profile.kernels.iter().map(|kernel| {
        [
            format!("{:>7}", duration(kernel.seconds)),
            format!("{:5.1}%", 100.0 * kernel.share_of_time),
            format!("{:7.1}", kernel.gflops),
            format!("{:6.0}%", 100.0 * kernel.share_of_peak),
            output::shortened(&kernel.name, 60),
            output::some_of(&kernel.origins, 3),
        ]
    });
    let table = table([heading].into_iter().chain(rows));
    format!("\n{table}\n\nThe peak is {:.0} GFLOP/s in f32, and half of that in f64.", profile.peak_gflops)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("expected a number of seconds, such as 0.5")
}
