//! Biases, softmax and its losses, and batch and local response normalization.

use xlift_hlo::{Binary, Dims, Result, Value, WindowDim, ensure};

use super::convolution::channel_dim;
use super::pooling::pool;
use super::reduction::mean;
use super::{Named, OpDef, many, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("BiasAdd BiasAddV1", |c| c.args().and_then(|[x, bias]| c.add(x, per_channel(c, bias, x)?))),
    one("BiasAddGrad", |c| c.arg(0).and_then(|g| c.sum(g, &other_dims(c, g)?))),
    one("Softmax", |c| {
        let x = c.arg(0)?;
        let [_, powers, sums] = softmax_parts(c, x)?;
        c.convert(c.div(powers, c.along_leading(sums, x)?)?, c.dtype(x))
    }),
    one("LogSoftmax", |c| {
        let x = c.arg(0)?;
        let [shifted, _, sums] = softmax_parts(c, x)?;
        c.convert(c.sub(shifted, c.along_leading(c.log(sums)?, x)?)?, c.dtype(x))
    }),
    many("SoftmaxCrossEntropyWithLogits", Named("loss backprop"), |c| {
        c.broadcast_args().and_then(|[logits, labels]| cross_entropy(c, logits, labels))
    }),
    many("SparseSoftmaxCrossEntropyWithLogits", Named("loss backprop"), |c| {
        let [logits, labels] = c.args()?;
        let dims = c.shape::<2>(logits)?;
        c.require_below(labels, dims[1], "a label")?;
        let is_label = c.eq(c.positions(c.dtype(labels), &dims, 1)?, c.along(labels, 0, logits)?)?;
        cross_entropy(c, logits, c.convert(is_label, c.dtype(logits))?)
    }),
    many(
        "FusedBatchNorm FusedBatchNormV2",
        Named("y batch_mean batch_variance reserve_space_1 reserve_space_2"),
        batch_norm,
    ),
    many(
        "FusedBatchNormV3 _FusedBatchNormEx",
        Named("y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"),
        batch_norm,
    ),
    many(
        "FusedBatchNormGrad FusedBatchNormGradV2",
        Named("x_backprop scale_backprop offset_backprop reserve_space_3 reserve_space_4"),
        batch_norm_gradient,
    ),
    many(
        "FusedBatchNormGradV3",
        Named("x_backprop scale_backprop offset_backprop reserve_space_4 reserve_space_5"),
        batch_norm_gradient,
    ),
    one("LRN", |c| {
        let (x, beta) = (c.arg(0)?, c.attr_or("beta", 0.5_f32)?);
        c.formula([x, local_norms(c, x)?], |[x, norm]| x * norm.pow(-beta))
    }),
    one("LRNGrad", |c| {
        let ([g, x, y], alpha, beta) = (c.args()?, c.attr_or("alpha", 1_f32)?, c.attr_or("beta", 0.5_f32)?);
        let norms = local_norms(c, x)?;
        let shared = neighbourhood_sums(c, c.formula([g, y, norms], |[g, y, norm]| g * y / norm)?)?;
        c.formula([g, x, norms, shared], |[g, x, norm, shared]| {
            g * norm.pow(-beta) - x * shared * (2.0 * alpha * beta)
        })
    }),
];

fn per_channel(c: &Call<'_>, vector: Value, x: Value) -> Result<Value> {
    let dim = channel_dim(c, c.rank(x))?;
    ensure!(
        c.dims(vector)[..] == [c.dims(x)[dim]],
        "{} must have one value for each channel of {}",
        c.ty(vector),
        c.ty(x)
    );
    c.along(vector, dim, x)
}

fn other_dims(c: &Call<'_>, x: Value) -> Result<Dims> {
    let channels = channel_dim(c, c.rank(x))?;
    Ok((0..c.rank(x)).filter(|&d| d != channels).collect())
}

/// The logits less each row's largest, their exponentials, and each row's sum of those.
fn softmax_parts(c: &Call<'_>, logits: Value) -> Result<[Value; 3]> {
    let (x, last) = (c.widened(logits)?, [c.last(logits, 1)?]);
    let shifted = c.sub(x, c.along_leading(c.reduce(Binary::Max, x, &last)?, x)?)?;
    let powers = c.exp(shifted)?;
    Ok([shifted, powers, c.sum(powers, &last)?])
}

/// Each row's loss, and its gradient with respect to the logits.
fn cross_entropy(c: &Call<'_>, logits: Value, labels: Value) -> Result<Vec<Value>> {
    let ([shifted, powers, sums], labels) = (softmax_parts(c, logits)?, c.widened(labels)?);
    let surprise = c.sub(c.along_leading(c.log(sums)?, logits)?, shifted)?;
    let losses =
        c.formula([labels, surprise], |[label, surprise]| label.eq(0).select(0, label * surprise))?;
    let gradient = c.sub(c.div(powers, c.along_leading(sums, logits)?)?, labels)?;
    [c.sum(losses, &[c.last(logits, 1)?])?, gradient]
        .into_iter()
        .map(|x| c.convert(x, c.dtype(logits)))
        .collect()
}

fn inverse_deviation(c: &Call<'_>, variance: Value) -> Result<Value> {
    c.rsqrt(c.add(variance, c.scalar_like(variance, c.attr_or("epsilon", 1e-4_f32)?))?)
}

/// One scale and one shift for each channel, which are constants when the statistics are.
pub(super) fn normalize(
    c: &Call<'_>,
    x: Value,
    [scale, offset, mean, variance]: [Value; 4],
) -> Result<Value> {
    let factor = c.mul(scale, inverse_deviation(c, variance)?)?;
    let shift = c.sub(offset, c.mul(mean, factor)?)?;
    let scaled = c.mul(c.convert(x, c.dtype(factor))?, per_channel(c, factor, x)?)?;
    c.convert(c.add(scaled, per_channel(c, shift, x)?)?, c.dtype(x))
}

fn centred(c: &Call<'_>, x: Value, means: Value) -> Result<Value> {
    c.sub(c.convert(x, c.dtype(means))?, per_channel(c, means, x)?)
}

fn batch_norm(c: &Call<'_>) -> Result<Vec<Value>> {
    let [x, scale, offset, old_mean, old_variance] = c.args()?;
    let mut results = if c.attr_or("is_training", true)? {
        let dims = other_dims(c, x)?;
        let means = mean(c, c.convert(x, c.dtype(scale))?, &dims)?;
        let deviations = centred(c, x, means)?;
        let variances = mean(c, c.square(deviations)?, &dims)?;
        let count = dims.iter().map(|&d| c.dims(x)[d] as f64).product::<f64>();
        let unbiased = c.formula([variances], |[variance]| variance * (count / (count - 1.0).max(1.0)))?;
        let weight = c.attr_or("exponential_avg_factor", 1_f32)?;
        let running = |old, new| match weight {
            1.0 => Ok(new),
            _ => c.formula([old, new], |[old, new]| old * (1.0 - weight) + new * weight),
        };
        let y = normalize(c, deviations, [scale, offset, c.full(&c.ty(means), 0)?, variances])?;
        vec![
            c.convert(y, c.dtype(x))?,
            running(old_mean, means)?,
            running(old_variance, unbiased)?,
            means,
            variances,
        ]
    } else {
        let y = normalize(c, x, [scale, offset, old_mean, old_variance])?;
        vec![y, old_mean, old_variance, old_mean, old_variance]
    };
    results[0] =
        c.arg_range(5..c.inputs.len())?.into_iter().try_fold(results[0], |y, side| c.add(y, side))?;
    if c.attr_or("activation_mode", "Identity")? == "Relu" {
        results[0] = c.apply("Relu", &results[..1])?;
    }
    results.push(c.scalar_like(scale, 0));
    Ok(results)
}

fn batch_norm_gradient(c: &Call<'_>) -> Result<Vec<Value>> {
    let [gradient, x, scale, means, variances] = c.args()?;
    let (g, dims) = (c.convert(gradient, c.dtype(scale))?, other_dims(c, x)?);
    let inverse = inverse_deviation(c, variances)?;
    let unit = c.mul(centred(c, x, means)?, per_channel(c, inverse, x)?)?;
    let (of_scale, of_offset) = (c.sum(c.mul(g, unit)?, &dims)?, c.sum(g, &dims)?);
    let mut of_unit = g;
    if c.attr_or("is_training", true)? {
        // The statistics depend on the input too.
        let count: usize = dims.iter().map(|&d| c.dims(x)[d]).product();
        let parts = [g, unit, per_channel(c, of_scale, x)?, per_channel(c, of_offset, x)?];
        of_unit =
            c.formula(parts, |[g, unit, of_scale, of_offset]| g - (of_offset + unit * of_scale) / count)?;
    }
    let of_x = c.convert(c.mul(of_unit, per_channel(c, c.mul(scale, inverse)?, x)?)?, c.dtype(x))?;
    let nothing = c.empty_like(scale)?;
    Ok(vec![of_x, of_scale, of_offset, nothing, nothing])
}

fn neighbourhood_sums(c: &Call<'_>, x: Value) -> Result<Value> {
    let radius = c.attr_or("depth_radius", 5_usize)?.min(c.shape::<4>(x)?[3]);
    let across =
        WindowDim { size: 2 * radius + 1, low: radius as i64, high: radius as i64, ..WindowDim::UNIT };
    pool(c, Binary::Add, x, vec![WindowDim::UNIT, WindowDim::UNIT, WindowDim::UNIT, across])
}

fn local_norms(c: &Call<'_>, x: Value) -> Result<Value> {
    let (alpha, bias) = (c.attr_or("alpha", 1_f32)?, c.attr_or("bias", 1_f32)?);
    c.formula([neighbourhood_sums(c, c.square(x)?)?], |[sum]| sum * alpha + bias)
}
