//! Quantizes a TensorFlow model to int8: calibrates it on samples, and measures what each layer loses.

use std::path::Path;

use itertools::{Itertools, izip};
use xlift_graph::quantize::Versions;
pub use xlift_graph::quantize::{Mode, Quantizer, Settings};
use xlift_graph::{Request, TensorSpec};
use xlift_hlo::{Error, Result, Tensor, bail, ensure};

use crate::program::load_model;
use crate::{Function, Options, Session, Tensors};

/// Is told how many batches are done, and how many there are in all.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// How a range is chosen from the values that a tensor takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Calibration {
    #[default]
    MinMax,
    /// From the 0.001st to the 99.999th percentile, which leaves out rare outliers.
    Percentile,
}

/// What each layer is given while its two versions are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The float model and the quantized model run separately.
    WholeModel,
    /// Both versions take the quantized result of the layer before.
    IntPerLayer,
    /// Both take the float result, so each layer is judged alone.
    FloatPerLayer,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct LayerError {
    pub function: String,
    pub node: String,
    /// The norm of the difference over the norm of the float result.
    pub relative: f64,
    pub largest: f64,
}

/// Inputs for a model, cut into the batches that it is called with.
pub struct Samples(Vec<Vec<Tensor>>);

impl Samples {
    /// Each tensor holds its input's samples along its first dimension, or holds whole inputs stacked.
    pub fn new(inputs: &[TensorSpec], data: &Tensors) -> Result<Self> {
        Self::batched(inputs, data).map_err(|error| {
            error.or_help("give each input real samples of its own type, along the first dimension")
        })
    }

    fn batched(inputs: &[TensorSpec], data: &Tensors) -> Result<Self> {
        let only = data.values().exactly_one().ok().filter(|_| inputs.len() == 1);
        let batches = inputs.iter().map(|input| {
            let name = &input.name;
            let Some(tensor) = data.get(name).or(data.get(&format!("{name}:0"))).or(only) else {
                bail!("the calibration data has no tensor for the input `{name}`")
            };
            split(input, tensor).map_err(|error| error.context(format!("the calibration data for `{name}`")))
        });
        let batches: Vec<_> = batches.try_collect()?;
        let Ok(count) = batches.iter().map(Vec::len).all_equal_value() else {
            bail!("the calibration data must have the same number of samples for every input")
        };
        Ok(Self((0..count).map(|i| batches.iter().map(|input| input[i].clone()).collect()).collect()))
    }
}

fn split(input: &TensorSpec, tensor: &Tensor) -> Result<Vec<Tensor>> {
    ensure!(tensor.ty().count() > 0, "it is empty");
    ensure!(tensor.numbers().all(|x| x.to_f64().is_finite()), "it holds a NaN or an infinity");
    let mut dims = tensor.dims().to_vec();
    match input.dims.as_deref() {
        Some(declared) if declared.len() + 1 == dims.len() => drop(dims.remove(0)),
        Some(&[Some(batch), ..]) if dims.first().is_some_and(|rows| rows.is_multiple_of(batch)) => {
            dims[0] = batch
        }
        Some([None, ..]) if !dims.is_empty() => dims[0] = 1,
        _ => {}
    }
    let ty = tensor.ty().with_dims(&dims);
    ensure!(input.check(&ty).is_ok(), "it is {}, which is not a number of samples for {input}", tensor.ty());
    let starts = (0..tensor.ty().bytes()).step_by(ty.bytes());
    starts
        .map(|start| Tensor::from_bytes(ty.clone(), tensor.bytes().slice(start..start + ty.bytes())))
        .collect()
}

/// Feeds all of the model's inputs, and fetches these tensors.
fn probe(session: &Session, quantizer: &Quantizer, fetches: Vec<String>) -> Result<Function> {
    let feeds = quantizer.inputs.iter().map(|input| input.name.clone()).collect();
    session.function(&Request { feeds, fetches, ..Request::default() })
}

/// The range of each spot's input, for static mode.
pub fn calibrate(
    quantizer: &Quantizer,
    samples: &Samples,
    method: Calibration,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Vec<[f32; 2]>> {
    const BINS: usize = 2048;
    const TAIL: f64 = 1e-5;
    let spots = quantizer.spots();
    let session = Session::new(
        quantizer.instrumented(&[], Versions::Float)?,
        &Options { dump_dir: None, ..options.clone() },
    )?;
    let function = probe(
        &session,
        quantizer,
        spots.iter().map(|spot| spot.input.clone().unwrap_or(spot.float_result.clone())).collect(),
    )?;
    let (count, passes) = (samples.0.len(), if method == Calibration::MinMax { 1 } else { 2 });
    let observe = |pass: usize, look: &mut dyn FnMut(usize, &[f32])| {
        samples.0.iter().enumerate().try_for_each(|(i, batch)| {
            for (spot, values) in function.run(batch)?.iter().enumerate() {
                look(spot, values.as_slice()?);
            }
            progress(pass * count + i + 1, passes * count);
            Ok::<_, Error>(())
        })
    };

    let (mut ranges, mut broken) = (vec![[0.0_f32; 2]; spots.len()], None);
    observe(0, &mut |spot, values| {
        ranges[spot] = values.iter().fold(ranges[spot], |[low, high], &x| [low.min(x), high.max(x)]);
        broken = broken.or(values.iter().any(|x| !x.is_finite()).then_some(spot));
    })?;
    if let Some(spot) = broken {
        bail!("the calibration data gives `{}` a NaN or an infinity", spots[spot].node);
    } else if method == Calibration::MinMax {
        return Ok(ranges);
    }

    let mut histograms = vec![vec![0_u64; BINS]; spots.len()];
    let width = |[low, high]: [f32; 2]| (high - low) / BINS as f32;
    observe(1, &mut |spot, values| {
        let bin = |x: &f32| (((x - ranges[spot][0]) / width(ranges[spot])) as usize).min(BINS - 1);
        values.iter().for_each(|x| histograms[spot][bin(x)] += 1);
    })?;
    let trim = |(range, histogram): ([f32; 2], Vec<u64>)| {
        let most = (histogram.iter().sum::<u64>() as f64 * TAIL) as u64;
        let tail = |bins: &mut dyn Iterator<Item = &u64>| {
            bins.scan(most, |left, &n| left.checked_sub(n).map(|rest| *left = rest)).count() as f32
        };
        [
            range[0] + tail(&mut histogram.iter()) * width(range),
            range[1] - tail(&mut histogram.iter().rev()) * width(range),
        ]
    };
    Ok(ranges.into_iter().zip(histograms).map(trim).collect())
}

/// Each spot's error over the samples, worst first. With [`Options::dump_dir`], both of its results are saved there.
pub fn compare(
    quantizer: &Quantizer,
    ranges: &[[f32; 2]],
    samples: &Samples,
    comparison: Comparison,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Vec<LayerError>> {
    let spots = quantizer.spots();
    let floats = spots.iter().map(|spot| spot.float_result.clone()).collect_vec();
    let quantized = spots.iter().map(|spot| spot.quantized_result.clone()).collect_vec();
    let models = match comparison {
        Comparison::WholeModel => vec![(Versions::Float, floats), (Versions::Quantized, quantized)],
        Comparison::IntPerLayer => vec![(Versions::BothThenQuantized, [floats, quantized].concat())],
        Comparison::FloatPerLayer => vec![(Versions::BothThenFloat, [floats, quantized].concat())],
    };
    let load = |(versions, fetches): (Versions, Vec<String>)| {
        let session = Session::new(quantizer.instrumented(ranges, versions)?, options)?;
        // The model's own outputs bring all the dumps along.
        Ok((probe(&session, quantizer, [&fetches[..], &quantizer.outputs].concat())?, session, fetches.len()))
    };
    let models = models.into_iter().map(load).collect::<Result<Vec<_>>>()?;

    // For each spot, the sums of squares of the difference and of the float result, and the largest difference.
    let mut totals = vec![[0.0_f64; 3]; spots.len()];
    for (i, batch) in samples.0.iter().enumerate() {
        let results =
            models.iter().map(|(function, _, count)| Ok(function.run(batch)?.into_iter().take(*count)));
        let results = results.flatten_ok().collect::<Result<Vec<_>>>()?;
        for (total, float, quantized) in izip!(&mut totals, &results, &results[spots.len()..]) {
            for (&x, &q) in float.as_slice::<f32>()?.iter().zip(quantized.as_slice::<f32>()?) {
                let (x, error) = (f64::from(x), f64::from(q - x).abs());
                *total = [total[0] + error * error, total[1] + x * x, total[2].max(error)];
            }
        }
        progress(i + 1, samples.0.len());
    }
    models.iter().try_for_each(|(_, session, _)| session.write_dumps())?;
    let errors = spots.into_iter().zip(totals).map(|(spot, [error, signal, largest])| LayerError {
        function: spot.function,
        node: spot.node,
        relative: (error / signal.max(f64::MIN_POSITIVE)).sqrt(),
        largest,
    });
    Ok(errors.sorted_by(|a, b| b.relative.total_cmp(&a.relative)).collect())
}

/// Reads a model and finds its spots.
pub fn load(path: impl AsRef<Path>, request: &Request, settings: Settings) -> Result<Quantizer> {
    let path = path.as_ref();
    Quantizer::new(load_model(path)?, request, settings).map_err(|error| error.in_file(path))
}
