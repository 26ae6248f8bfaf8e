//! Measures how long a program takes to compile and to run.

mod peak;
mod shards;
mod trace;

use std::time::{Duration, Instant};

use itertools::Itertools;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use xlift_hlo::{Bytes, Number, Result, Tensor, Type};

pub use peak::peak_gflops;
pub use shards::{Scaling, ShardedReport};

use crate::{KernelProfile, Launch, Options, Program, Shapes, Tensors};

/// How long to keep calling a program.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    /// This long, and at least five times.
    Time(Duration),
    /// This many times.
    Iterations(usize),
}

/// The measurements of one program. Times are wall times in seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// From the program's bytes to code that can run.
    pub compile_s: f64,
    /// The first call, which also touches its memory and starts its threads.
    pub first_run_s: f64,
    /// The calls after the first.
    #[serde(flatten)]
    pub runs: Timing,
    /// Billions of arithmetic operations a second, in the median call.
    pub gflops: f64,
    /// The memory for intermediate values, besides inputs, outputs and constants.
    pub working_bytes: usize,
    /// The most memory that the whole process has held, where the system tells.
    pub peak_resident_bytes: Option<usize>,
}

/// The spread of the times of warm calls, in seconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timing {
    /// The median.
    pub run_s: f64,
    /// The fastest call.
    pub min_s: f64,
    /// The time that a tenth of the calls stayed within.
    pub p10_s: f64,
    /// The time that nine tenths of the calls stayed within.
    pub p90_s: f64,
    /// The number of calls.
    pub iterations: usize,
}

/// Where the time of a call goes.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    /// The rate of `f32` multiply-adds that the same threads reach with nothing else to do.
    pub peak_gflops: f64,
    /// The slowest comes first.
    pub kernels: Vec<KernelTime>,
}

/// One kernel's part of a call.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    /// The name of its generated code.
    pub name: String,
    /// Its time in one call.
    pub seconds: f64,
    /// Its fraction of the time of all kernels.
    pub share_of_time: f64,
    /// Billions of arithmetic operations a second.
    pub gflops: f64,
    /// Its rate as a fraction of [`Profile::peak_gflops`].
    pub share_of_peak: f64,
    /// The graph nodes or source lines that it computes.
    pub origins: Vec<String>,
}

/// A program that has been compiled against the clock, with the arguments to time it on.
pub struct Benchmark {
    program: Program,
    args: Vec<Tensor>,
    launches: Vec<Launch>,
    compile_time: Duration,
}

impl Benchmark {
    /// Times `load` and the compilation of what it returns. Inputs that are not given are drawn at random.
    pub fn compile(load: impl FnOnce() -> Result<Program>, given: &Tensors, shapes: &Shapes) -> Result<Self> {
        warm_up()?;
        let (program, load_time) = timed(load)?;
        let args = arguments(&program, given, shapes)?;
        let (launches, prepare_time) = timed(|| program.prepare(&args))?;
        Ok(Self { program, args, launches, compile_time: load_time + prepare_time })
    }

    /// Times whole calls, from inputs in memory to new results.
    pub fn measure(&self, length: Length) -> Result<Report> {
        let call = || self.program.call(&self.args).map(drop);
        let ((), first) = timed(call)?;
        let runs = Timing::of(length, call)?;
        let executables = || self.launches.iter().map(|launch| &launch.executable);
        Ok(Report {
            compile_s: self.compile_time.as_secs_f64(),
            first_run_s: first.as_secs_f64(),
            runs,
            gflops: executables().map(|executable| executable.flops()).sum::<f64>() / runs.run_s / 1e9,
            working_bytes: executables().map(|executable| executable.working_bytes()).sum(),
            peak_resident_bytes: peak_resident_bytes(),
        })
    }

    /// Three more calls as a JSON trace of kernels, collectives and threads, for Perfetto.
    pub fn trace(&self) -> Result<String> {
        trace::trace(&self.launches, self.program.options())
    }

    /// Times each kernel over this many calls.
    pub fn profile(&self, calls: usize) -> Result<Profile> {
        Profile::of(&self.launches, calls, self.program.options())
    }
}

impl Timing {
    /// Calls `call` repeatedly, and times each call.
    pub fn of(length: Length, mut call: impl FnMut() -> Result<()>) -> Result<Self> {
        let (least_calls, least_time) = match length {
            Length::Time(time) => (5, time),
            Length::Iterations(count) => (count.max(1), Duration::ZERO),
        };
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < least_calls || start.elapsed() < least_time {
            times.push(timed(&mut call)?.1.as_secs_f32());
        }
        times.sort_unstable_by(f32::total_cmp);
        let quantile = |percent: usize| f64::from(times[times.len() * percent / 100]);
        let iterations = times.len();
        Ok(Self {
            run_s: quantile(50),
            min_s: quantile(0),
            p10_s: quantile(10),
            p90_s: quantile(90),
            iterations,
        })
    }
}

impl Profile {
    pub(crate) fn of(launches: &[Launch], calls: usize, options: &Options) -> Result<Self> {
        let profiles = launches.iter().map(|launch| launch.executable.profile(&launch.args, calls));
        let kernels: Vec<_> = profiles.flatten_ok().try_collect()?;
        let total: f64 = kernels.iter().map(|kernel| kernel.seconds).sum();
        let peak_gflops = peak_gflops(options)?;
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let kernels = kernels.into_iter().sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).map(|kernel| {
            let gflops = ratio(kernel.flops, kernel.seconds) / 1e9;
            KernelTime {
                name: kernel.name.to_string(),
                seconds: kernel.seconds,
                share_of_time: ratio(kernel.seconds, total),
                gflops,
                share_of_peak: gflops / peak_gflops,
                origins: origins(&kernel),
            }
        });
        Ok(Self { peak_gflops, kernels: kernels.collect() })
    }
}

fn origins(kernel: &KernelProfile) -> Vec<String> {
    kernel.origins.iter().filter(|origin| origin.is_known()).map(ToString::to_string).unique().collect()
}

/// Arguments for a program: copies of the tensors that are given, and the same random ones every time for the rest.
///
/// Random floats lie between 0 and 1. Random integers are 0 or 1, which most programs accept as indices.
pub fn arguments(program: &Program, given: &Tensors, shapes: &Shapes) -> Result<Vec<Tensor>> {
    let mut rng = SmallRng::seed_from_u64(0);
    let argument = |(name, ty): (&String, Type)| {
        // A failed allocation would end the process.
        Bytes::try_build(ty.bytes(), |_| ())
            .map_err(|error| error.context(format_args!("`{name}`, a {ty}")))?;
        match given.get(name) {
            // A mapped file is not yet in memory, and rarely starts its tensors on a cache line.
            Some(tensor) => Tensor::from_bytes(ty, Bytes::copy_of(tensor.bytes())),
            None => Ok(random_tensor(ty, &mut rng)),
        }
    };
    program
        .inputs()
        .iter()
        .map(|input| &input.name)
        .zip(program.input_types(given, shapes)?)
        .map(argument)
        .collect()
}

fn random_tensor(ty: Type, rng: &mut SmallRng) -> Tensor {
    let is_float = ty.dtype.real().is_float();
    Tensor::from_fn(ty, |_| {
        if is_float { Number::from(rng.random::<f32>()) } else { rng.random::<bool>().into() }
    })
}

/// Keeps the compiler's own start-up out of the time of the first program.
fn warm_up() -> Result<()> {
    const TRIVIAL: &str = "func.func @main(%x: tensor<3x3xf64>) -> tensor<3x3xf64> {
        %square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
            : (tensor<3x3xf64>, tensor<3x3xf64>) -> tensor<3x3xf64>
        %sum = stablehlo.add %square, %x : tensor<3x3xf64>
        return %sum : tensor<3x3xf64>
    }";
    let program = Program::from_stablehlo("warm-up", TRIVIAL, &Options::default())?;
    program.call(&arguments(&program, &Tensors::new(), &Shapes::new())?).map(drop)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed()))
}

fn peak_resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? * 1024)
}
