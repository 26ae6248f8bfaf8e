//! The xlift command. Each verb has a module with its flags and a `main`.

mod bench;
mod check;
mod compile;
mod explain;
mod flags;
mod output;
mod quantize;
mod ranks;
mod run;
mod scaling;
mod tfcompile;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use xlift::Error;

/// Compiles StableHLO programs and TensorFlow graphs to native code, and runs them.
#[derive(Parser)]
#[command(name = "xlift", version, arg_required_else_help = true, after_help = AFTER_HELP)]
enum Verb {
    /// Run a program on tensors from files
    Run(run::Args),
    /// Measure how long a program takes to compile and to run
    Bench(bench::Args),
    /// Show a program's clusters, its sharding and its HLO after each stage
    Explain(explain::Args),
    /// Write a program as a C library with a header, or as StableHLO
    Compile(Box<compile::Args>),
    /// Quantize a TensorFlow model to int8, and see what each layer loses
    Quantize(quantize::Args),
    /// Run self-checking StableHLO programs as compiled code
    Check(check::Args),
    /// Print a script that completes xlift's commands in a shell
    #[command(after_help = "Example:\n  source <(xlift completions bash)")]
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

const AFTER_HELP: &str = "Example:
  xlift run model.mlir --inputs inputs.safetensors --output results.npz

The files that the examples name are in xlift's examples/ folder.
The exit status is 0 for success, 1 for a bad program, bad input or failed check, and 2 for bad usage.";

/// An error that names no other file is about the program.
fn about(program: &Path) -> impl FnOnce(Error) -> Error {
    move |error| error.in_file(program)
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Run(args) => ranks::join(|ranks| run::main(&args, ranks).map_err(about(&args.program.path))),
        Verb::Bench(args) => {
            ranks::join(|ranks| bench::main(&args, ranks).map_err(about(&args.program.path)))
        }
        Verb::Explain(args) => explain::main(&args).map_err(about(&args.program.path)),
        Verb::Compile(args) => compile::main(*args),
        Verb::Quantize(args) => quantize::main(&args).map_err(about(&args.path)),
        Verb::Check(args) => match check::main(args) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Verb::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Verb::command(), "xlift", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report(&error);
            ExitCode::FAILURE
        }
    }
}
