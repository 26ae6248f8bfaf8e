//! Convolutions and their gradients, which are convolutions too.

use itertools::{Itertools, izip};
use xlift_hlo::{ConvDims, ConvLayout, Dims, Op, Result, Value, WindowDim, bail, ensure};

use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("Conv2D Conv3D DepthwiseConv2dNative", forward),
    one("_FusedConv2D _FusedDepthwiseConv2dNative", |c| super::matmul::fused(c, forward(c)?)),
    one("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput", input_gradient),
    one("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter", filter_gradient),
];

/// The dimension that holds the channels, as `data_format` gives it.
pub(super) fn channel_dim(c: &Call<'_>, rank: usize) -> Result<usize> {
    ensure!(rank >= 1, "a scalar has no channels");
    match c.attr_or("data_format", "NHWC")? {
        "NCHW" | "NCDHW" => Ok(1.min(rank - 1)),
        "NHWC" | "NDHWC" => Ok(rank - 1),
        other => bail!("the data format {other} is not supported"),
    }
}

/// The window along each dimension of `dims`, with the padding that the attributes ask for.
pub(super) fn windows(
    c: &Call<'_>,
    dims: &[usize],
    sizes: &[usize],
    strides: &[usize],
) -> Result<Vec<WindowDim>> {
    let rank = dims.len();
    let dilations = c.attr_or("dilations", vec![1_usize; rank])?;
    let valid = |steps: &[usize]| steps.len() == rank && steps.iter().all(|step| (1..1 << 24).contains(step));
    ensure!(
        valid(sizes) && valid(strides) && valid(&dilations),
        "the window {sizes:?}, strides {strides:?} and dilations {dilations:?} do not suit the shape {dims:?}"
    );
    let explicit = c.attr_or::<Vec<usize>>("explicit_paddings", Vec::new())?;
    let padding = c.attr::<&str>("padding")?;
    let window = |(d, (&dim, &size, &stride, dilation)): (usize, (&usize, &usize, &usize, usize))| {
        let span = (size - 1) * dilation + 1;
        let same =
            dim.div_ceil(stride).checked_sub(1).map_or(0, |last| (last * stride + span).saturating_sub(dim));
        let (low, high) = match (padding, explicit.get(2 * d..2 * d + 2)) {
            ("VALID", _) => (0, 0),
            ("SAME", _) => (same / 2, same - same / 2),
            ("EXPLICIT", Some(&[low, high])) => (low, high),
            _ => bail!("the padding {padding} {explicit:?} is not valid"),
        };
        ensure!(dim == 0 || dim + low + high + stride >= span, "a window of {span} does not fit in {dims:?}");
        Ok(WindowDim { size, stride, low: low as i64, high: high as i64, base_dilation: 1, dilation })
    };
    izip!(dims, sizes, strides, dilations).enumerate().map(window).collect()
}

/// The forward convolution of an input of shape `dims`, and the shape that it takes the filter in.
fn geometry(c: &Call<'_>, dims: &[usize], filter: &[usize]) -> Result<(ConvDims, Dims)> {
    let rank = if c.node.op.contains("3D") { 5 } else { 4 };
    ensure!(
        dims.len() == rank && filter.len() == rank,
        "the input {dims:?} and filter {filter:?} need {rank} dimensions"
    );
    let (n, feature, mut filter) = (rank - 2, channel_dim(c, rank)?, Dims::from(filter));
    if c.node.op.contains("Depthwise") {
        ensure!(filter[n] == dims[feature], "the filter {filter:?} is not for {} channels", dims[feature]);
        (filter[n], filter[n + 1]) = (1, filter[n] * filter[n + 1]);
    }
    let groups = dims[feature]
        .checked_div(filter[n])
        .filter(|&groups| groups > 0 && groups * filter[n] == dims[feature]);
    let Some(feature_groups) = groups else {
        bail!("the filter {filter:?} is not for {} channels", dims[feature])
    };
    let data = ConvLayout { batch: 0, feature, spatial: (1..rank).filter(|&d| d != feature).collect() };
    let mut sizes = vec![1; rank];
    data.spatial.iter().zip(&filter).for_each(|(&d, &size)| sizes[d] = size);
    let all = windows(c, dims, &sizes, &c.attr::<Vec<usize>>("strides")?)?;
    let window = data.spatial.iter().map(|&d| all[d]).collect();
    let kernel = ConvLayout { batch: n + 1, feature: n, spatial: (0..n).collect() };
    Ok((
        ConvDims { input: data.clone(), kernel, output: data, window, feature_groups, batch_groups: 1 },
        filter,
    ))
}

fn convolve(c: &Call<'_>, x: Value, kernel: Value, dims: ConvDims) -> Result<Value> {
    c.op(Op::Convolution { dims: dims.into(), dtype: c.dtype(x) }, &[x, kernel])
}

fn forward(c: &Call<'_>) -> Result<Value> {
    let [x, filter] = c.args()?;
    let (dims, kernel) = geometry(c, &c.dims(x), &c.dims(filter))?;
    convolve(c, x, c.reshape(filter, &kernel)?, dims)
}

/// The window that carries each result of `window`, over a dimension of this size, back to its operands.
pub(super) fn transposed(window: WindowDim, size: usize) -> WindowDim {
    let reach = ((window.size - 1) * window.dilation) as i64;
    let spread = (window.positions(size) as i64 - 1) * window.stride as i64 + 1;
    let (low, high) = (reach - window.low, size as i64 + window.low - spread.max(0));
    WindowDim { stride: 1, low, high, base_dilation: window.stride, ..window }
}

fn swapped(layout: &ConvLayout) -> ConvLayout {
    ConvLayout { batch: layout.feature, feature: layout.batch, spatial: layout.spatial.clone() }
}

fn check_gradient(
    c: &Call<'_>,
    gradient: Value,
    dims: &ConvDims,
    input: &[usize],
    filter: &[usize],
) -> Result<()> {
    let mut expected = Dims::from(input);
    expected[dims.output.feature] = filter[dims.kernel.batch];
    dims.output
        .spatial
        .iter()
        .zip(&dims.window)
        .for_each(|(&d, window)| expected[d] = window.positions(input[d]));
    ensure!(c.dims(gradient) == expected, "the gradient {} must have the shape {expected:?}", c.ty(gradient));
    Ok(())
}

fn input_gradient(c: &Call<'_>) -> Result<Value> {
    let (mut input, [_, filter, gradient]) = (c.sizes(0)?, c.args()?);
    if let ([_, _], &[_, _, channels, _]) = (&input[..], &c.dims(filter)[..]) {
        input.insert(0, c.shape::<4>(gradient)?[0]);
        input.insert(channel_dim(c, 4)?, channels);
    }
    let (dims, kernel) = geometry(c, &input, &c.dims(filter))?;
    check_gradient(c, gradient, &dims, &input, &kernel)?;
    // The groups move from the filter's output channels to its input channels.
    let (n, groups) = (dims.window.len(), dims.feature_groups);
    let (inputs, outputs) = (kernel[n], kernel[n + 1] / groups);
    let split = c.reshape(filter, &[&kernel[..n], &[inputs, groups, outputs]].concat())?;
    let moved = c.transpose(split, &(0..n).chain([n + 1, n, n + 2]).collect_vec())?;
    let moved = if groups == 1 { filter } else { moved };
    let filter = c.reshape(moved, &[&kernel[..n], &[groups * inputs, outputs]].concat())?;
    let window = dims
        .window
        .iter()
        .zip(&dims.input.spatial)
        .map(|(&window, &d)| transposed(window, input[d]))
        .collect();
    convolve(
        c,
        gradient,
        c.reverse(filter, &dims.kernel.spatial)?,
        ConvDims { kernel: swapped(&dims.kernel), window, ..dims },
    )
}

fn filter_gradient(c: &Call<'_>) -> Result<Value> {
    let ([x, _, gradient], filter) = (c.args()?, c.sizes(1)?);
    let input = c.dims(x);
    let (dims, kernel) = geometry(c, &input, &filter)?;
    check_gradient(c, gradient, &dims, &input, &kernel)?;
    // The gradient slides over the input, summing over the batch, once for each tap of the filter.
    let window = dims.window.iter().zip(&dims.input.spatial).map(|(window, &d)| {
        let size = window.positions(input[d]);
        let needed = (window.size - 1) * window.dilation + size.saturating_sub(1) * window.stride + 1;
        let high = needed as i64 - input[d] as i64 - window.low;
        WindowDim { size, stride: window.dilation, dilation: window.stride, high, ..*window }
    });
    let dims = ConvDims {
        window: window.collect(),
        input: swapped(&dims.input),
        kernel: swapped(&dims.output),
        output: swapped(&dims.kernel),
        feature_groups: 1,
        batch_groups: dims.feature_groups,
    };
    c.reshape(convolve(c, x, gradient, dims)?, &filter)
}
