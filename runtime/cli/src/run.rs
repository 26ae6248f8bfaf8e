//! `xlift run`: runs a program once, and prints or saves its results.

use std::path::PathBuf;

use xlift::spread::Ranks;
use xlift::{Result, files};

use crate::flags::ProgramFlags;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  xlift run model.mlir --inputs inputs.safetensors --output results.npz
  xlift run saved_model/ --input images=batch.npy --fetch logits")]
pub struct Args {
    /// Save the results in a .safetensors, .npz or .npy file, in place of printing their first elements
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    program: ProgramFlags,
}

pub fn main(args: Args, ranks: Option<&dyn Ranks>) -> Result<()> {
    // A mistyped name should not cost a whole run.
    args.output.as_deref().map(files::Format::of).transpose()?;
    let status = output::status("loading");
    let (program, given) = args.program.load()?;
    let inputs = program.bind(&given)?;
    program.input_types(&given, &args.program.shapes())?;
    status.set_message("compiling and running");
    let results = match ranks {
        Some(ranks) => crate::ranks::call(&program, &inputs, ranks)?,
        None => Some(program.call(&inputs)?),
    };
    let Some(results) = results else { return Ok(()) };
    let results = program.outputs().iter().cloned().zip(results);
    drop(status);
    match &args.output {
        Some(path) => files::write(path, &results.collect())?,
        None => {
            results.into_iter().try_for_each(|(name, tensor)| output::print(format!("{name}: {tensor:?}")))?
        }
    }
    Ok(())
}
