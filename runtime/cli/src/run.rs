//! `xlift run`: runs a program once, and prints or saves its results.

use std::path::PathBuf;

use xlift::spread::Ranks;
use xlift::{Error, Result, files};

use crate::flags::ProgramFlags;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  xlift run model.mlir --inputs inputs.safetensors --output results.npz
  xlift run saved_model/ --input images=images.npy --fetch logits")]
pub struct Args {
    /// Save the results in a .safetensors, .npz or .npy file, in place of printing their first elements
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// After the run, save a TensorFlow model's variables as a checkpoint with this prefix
    #[arg(long, value_name = "PREFIX")]
    save_checkpoint: Option<PathBuf>,
    #[command(flatten)]
    pub program: ProgramFlags,
}

pub fn main(args: &Args, ranks: Option<&dyn Ranks>) -> Result<()> {
    // A mistyped name should not cost a whole run.
    args.output.as_deref().map(files::Format::of).transpose()?;
    let options = args.program.options();
    let status = output::status("loading");
    let (program, given) = args.program.load(&options)?;
    if args.save_checkpoint.is_some() && program.graph().is_none() {
        return Err(
            Error::new("a StableHLO program has no variables to save").help("leave out --save-checkpoint")
        );
    }
    let inputs = program.bind(&given)?;
    // This checks the tensors against --shape.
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
    let Some((session, _)) = program.graph() else { return Ok(()) };
    session.write_dumps()?;
    args.save_checkpoint.as_ref().map_or(Ok(()), |prefix| session.save_checkpoint(prefix))
}
