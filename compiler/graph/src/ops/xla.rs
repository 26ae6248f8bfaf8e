//! Ops that carry XLA's own concepts: shardings, general dots and convolutions, and StableHLO modules.

use itertools::{Itertools, izip};
use prost::Message;
use xlift_hlo::{
    Builder, ConvDims, ConvLayout, DType, Dims, DotDims, Error, Op, OpSharding, PadDim, Result, Value,
    WindowDim, bail, ensure,
};

use super::padding::split_evenly;
use super::shape::elements;
use super::{Counted, Named, OnePerInput, OpDef, many, one};
use crate::format::{Encoded, decode, proto};
use crate::function::MAX_TENSORS;
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("XlaSharding", |c| {
        let bytes = [c.attr_or::<&[u8]>("sharding", &[])?, c.attr_or::<&[u8]>("_XlaSharding", &[])?];
        let sharding =
            OpSharding::decode(bytes.into_iter().find(|bytes| !bytes.is_empty()).unwrap_or_default())?;
        shard(c, c.arg(0)?, sharding.element(0)?, &c.attr_or("unspecified_dims", Vec::new())?)
    }),
    one("XlaDot XlaDotV2", |c| {
        let numbers: proto::DotDimensions = dimension_numbers(c)?;
        let dims = DotDims {
            lhs_batch: dims_of(&numbers.lhs_batch),
            rhs_batch: dims_of(&numbers.rhs_batch),
            lhs_contracting: dims_of(&numbers.lhs_contracting),
            rhs_contracting: dims_of(&numbers.rhs_contracting),
        };
        c.op(Op::Dot { dims: dims.into(), dtype: result_type(c)? }, &c.args::<2>()?)
    }),
    one("XlaConv XlaConvV2", convolution),
    one("XlaPad", |c| {
        let pad = |(low, high, interior)| PadDim { low, high, interior };
        c.pad(c.arg(0)?, c.arg(1)?, izip!(c.ints(2)?, c.ints(3)?, c.sizes(4)?).map(pad))
    }),
    one("XlaDynamicSlice", |c| c.dynamic_slice(c.arg(0)?, &elements(c, c.arg(1)?)?, &c.sizes(2)?)),
    one("XlaDynamicUpdateSlice", |c| c.dynamic_update_slice(c.arg(0)?, c.arg(1)?, &elements(c, c.arg(2)?)?)),
    many("XlaOptimizationBarrier", OnePerInput, |c| {
        (0..c.inputs.len()).map(|i| c.op(Op::Barrier, &[c.arg(i)?])).collect()
    }),
    many("XlaSplitND", Counted("N"), |c| {
        let x = padded(c, c.arg(0)?, 1)?;
        grid(c, "num_splits", x)?.into_iter().enumerate().try_fold(vec![x], |parts, (axis, count)| {
            parts.into_iter().map(|part| split_evenly(c, part, axis, count)).flatten_ok().collect()
        })
    }),
    one("XlaConcatND", |c| {
        let mut parts = c.arg_range(0..c.inputs.len())?.to_vec();
        for (axis, count) in grid(c, "num_concats", c.arg(0)?)?.into_iter().enumerate().rev() {
            parts = parts.chunks(count).map(|row| c.concatenate(row, axis)).try_collect()?;
        }
        let [whole] = parts[..] else { bail!("there are more inputs than num_concats has places") };
        padded(c, whole, -1)
    }),
    many("XlaCallModule", Counted("Tout"), call_module),
    // A session is one replica, so its only group has one member.
    many("CollectiveAssignGroupV2", Named("group_size group_key"), |c| {
        let [_, size] = c.shape(c.arg(0)?)?;
        let Some(place) = c.ints(0)?.into_iter().position(|device| c.int(1).is_ok_and(|own| own == device))
        else {
            bail!("the device is in no group")
        };
        Ok(vec![c.scalar(DType::I32, size), c.formula([c.arg(2)?], |[base]| base + place / size)?])
    }),
    one("CollectiveReduceV2", |c| {
        ensure!(c.int(1)? == 1, "a collective among several replicas cannot run in one session");
        c.arg(0)
    }),
];

/// Lays `x` out as an annotation says. Propagation may split the `open` dimensions further.
pub(crate) fn shard(b: &Builder, x: Value, sharding: &OpSharding, open: &[usize]) -> Result<Value> {
    let Some(mut sharding) = sharding.to_sharding(b.rank(x))? else { return Ok(x) };
    sharding.dims.iter_mut().enumerate().for_each(|(d, dim)| dim.open |= open.contains(&d));
    b.op(Op::Shard(sharding.into()), &[x])
}

fn dims_of(numbers: &[u32]) -> Dims {
    numbers.iter().map(|&d| d as usize).collect()
}

fn dimension_numbers<M: Message + Encoded + Default>(c: &Call<'_>) -> Result<M> {
    decode(c.attr::<&[u8]>("dimension_numbers")?.to_vec().into())
        .map_err(|_| Error::new("its dimension_numbers are not valid"))
}

fn result_type(c: &Call<'_>) -> Result<DType> {
    c.attr_or("preferred_element_type", c.dtype(c.arg(0)?))
}

fn convolution(c: &Call<'_>) -> Result<Value> {
    let (n, [x, kernel]): (proto::ConvolutionDimensions, _) = (dimension_numbers(c)?, c.args()?);
    let layout = |batch: u32, feature: u32, spatial: &[u32]| ConvLayout {
        batch: batch as usize,
        feature: feature as usize,
        spatial: dims_of(spatial),
    };
    let sizes = n.kernel_spatial.iter().map(|&d| c.dims(kernel).get(d as usize).copied().unwrap_or(0));
    let window = izip!(sizes, c.sizes(2)?, c.ints(3)?.into_iter().tuples(), c.sizes(4)?, c.sizes(5)?);
    let dims = ConvDims {
        input: layout(n.input_batch, n.input_feature, &n.input_spatial),
        kernel: layout(n.kernel_output_feature, n.kernel_input_feature, &n.kernel_spatial),
        output: layout(n.output_batch, n.output_feature, &n.output_spatial),
        window: window
            .map(|(size, stride, (low, high), base_dilation, dilation)| WindowDim {
                size,
                stride,
                low,
                high,
                base_dilation,
                dilation,
            })
            .collect(),
        feature_groups: c.size(6)?,
        batch_groups: c.attr_or("batch_group_count", 1)?,
    };
    c.op(Op::Convolution { dims: dims.into(), dtype: result_type(c)? }, &[x, kernel])
}

fn grid(c: &Call<'_>, attr: &str, x: Value) -> Result<Vec<usize>> {
    let counts = c.attr::<Vec<usize>>(attr)?;
    let parts = counts.iter().fold(1_usize, |parts, &count| parts.saturating_mul(count));
    ensure!(
        counts.len() == c.rank(x) && (1..MAX_TENSORS).contains(&parts),
        "{attr} {counts:?} does not suit {}",
        c.ty(x)
    );
    Ok(counts)
}

/// Adds `paddings` to the end of each dimension, or removes them if `sign` is -1.
fn padded(c: &Call<'_>, x: Value, sign: i64) -> Result<Value> {
    let amounts = c.attr_or::<Vec<usize>>("paddings", Vec::new())?;
    let pad = |amount: &usize| PadDim { high: sign * *amount as i64, ..PadDim::default() };
    if amounts.is_empty() { Ok(x) } else { c.pad(x, c.scalar_like(x, 0), amounts.iter().map(pad)) }
}

fn call_module(c: &Call<'_>) -> Result<Vec<Value>> {
    let platforms = c.attr_or::<Vec<&str>>("platforms", Vec::new())?;
    let cpu = platforms.iter().position(|platform| platform.eq_ignore_ascii_case("cpu")).unwrap_or(0);
    let program = xlift_mlir::Program::parse(&c.node.name, c.attr("module")?)?.with_platform(cpu);
    let args = c.arg_range(0..c.inputs.len())?;
    let module = program.import(&args.iter().map(|&x| c.ty(x)).collect_vec())?;
    let annotated = |values: &[Value], shardings: &[Option<xlift_hlo::Sharding>]| -> Result<Vec<Value>> {
        let place = |(&x, sharding): (&Value, &Option<xlift_hlo::Sharding>)| match sharding {
            Some(sharding) => c.op(Op::Shard(sharding.clone().into()), &[x]),
            None => Ok(x),
        };
        values.iter().zip(shardings).map(place).collect()
    };
    annotated(&c.inline(&module.main, &annotated(&args, &module.param_shardings)?)?, &module.result_shardings)
}
