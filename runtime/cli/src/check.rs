//! `xlift check`: runs self-checking StableHLO programs, several files at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;

use xlift::check::{Runner, Verdict, check_file};
use xlift::{Options, Result};

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  xlift check abs.mlir")]
pub struct Args {
    /// A program with checks in it, or several between `// -----` lines
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Run the programs on the plain evaluator, in place of compiling them
    #[arg(long)]
    evaluator: bool,
    /// Check this many files at once [default: the cores that the process may use]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let runner = if args.evaluator { Runner::Evaluator } else { Runner::Compiled };
    let jobs = args.jobs.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let (files, next) = (&args.files, &AtomicUsize::new(0));
    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    thread::scope(|scope| -> Result<()> {
        let (sender, finished) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, jobs.min(files.len())) {
            scope.spawn(move || {
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .map_while(|i| Some((i, check_file(files.get(i)?, runner, &Options::default()))))
                    .try_for_each(|verdicts| sender.send(verdicts).ok())
            });
        }
        // Verdicts wait here until those of all earlier files have been printed.
        let (mut waiting, mut printed) = (BTreeMap::new(), 0);
        for (i, verdicts) in finished {
            waiting.insert(i, verdicts);
            while let Some(verdicts) = waiting.remove(&printed) {
                for (line, verdict) in &verdicts {
                    let (word, count) = match verdict {
                        Verdict::Pass => ("PASS", &mut passed),
                        Verdict::Fail(_) => ("FAIL", &mut failed),
                        Verdict::Skip => ("SKIP", &mut skipped),
                    };
                    *count += 1;
                    let case =
                        if verdicts.len() > 1 { format!(" (from line {line})") } else { String::new() };
                    output::print(format!("{word} {}{case}", files[printed].display()))?;
                    if let Verdict::Fail(error) = verdict {
                        output::report(error);
                    }
                }
                printed += 1;
            }
        }
        Ok(())
    })?;
    output::print(format!("{passed} passed, {failed} failed, {skipped} skipped"))?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
