//! Measures one program at several shard counts, in this process or spread over ranks.

use std::hash::BuildHasher;

use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Serialize;
use xlift_hlo::{Func, Result, Tensor, Type};
use xlift_sharding::{Partitioned, Tiles};

use super::{Benchmark, Length, Report, Timing, peak_resident_bytes, random_tensor, timed, warm_up};
use crate::spread::{Ranks, Spread};
use crate::{Executable, Options, Program, Shapes, Tensors};

/// The calls that time one collective.
const COLLECTIVE_CALLS: Length = Length::Iterations(15);

/// The measurements at one shard count.
#[derive(Clone, Debug, Serialize)]
pub struct ShardedReport {
    /// The number of shards.
    pub shards: usize,
    /// Its times. Over ranks, the rate and the memory are those of rank 0.
    #[serde(flatten)]
    pub report: Report,
    /// How many times as fast it is as the unsharded program, or over ranks, as at the first count.
    pub speedup: f64,
    /// In one process, what a call's collectives take when each runs alone, unfused. Over ranks, the time of
    /// exchanging and waiting.
    pub collective_s: f64,
    /// The bytes that one shard's collectives move in a call.
    pub bytes_moved: usize,
    /// One shard's tiles of the arguments and results, and its share of the working memory.
    pub shard_bytes: usize,
    /// The largest difference from an unsharded result, over that result's largest element.
    /// Ranks do not run the unsharded program, which may not fit on one.
    pub error: Option<f64>,
    /// Whether regrouped sums can explain that difference.
    pub matches: Option<bool>,
}

/// What to measure.
pub struct Scaling<'a> {
    /// Loads the program with this number of shards.
    pub load: &'a dyn Fn(Option<usize>) -> Result<Program>,
    /// Inputs. The others are drawn at random.
    pub given: &'a Tensors,
    /// The sizes of inputs that the program leaves open.
    pub shapes: &'a Shapes,
    /// How long to measure each count.
    pub length: Length,
}

impl Scaling<'_> {
    /// Measures each count, and checks its results against those of the unsharded program.
    pub fn measure(&self, counts: &[usize]) -> Result<Vec<ShardedReport>> {
        let (unsharded, expected) = self.measure_count(1)?;
        let measure = |&count: &usize| {
            let (mut run, results) =
                if count == 1 { (unsharded.clone(), expected.clone()) } else { self.measure_count(count)? };
            let errors = results
                .iter()
                .zip(&expected)
                .map(|(result, expected)| relative_error(result, expected))
                .collect_vec();
            run.speedup = unsharded.report.runs.run_s / run.report.runs.run_s;
            run.error = Some(errors.iter().copied().fold(0.0, f64::max));
            run.matches =
                Some(errors.iter().zip(&expected).all(|(&error, result)| error <= tolerance(result.ty())));
            Ok(run)
        };
        counts.iter().map(measure).collect()
    }

    fn measure_count(&self, count: usize) -> Result<(ShardedReport, Vec<Tensor>)> {
        let benchmark = Benchmark::compile(|| (self.load)(Some(count)), self.given, self.shapes)?;
        let (results, first) = timed(|| benchmark.program.call(&benchmark.args))?;
        let mut run = ShardedReport::new(
            count,
            Report { first_run_s: first.as_secs_f64(), ..benchmark.measure(self.length)? },
        );
        for launch in &benchmark.launches {
            let partitioned = xlift_sharding::partition(&launch.module, Some(count))?;
            run.add(&partitioned, launch.executable.working_bytes() / count);
            run.collective_s += time_collectives(&partitioned, benchmark.program.options())?;
        }
        Ok((run, results))
    }

    /// Measures each count with the shards spread over ranks. With no counts, the program's own is used.
    pub fn measure_on(&self, ranks: &dyn Ranks, counts: &[usize]) -> Result<Vec<ShardedReport>> {
        warm_up()?;
        let counts = counts.iter().copied().map(Some).pad_using(1, |_| None);
        let mut runs: Vec<ShardedReport> =
            counts.map(|count| self.measure_spread(ranks, count)).try_collect()?;
        let first = runs[0].report.runs.run_s;
        runs.iter_mut().for_each(|run| run.speedup = first / run.report.runs.run_s);
        Ok(runs)
    }

    fn measure_spread(&self, ranks: &dyn Ranks, count: Option<usize>) -> Result<ShardedReport> {
        let (program, load_time) = timed(|| (self.load)(count))?;
        let types = program.input_types(self.given, self.shapes)?;
        let (spread, compile_time) = timed(|| Spread::of_program(&program, &types, ranks))?;
        let argument = |(i, tiles): (usize, &Tiles)| match self.given.get(&program.inputs()[i].name) {
            Some(whole) => spread.tiles(i, whole),
            // Ranks that hold the same tiles must draw the same numbers.
            None => Ok(random_tensor(
                tiles.ty(),
                &mut SmallRng::seed_from_u64(FxBuildHasher.hash_one((i, tiles))),
            )),
        };
        let args: Vec<Tensor> = spread.process.params.iter().enumerate().map(argument).try_collect()?;
        let call = || spread.run(&args).map(drop);
        let ((), first) = timed(call)?;

        // The ranks must make the same number of calls, so rank 0's clock decides it beforehand.
        let calls = match self.length {
            Length::Iterations(calls) => calls,
            Length::Time(time) => {
                let estimate = time.as_secs_f64() / Timing::of(Length::Iterations(3), call)?.run_s.max(1e-7);
                ranks.poll(estimate as u64)[0].max(5) as usize
            }
        };
        spread.exchange_time.take();
        let runs = Timing::of(Length::Iterations(calls), call)?;
        let working_bytes = spread.executable.working_bytes();
        let report = Report {
            compile_s: (load_time + compile_time).as_secs_f64(),
            first_run_s: first.as_secs_f64(),
            runs,
            gflops: spread.executable.flops() / runs.run_s / 1e9,
            working_bytes,
            peak_resident_bytes: peak_resident_bytes(),
        };
        let mut run = ShardedReport::new(spread.partitioned.shards(), report);
        run.collective_s = spread.exchange_time.get().as_secs_f64() / runs.iterations as f64;
        run.add(&spread.partitioned, working_bytes * ranks.count() / run.shards);
        Ok(run)
    }
}

impl ShardedReport {
    fn new(shards: usize, report: Report) -> Self {
        Self {
            shards,
            report,
            speedup: 1.0,
            collective_s: 0.0,
            bytes_moved: 0,
            shard_bytes: 0,
            error: None,
            matches: None,
        }
    }

    fn add(&mut self, partitioned: &Partitioned, working_bytes: usize) {
        let device = partitioned.per_device();
        self.bytes_moved += partitioned
            .collectives()
            .iter()
            .map(|exchange| exchange.bytes.saturating_mul(exchange.runs))
            .fold(0, usize::saturating_add);
        self.shard_bytes +=
            working_bytes + device.param_types().chain(device.result_types()).map(Type::bytes).sum::<usize>();
    }
}

fn time_collectives(partitioned: &Partitioned, options: &Options) -> Result<f64> {
    let mut runs: FxHashMap<Func, f64> = FxHashMap::default();
    for (func, exchange) in partitioned.collectives_alone()?.into_iter().zip(partitioned.collectives()) {
        *runs.entry(func).or_default() += exchange.runs as f64;
    }
    runs.iter().try_fold(0.0, |total, (func, runs)| {
        let executable = Executable::compile_func(func, options)?;
        let args = func
            .param_types()
            .map(|ty| random_tensor(ty.clone(), &mut SmallRng::seed_from_u64(0)))
            .collect_vec();
        Ok(total + runs * Timing::of(COLLECTIVE_CALLS, || executable.run(&args).map(drop))?.run_s)
    })
}

/// Equal infinities agree, and so do NaNs.
fn relative_error(actual: &Tensor, expected: &Tensor) -> f64 {
    let (mut difference, mut scale) = (0.0f64, f64::MIN_POSITIVE);
    for (actual, expected) in
        actual.numbers().zip(expected.numbers()).map(|(a, e)| (a.to_complex(), e.to_complex()))
    {
        if actual.is_finite() && expected.is_finite() {
            (difference, scale) = (difference.max((actual - expected).norm()), scale.max(expected.norm()));
        } else if actual != expected && !(actual.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    difference / scale
}

/// A float result may lose half its digits, since rounding errors grow through a deep model.
fn tolerance(ty: &Type) -> f64 {
    ty.dtype.real().float_format().map_or(0.0, |format| 0.5f64.powf(f64::from(format.mantissa_bits) / 2.0))
}
