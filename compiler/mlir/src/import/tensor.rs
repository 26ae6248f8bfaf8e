//! The ops that have no region and need no state.

use itertools::izip;
use xlift_hlo::{
    Binary, Dims, Direction, Error, FftKind, IndexingDims, Op, PadDim, Result, RngAlgorithm, RngDistribution,
    Scalar, SliceDim, Transposition, TriangularSolve, Type, Unary, Value, Values,
};

use super::site::{Fields, Site};
use super::{chlo, constant, contraction, dynamic, normalization, one, token};
use crate::ir::TyKind;

pub(super) fn import(site: &Site<'_, '_, '_>) -> Result<Values> {
    let b = site.b;
    match site.name {
        "tuple" | "async_done" | "builtin.unrealized_conversion_cast" | "tensor.cast" => {
            Ok(site.operands.clone())
        }
        "sdy.propagation_barrier" | "sdy.data_flow_edge" => Ok(site.operands.clone()),
        "sdy.sharding_group" => Ok(Values::new()),
        "get_tuple_element" => tuple_element(site),
        "optimization_barrier" => site.operands.iter().map(|&x| b.op(Op::Barrier, &[x])).collect(),
        "rng_bit_generator" => {
            let [state] = site.operands()?;
            random_bits(site, state, &site.result_ty(1)?.to_static()?)
        }
        "batch_norm_inference" | "batch_norm_training" | "batch_norm_grad" => normalization::import(site),
        name if let Some(name) = name.strip_prefix("chlo.") => chlo::import(site, name),
        _ => single(site).map(one),
    }
}

fn single(site: &Site<'_, '_, '_>) -> Result<Value> {
    let b = site.b;
    let op = match site.name {
        name if let Some(op) = Binary::from_name(name) => Op::Map(Scalar::Binary(op)),
        name if let Some(op) = Unary::from_name(name) => Op::Map(Scalar::Unary(op)),
        "constant" | "arith.constant" | "sdy.constant" => return literal(site),
        "compare" => Op::Map(comparison(site)?),
        "fma" => Op::Map(Scalar::Fma),
        "select" => return b.map(Scalar::Select, &site.operands::<3>()?),
        "clamp" => return site.operands().and_then(|[low, x, high]| b.clamp(low, x, high)),
        "convert" => return b.convert(site.operands::<1>()?[0], site.result_dtype()?),
        "bitcast_convert" => return b.bitcast_convert(site.operands::<1>()?[0], site.result_dtype()?),
        "reduce_precision" => {
            let bits = |name| site.size(name).map(|bits| bits.min(u16::MAX.into()) as u32);
            Op::Map(Scalar::ReducePrecision {
                exponent_bits: bits("exponent_bits")?,
                mantissa_bits: bits("mantissa_bits")?,
            })
        }
        "iota" => {
            let ty = Type::new(site.result_dtype()?, &site.result_dims()?);
            Op::Iota { ty, dim: site.size("iota_dimension")? }
        }
        "broadcast_in_dim" => {
            Op::Broadcast { dims: site.result_dims()?, mapping: site.dims("broadcast_dimensions")? }
        }
        "broadcast" => {
            let [x] = site.operands()?;
            return b.broadcast_to(x, &[site.dims("broadcast_sizes")?, b.dims(x)].concat());
        }
        "reshape" => Op::Reshape(site.result_dims()?),
        "transpose" => Op::Transpose(site.dims("permutation")?),
        "reverse" => Op::Reverse(site.dims("dimensions")?),
        "concatenate" => Op::Concatenate(site.size("dimension")?),
        "slice" => {
            slice(site, [site.dims("start_indices")?, site.dims("limit_indices")?, site.dims("strides")?])?
        }
        "pad" => {
            let ends = |name| site.fields().ints(name);
            pad(
                site,
                &ends("edge_padding_low")?,
                &ends("edge_padding_high")?,
                &site.dims("interior_padding")?,
            )?
        }
        "dynamic_slice" => Op::DynamicSlice(site.dims("slice_sizes")?),
        "dynamic_update_slice" => Op::DynamicUpdateSlice,
        "gather" => gather(site, site.dims("slice_sizes")?)?,
        "torch_index_select" => return index_select(site),
        "dot" | "dot_general" | "convolution" | "dynamic_conv" | "einsum" | "unary_einsum" => {
            return contraction::import(site, site.result_dtype()?);
        }
        "fft" => {
            let [x] = site.operands()?;
            return b.fft(x, site.choice("fft_type", FftKind::from_name)?, &site.dims("fft_length")?);
        }
        "cholesky" => return b.cholesky(site.operands::<1>()?[0], site.flag("lower")),
        "triangular_solve" => return triangular_solve(site),
        "create_token" | "after_all" => return Ok(token(b)),
        "uniform_quantize" | "uniform_dequantize" => {
            return Err(site.error("the operand or the result must have a quantized type"));
        }
        "infeed" | "outfeed" | "send" | "recv" => {
            return Err(site
                .error("transfers to and from a host are not supported")
                .help("pass the data as arguments and results"));
        }
        _ => return dynamic::import(site)?.ok_or_else(|| unknown(site)),
    };
    b.op(op, &site.operands)
}

pub(super) fn unknown(site: &Site<'_, '_, '_>) -> Error {
    Error::new(format!("the op `{}` is not supported", site.op.name))
        .help("a program may use StableHLO, CHLO and Shardy's annotations")
}

pub(super) fn literal(site: &Site<'_, '_, '_>) -> Result<Value> {
    constant(site.b, site.document.elements(site.fields().required("value", "a tensor", Some)?)?)
}

pub(super) fn comparison(site: &Site<'_, '_, '_>) -> Result<Scalar> {
    let direction = site.choice("comparison_direction", Direction::from_name)?;
    let floats = site.operands.first().is_some_and(|&x| site.b.dtype(x).is_float());
    let total = floats && site.get("compare_type").and_then(|kind| kind.as_str()) == Some("TOTALORDER");
    Ok(Scalar::Compare { direction, total })
}

fn tuple_element(site: &Site<'_, '_, '_>) -> Result<Values> {
    let (ty, index) = (site.operand_ty(0)?, site.size("index")?);
    match ty.kind() {
        TyKind::Tuple(members) if index < members.len() => {
            let first: usize = members[..index].iter().map(|member| member.leaf_count()).sum();
            Ok(site.operands[first..][..members[index].leaf_count()].into())
        }
        _ => Err(site.error(format!("{ty} has no element {index}"))),
    }
}

pub(super) fn slice(site: &Site<'_, '_, '_>, [starts, limits, strides]: [Dims; 3]) -> Result<Op> {
    if starts.len() != limits.len() || starts.len() != strides.len() {
        return Err(site.error("there must be as many starts as limits and strides"));
    }
    Ok(Op::Slice(
        izip!(starts, limits, strides)
            .map(|(start, limit, stride)| SliceDim { start, limit, stride })
            .collect(),
    ))
}

pub(super) fn pad(site: &Site<'_, '_, '_>, low: &[i64], high: &[i64], interior: &[usize]) -> Result<Op> {
    if low.len() != high.len() || low.len() != interior.len() {
        return Err(site.error("the low, high and interior paddings must be equally long"));
    }
    Ok(Op::Pad(
        izip!(low, high, interior).map(|(&low, &high, &interior)| PadDim { low, high, interior }).collect(),
    ))
}

pub(super) fn gather(site: &Site<'_, '_, '_>, slice_sizes: Dims) -> Result<Op> {
    let names = IndexingDims::GATHER_FIELDS;
    Ok(Op::Gather { dims: indexing_dims(site.structure("dimension_numbers"), names)?, slice_sizes })
}

/// `names` are those of the lists in [`IndexingDims`], in order.
pub(super) fn indexing_dims(fields: Fields<'_, '_>, names: [&str; 5]) -> Result<Box<IndexingDims>> {
    let [window, collapsed, operand_batch, indices_batch, index_map] = names.map(|name| fields.dims(name));
    Ok(Box::new(IndexingDims {
        window: window?,
        collapsed: collapsed?,
        operand_batch: operand_batch?,
        indices_batch: indices_batch?,
        index_map: index_map?,
        index_vector: fields.size_or("index_vector_dim", 0)?,
    }))
}

/// Replaces dimension `dim` of the operand with those of the indices that follow the batch.
fn index_select(site: &Site<'_, '_, '_>) -> Result<Value> {
    let (b, [x, indices]) = (site.b, site.operands()?);
    let (dim, batch) = (site.size("dim")?, site.size("batch_dims")?);
    let (mut slice_sizes, index_rank) = (b.dims(x), b.rank(indices));
    if dim >= slice_sizes.len() || batch > dim.min(index_rank) {
        return Err(site.error("`dim` must be a dimension of the operand that follows the batch"));
    }
    (0..batch).chain([dim]).for_each(|d| slice_sizes[d] = 1);
    let added = index_rank - batch;
    let dims = IndexingDims {
        window: (batch..dim).chain(dim + added..slice_sizes.len() - 1 + added).collect(),
        collapsed: [dim].into(),
        operand_batch: (0..batch).collect(),
        indices_batch: (0..batch).collect(),
        index_map: [dim].into(),
        index_vector: index_rank,
    };
    b.op(Op::Gather { dims: dims.into(), slice_sizes }, &[x, indices])
}

fn triangular_solve(site: &Site<'_, '_, '_>) -> Result<Value> {
    let [a, rhs] = site.operands()?;
    let options = TriangularSolve {
        left: site.flag("left_side"),
        lower: site.flag("lower"),
        unit_diagonal: site.flag("unit_diagonal"),
        transpose: site.choice("transpose_a", Transposition::from_name)?,
    };
    site.b.triangular_solve(a, rhs, options)
}

pub(super) fn random_bits(site: &Site<'_, '_, '_>, state: Value, ty: &Type) -> Result<Values> {
    let algorithm = site.choice("rng_algorithm", |name| match name {
        "DEFAULT" => Some(RngAlgorithm::Philox),
        _ => RngAlgorithm::from_name(name),
    })?;
    Ok(site.b.rng_bit_generator(algorithm, state, ty)?[..].into())
}

pub(super) fn rng(site: &Site<'_, '_, '_>, seed: u64) -> Result<Value> {
    let [a, b, shape] = site.operands()?;
    let distribution = site.choice("rng_distribution", RngDistribution::from_name)?;
    site.b.rng(distribution, a, b, &dynamic::result_dims(site, shape)?, seed)
}
