//! `xlift compile --graph`: takes the command line of TensorFlow's tfcompile.

use std::path::PathBuf;

use clap::ArgAction;
use itertools::Itertools;
use xlift::aot::Tfcompile;
use xlift::graph::Config;
use xlift::{Isa, Options, Result};

use crate::flags::usage_error;
use crate::{compile, output};

#[derive(clap::Args)]
#[command(next_help_heading = "As tfcompile", rename_all = "snake_case")]
#[group(id = "tfcompile", requires = "config", conflicts_with_all = ["path", "ProgramFlags", "output", "name", "target", "cpu"])]
pub struct Flags {
    /// A GraphDef (.pb, .pbtxt), in place of PROGRAM
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// A tf2xla.Config (.pb, .pbtxt) that lists the feeds, fetches and variables
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The C++ class to write, such as ns::Net [default: Model]
    #[arg(long, value_name = "NAME")]
    cpp_class: Option<String>,
    /// Begin the names of the object's functions with this [default: entry]
    #[arg(long, value_name = "NAME")]
    entry_point: Option<String>,
    /// As --target
    #[arg(long, value_name = "TRIPLE")]
    target_triple: Option<String>,
    /// As --cpu
    #[arg(long, value_name = "CPU")]
    target_cpu: Option<String>,
    /// Raise the CPU's level: +sse4.2 to x86-64-v2, and +avx2 to x86-64-v3
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    target_features: Vec<String>,
    /// Write the class here [default: out.h]
    #[arg(long, value_name = "FILE")]
    out_header: Option<PathBuf>,
    /// Write the code here [default: out_model.o]
    #[arg(long, value_name = "FILE")]
    out_function_object: Option<PathBuf>,
    /// Write an empty object here: the function's own holds everything
    #[arg(long, value_name = "FILE")]
    out_metadata_object: Option<PathBuf>,
    /// Write an empty object here too
    #[arg(long, value_name = "FILE")]
    out_constant_buffers_object: Option<PathBuf>,
    /// Print the fetched nodes, and stop
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dump_fetch_nodes: Option<bool>,
    /// Accepted: the class always has its names and shapes
    #[arg(long, visible_alias = "gen_program_shape", value_name = "BOOL", action = ArgAction::Append)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    gen_name_to_index: Vec<bool>,
}

pub fn main(flags: Flags) -> Result<()> {
    let config = flags.config.unwrap_or_default();
    if flags.dump_fetch_nodes == Some(true) {
        return output::print(
            Config::load(&config)?.fetches.iter().map(|fetch| &fetch.node).sorted().dedup().join(","),
        );
    }
    // Build rules pass a flag that was left out as an empty one.
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let has = |feature: &str| flags.target_features.iter().any(|listed| listed == feature);
    let level =
        [("+avx2", "x86-64-v3"), ("+sse4.2", "x86-64-v2")].into_iter().find(|(feature, _)| has(feature));
    let cpu = given(flags.target_cpu).filter(|cpu| cpu != "generic").or(level.map(|(_, cpu)| cpu.into()));
    let isa = Isa::named(given(flags.target_triple).as_deref(), cpu.as_deref())?;
    let job = Tfcompile {
        graph: flags.graph.unwrap_or_else(|| usage_error("--config needs --graph")),
        config,
        cpp_class: given(flags.cpp_class).unwrap_or("Model".into()),
        entry_point: given(flags.entry_point).unwrap_or("entry".into()),
        out_header: flags.out_header.unwrap_or("out.h".into()),
        out_function_object: flags.out_function_object.unwrap_or("out_model.o".into()),
        out_other_objects: flags
            .out_metadata_object
            .into_iter()
            .chain(flags.out_constant_buffers_object)
            .collect(),
    };
    compile::explain_linking(&job.run(&Options { isa: Some(isa), ..Options::default() })?);
    Ok(())
}
