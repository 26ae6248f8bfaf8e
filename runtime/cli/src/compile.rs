//! `xlift compile`: writes a program as a C library or as StableHLO.

use std::path::{Path, PathBuf};

use xlift::aot::{self, Format, Library};
use xlift::{Isa, Options, Result, files};

use crate::flags::ProgramFlags;
use crate::{output, tfcompile};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  xlift compile saved_model/ --shape images=1x224x224x3 -o net.a
  xlift compile model.mlir --target aarch64-linux-gnu -o net.so
  xlift compile frozen.pb --shape images=1x224x224x3 -o converted.mlir
  xlift compile --graph=frozen.pb --config=config.pbtxt --cpp_class=ns::Net")]
pub struct Args {
    /// Write a .o, .a or .so file with a header beside it, or StableHLO as .mlir
    #[arg(short, long, value_name = "FILE", value_parser = destination, required_unless_present = "config")]
    output: Option<PathBuf>,
    /// Begin the names of the C functions with this [default: the output's name]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Compile for this kind of machine, such as aarch64-linux-gnu [default: this machine]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// Use the instructions of x86-64, x86-64-v2, x86-64-v3, x86-64-v4, armv8-a or native [default: native up to
    /// x86-64-v3, or with --target its baseline]
    #[arg(long, value_name = "CPU")]
    cpu: Option<String>,
    #[command(flatten)]
    program: Option<ProgramFlags>,
    #[command(flatten)]
    tfcompile: tfcompile::Flags,
}

pub fn main(args: Args) -> Result<()> {
    let (Some(flags), Some(path)) = (&args.program, &args.output) else {
        return tfcompile::main(args.tfcompile);
    };
    let options =
        Options { isa: Some(Isa::named(args.target.as_deref(), args.cpu.as_deref())?), ..flags.options() };
    write(flags, path, args.name, &options).map_err(crate::about(&flags.path))
}

fn write(flags: &ProgramFlags, path: &Path, name: Option<String>, options: &Options) -> Result<()> {
    let status = output::status("loading");
    let (program, given) = flags.load(options)?;
    let whole = program.module(&program.input_types(&given, &flags.shapes())?)?;
    if Format::of(path).is_none() {
        return files::write_bytes(path, whole.module.without_checks().to_string().as_bytes());
    }
    status.set_message("compiling");
    let stem = || aot::identifier(&path.file_stem().unwrap_or_default().to_string_lossy());
    let library = Library::compile(&whole, &name.unwrap_or_else(stem), options)?;
    library.write(path)?;
    drop(status);
    explain_linking(&library);
    Ok(())
}

/// Says what a library needs beyond libc and libm, if anything.
pub fn explain_linking(library: &Library) {
    if let routines @ [_, ..] = library.runtime_routines() {
        eprintln!(
            "note: the program calls xlift's runtime library, for {}\n\
             help: build libxlift_library.a with `cargo rustc --release -p xlift-library --crate-type staticlib`,\n      \
             and link with `-L target/release -lxlift_library -lm` after this library",
            routines.join(", ")
        );
    }
}

fn destination(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    let is_known =
        Format::of(&path).is_some() || path.extension().is_some_and(|extension| extension == "mlir");
    is_known.then_some(path).ok_or("expected a name that ends in .o, .a, .so or .mlir")
}
