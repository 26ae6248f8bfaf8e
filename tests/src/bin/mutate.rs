//! Fuzzes one parser with damaged files, and goes on after a failure. Run it under `ulimit -v`, so that runaway
//! memory is a failure, and with `XLIFT_GUARD` set, so that a stray access is one.
//!
//! A worker process tries the mutants. When it dies, this one keeps the mutant and starts another worker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Output};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use xlift_tests::{Fuzzer, Parser};

const USAGE: &str =
    "usage: mutate mlir|bytecode|pbtxt|variables|shardings FIRST_ROUND CPU_SECONDS OUTPUT [SEED_FOLDER]...";

/// Times are in clock ticks of CPU time, which a busy machine does not stretch.
const SECOND: u64 = 100;
const HANG: u64 = 4 * SECOND;

/// Set in a worker, to its first round and its ticks.
const WORKER: &str = "XLIFT_MUTATE_WORKER";

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    let run = || {
        let ([name, first, seconds, output], folders) = args.split_first_chunk()?;
        let parser = Parser::ALL.iter().find(|parser| parser.0 == name)?.1;
        let fuzzer = Fuzzer::new(parser, &folders.iter().map(PathBuf::from).collect::<Vec<_>>());
        let Ok(task) = env::var(WORKER) else {
            return Some(supervise(&fuzzer, first.parse().ok()?, seconds.parse().ok()?, output.as_ref()));
        };
        let (first, ticks) = task.split_once(' ')?;
        work(&fuzzer, first.parse().ok()?, ticks.parse().ok()?, &folder(output.as_ref(), "current"));
        Some(ExitCode::SUCCESS)
    };
    run().unwrap_or_else(|| {
        eprintln!("{USAGE}");
        ExitCode::from(2)
    })
}

fn supervise(fuzzer: &Fuzzer, first: u64, seconds: u64, output: &Path) -> ExitCode {
    let (mut round, mut stages, mut failures) = (first, BTreeMap::new(), BTreeMap::new());
    while let Some(ticks @ 1..) = (seconds * SECOND).checked_sub(cpu_ticks().workers) {
        let mut command = Command::new(env::current_exe().unwrap());
        let worker =
            command.args(env::args().skip(1)).env(WORKER, format!("{round} {ticks}")).output().unwrap();
        for stage in String::from_utf8_lossy(&worker.stdout).lines() {
            *stages.entry(stage.to_owned()).or_insert(0) += 1;
            round += 1;
        }
        if !worker.status.success() {
            let (kind, message) = describe(&worker);
            let count = failures.entry(kind.clone()).and_modify(|count| *count += 1).or_insert(1);
            // A panic has its place, but hangs and signals may each have another cause.
            if *count == 1 || !kind.contains(".rs:") {
                println!(
                    "{kind} {message}\n    {}",
                    fuzzer.mutant(round, &folder(output, &round.to_string()))
                );
            }
            round += 1;
        }
    }
    println!("{} mutants in {} CPU seconds: {stages:?}", round - first, cpu_ticks().workers / SECOND);
    failures.iter().for_each(|(kind, count)| println!("{count} failed: {kind}"));
    ExitCode::from(u8::from(!failures.is_empty()))
}

/// What is the same in all failures of one kind, and the rest of the message.
fn describe(worker: &Output) -> (String, String) {
    let errors = String::from_utf8_lossy(&worker.stderr);
    let panic = errors.split_once("panicked at ").and_then(|(_, rest)| rest.split_once('\n'));
    let (kind, message) =
        panic.map_or((worker.status.to_string(), errors.trim()), |(at, why)| (at.into(), why));
    (kind, message.lines().next().unwrap_or_default().chars().take(200).collect())
}

/// Prints a line for each mutant that it survives.
fn work(fuzzer: &Fuzzer, first: u64, ticks: u64, folder: &Path) {
    static ROUND: AtomicU64 = AtomicU64::new(0);
    thread::spawn(move || {
        let mut last_change = (first, 0);
        loop {
            thread::sleep(Duration::from_millis(200));
            let (round, now) = (ROUND.load(Ordering::Relaxed), cpu_ticks().own);
            if round != last_change.0 {
                last_change = (round, now);
            } else if now - last_change.1 > HANG {
                eprintln!("hang");
                std::process::exit(1);
            }
        }
    });
    for round in (first..).take_while(|round| round % 16 != 0 || cpu_ticks().own < ticks) {
        ROUND.store(round, Ordering::Relaxed);
        println!("{:?}", fuzzer.mutant(round, folder).try_out());
    }
}

fn folder(output: &Path, name: &str) -> PathBuf {
    let folder = output.join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

struct Ticks {
    own: u64,
    /// Of those that have ended.
    workers: u64,
}

fn cpu_ticks() -> Ticks {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let fields: Vec<u64> = stat.split(' ').skip(13).take(4).map(|field| field.parse().unwrap()).collect();
    Ticks { own: fields[0] + fields[1], workers: fields[2] + fields[3] }
}
