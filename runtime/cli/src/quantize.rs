//! `xlift quantize`: writes an int8 version of a TensorFlow model, and shows what each layer loses.

use std::path::PathBuf;

use clap::ValueHint;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use xlift::quantize::{self, Calibration, Comparison, Mode, Samples, Settings};
use xlift::{Options, Request, Result, files};

use crate::flags::usage_error;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  xlift quantize saved_model/ --mode weight-only -o small.pb
  xlift quantize saved_model/ --mode static --calibration images.npy --debug float-per-layer -o int8.pb")]
pub struct Args {
    /// A GraphDef (.pb, .pbtxt) or a SavedModel
    #[arg(value_name = "PROGRAM", value_hint = ValueHint::AnyPath)]
    pub path: PathBuf,
    /// Where to write the quantized GraphDef, a .pb file
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// What to quantize besides the weights: activations by calibrated ranges, by their range in each call, or nothing
    #[arg(long, value_name = "static|dynamic|weight-only")]
    mode: Mode,
    /// Sample inputs by name, along the first dimension, in a .safetensors, .npz or .npy file
    #[arg(long, value_name = "FILE", required_if_eq("mode", "static"))]
    calibration: Option<PathBuf>,
    /// How to choose each range from the samples
    #[arg(long, value_enum, default_value = "min-max")]
    calibration_method: Method,
    /// Use one scale for all of a layer's weights, in place of one for each channel
    #[arg(long)]
    per_tensor: bool,
    /// Outside static mode, leave weights of fewer elements as floats
    #[arg(long, value_name = "N", default_value_t = Settings::new(Mode::Dynamic).min_weights)]
    min_weights: usize,
    /// Leave these spots as floats, each named by its function or one of its nodes
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    skip: Vec<String>,
    /// Keep this tensor [default: the signature's outputs, or the nodes that nothing consumes]
    #[arg(long, value_name = "NAME")]
    fetch: Vec<String>,
    /// Use this signature of a SavedModel [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// Print each layer's error on the samples, worst first
    #[arg(long, value_enum, requires = "calibration", help_heading = "Debugging")]
    debug: Option<Debugging>,
    /// Save both results of each layer under this folder, in the layout of TensorFlow's debugger
    #[arg(long, value_name = "FOLDER", requires = "debug", help_heading = "Debugging")]
    dump_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Method {
    MinMax,
    Percentile,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Debugging {
    WholeModel,
    IntPerLayer,
    FloatPerLayer,
}

pub fn main(args: &Args) -> Result<()> {
    if args.output.extension().is_none_or(|extension| extension != "pb") {
        usage_error("the output is a binary GraphDef, so its name must end in .pb");
    }
    let settings = Settings {
        mode: args.mode,
        per_channel: !args.per_tensor,
        min_weights: args.min_weights,
        skip: args.skip.clone(),
    };
    let request =
        Request { signature: args.signature.clone(), fetches: args.fetch.clone(), ..Request::default() };
    let quantizer = quantize::load(&args.path, &request, settings)?;
    let read = |path: &PathBuf| {
        Samples::new(&quantizer.inputs, &files::read(path)?).map_err(|error| error.in_file(path))
    };
    let samples = args.calibration.as_ref().map(read).transpose()?;
    let options = Options { dump_dir: args.dump_dir.clone(), ..Options::default() };

    let method = match args.calibration_method {
        Method::MinMax => Calibration::MinMax,
        Method::Percentile => Calibration::Percentile,
    };
    let ranges = match samples.as_ref().filter(|_| args.mode == Mode::Static) {
        Some(samples) => {
            quantize::calibrate(&quantizer, samples, method, &options, &progress("calibrating"))?
        }
        None => Vec::new(),
    };
    let graph_def = quantizer.graph_def(&ranges)?;
    files::write_bytes(&args.output, &graph_def)?;
    let (spots, before, after) = (quantizer.spots().len(), quantizer.weight_bytes(), graph_def.len());
    output::print(format!(
        "quantized {spots} spots with {} of weights; the model is {}",
        output::bytes(before),
        output::bytes(after)
    ))?;

    let Some((debug, samples)) = args.debug.zip(samples) else { return Ok(()) };
    let comparison = match debug {
        Debugging::WholeModel => Comparison::WholeModel,
        Debugging::IntPerLayer => Comparison::IntPerLayer,
        Debugging::FloatPerLayer => Comparison::FloatPerLayer,
    };
    let errors =
        quantize::compare(&quantizer, &ranges, &samples, comparison, &options, &progress("comparing"))?;
    let rows = errors.into_iter().map(|layer| {
        [format!("{:.2e}", layer.relative), format!("{:.2e}", layer.largest), layer.function, layer.node]
    });
    output::print(output::table(
        [["relative error", "largest error", "spot", "node"].map(String::from)].into_iter().chain(rows),
    ))
}

fn progress(doing: &'static str) -> impl Fn(usize, usize) {
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos}/{len}").expect("the template is valid");
    let bar =
        ProgressBar::no_length().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    }
}
