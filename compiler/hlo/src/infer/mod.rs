//! The result types of each op, and the rules that its operands and attributes must follow.
//! Everything after the builder relies on these checks to stay inside its buffers.

mod contraction;
mod indexing;
mod scalar;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::{DType, Dims, Func, Op, Result, Type, WindowDim, bail, ensure};

/// How deeply regions may nest. Passes recurse into them.
pub const MAX_NESTING: usize = 200;

/// The largest stride, dilation or padding, which keeps index arithmetic far from overflow.
const MAX_STEP: usize = 1 << 44;

type Types = SmallVec<Type, 1>;

pub(crate) fn infer(op: &Op, operands: &[&Type]) -> Result<Types> {
    let checked = || {
        let too_deep = op.regions().iter().any(|region| region.depth() > MAX_NESTING);
        ensure!(!too_deep, "loops, branches and calls nest more than {MAX_NESTING} deep");
        let results = infer_op(op, operands)?;
        results.iter().try_for_each(Type::check_limits)?;
        Ok(results)
    };
    checked().map_err(|error: crate::Error| error.context(op.name()))
}

fn infer_op(op: &Op, operands: &[&Type]) -> Result<Types> {
    let ty = match (op, operands) {
        (Op::Constant(tensor), []) => tensor.ty().clone(),
        (Op::Iota { ty, dim }, []) => {
            check_dims("dimension", &[*dim], ty.rank())?;
            ty.clone()
        }
        (Op::Map(op), [first, rest @ ..]) => {
            same_dims(first, rest)?;
            first
                .with_dtype(op.result_dtype(&operands.iter().map(|ty| ty.dtype).collect::<SmallVec<_, 3>>())?)
        }
        (Op::Broadcast { dims, mapping }, [x]) => {
            one_per_dim("broadcast dimensions", mapping.len(), x)?;
            check_dims("broadcast dimensions", mapping, dims.len())?;
            let fits = x.dims.iter().zip(mapping).all(|(&size, &d)| size == 1 || size == dims[d]);
            ensure!(fits, "cannot broadcast {x} to {dims:?} along {mapping:?}");
            x.with_dims(dims)
        }
        (Op::Reshape(dims), [x]) => {
            let ty = x.with_dims(dims);
            ty.check_limits()?;
            ensure!(ty.count() == x.count(), "{x} and {ty} have different numbers of elements");
            ty
        }
        (Op::Transpose(permutation), [x]) => {
            one_per_dim("permutation", permutation.len(), x)?;
            check_dims("permutation", permutation, x.rank())?;
            x.with_dims(&pick(&x.dims, permutation))
        }
        (Op::Slice(slices), [x]) => {
            one_per_dim("slice ranges", slices.len(), x)?;
            let sizes = slices.iter().zip(&x.dims).map(|(s, &size)| {
                let valid = s.start <= s.limit && s.limit <= size && (1..=MAX_STEP).contains(&s.stride);
                ensure!(
                    valid,
                    "{}:{}:{} is not a range of a dimension of size {size}",
                    s.start,
                    s.limit,
                    s.stride
                );
                Ok((s.limit - s.start).div_ceil(s.stride))
            });
            x.with_dims(&sizes.collect::<Result<Dims>>()?)
        }
        (Op::Reverse(dims), [x]) => {
            check_dims("dimensions", dims, x.rank())?;
            (*x).clone()
        }
        (Op::Pad(padding), [x, fill]) => {
            one_per_dim("padding", padding.len(), x)?;
            expect("the padding value", fill, &Type::scalar(x.dtype))?;
            let sizes = padding.iter().zip(&x.dims).map(|(pad, &size)| {
                check_padding(*pad, size)?;
                ensure!(
                    pad.apply(size) >= 0,
                    "padding by {} and {} leaves a negative size",
                    pad.low,
                    pad.high
                );
                Ok(pad.apply(size) as usize)
            });
            x.with_dims(&sizes.collect::<Result<Dims>>()?)
        }
        (&Op::Concatenate(dim), [first, rest @ ..]) => {
            check_dims("dimension", &[dim], first.rank())?;
            let mut ty = (*first).clone();
            for x in rest {
                let others_agree = || (0..x.rank()).all(|d| d == dim || x.dims[d] == first.dims[d]);
                let agree = x.dtype == first.dtype && x.rank() == first.rank() && others_agree();
                ensure!(agree, "cannot join {first} and {x} along dimension {dim}");
                ty.dims[dim] = ty.dims[dim].saturating_add(x.dims[dim]);
            }
            ty
        }
        (&Op::Reinterpret(dtype), [x]) => reinterpret(x, dtype)?,
        (Op::DynamicSlice(sizes), [x, starts @ ..]) => indexing::dynamic_slice(x, sizes, starts)?,
        (Op::DynamicUpdateSlice, [x, update, starts @ ..]) => {
            expect("the update", update, &indexing::dynamic_slice(x, &update.dims, starts)?)?;
            (*x).clone()
        }
        (Op::Gather { dims, slice_sizes }, [x, indices]) => indexing::gather(dims, slice_sizes, x, indices)?,
        (Op::Scatter { dims, combiner }, _) => return indexing::scatter(dims, combiner, operands),
        (Op::Dot { dims, dtype }, [lhs, rhs]) => Type::new(*dtype, &contraction::dot(dims, lhs, rhs)?),
        (Op::Convolution { dims, dtype }, [x, kernel]) => {
            Type::new(*dtype, &contraction::convolution(dims, x, kernel)?)
        }
        (Op::Reduce { dims, combiner }, _) => {
            return reduction(operands, combiner, |x| {
                check_dims("dimensions", dims, x.rank())?;
                Ok((0..x.rank()).filter(|d| !dims.contains(d)).map(|d| x.dims[d]).collect())
            });
        }
        (Op::ReduceWindow { window, combiner }, _) => {
            return reduction(operands, combiner, |x| windows(window, &x.dims));
        }
        (Op::Scan { dim, combiner, .. }, _) => {
            return reduction(operands, combiner, |x| {
                check_dims("dimension", &[*dim], x.rank()).map(|()| x.dims.clone())
            });
        }
        (Op::SelectAndScatter { window, select, combiner }, [x, source, start]) => {
            expect("the source", source, &x.with_dims(&windows(window, &x.dims)?))?;
            expect("the starting value", start, &Type::scalar(x.dtype))?;
            scalar_region("the selector", select, &[x.dtype; 2], &[DType::Bool])?;
            check_combiner(combiner, &[x])?;
            (*x).clone()
        }
        (Op::Sort { dim, less }, [first, rest @ ..]) => {
            same_dims(first, rest)?;
            check_dims("dimension", &[*dim], first.rank())?;
            let pairs = operands.iter().flat_map(|x| [x.dtype; 2]).collect_vec();
            scalar_region("the comparator", less, &pairs, &[DType::Bool])?;
            return Ok(owned(operands));
        }
        (&Op::TopK(k), [x]) => {
            ensure!(!x.dtype.is_complex(), "complex numbers have no order");
            let fits = x.dims.last().is_some_and(|&size| k <= size && size <= i32::MAX as usize);
            ensure!(fits, "cannot take {k} values from the last dimension of {x}");
            let values = x.with_dims(&[&x.dims[..x.rank() - 1], &[k]].concat());
            return Ok([values.clone(), values.with_dtype(DType::I32)].into());
        }
        (Op::While { cond, body }, _) => {
            let state = || operands.iter().copied();
            same_types("the condition's parameters", cond.param_types(), state())?;
            same_types("the condition's results", cond.result_types(), [&Type::scalar(DType::Bool)])?;
            same_types("the body's parameters", body.param_types(), state())?;
            same_types("the body's results", body.result_types(), state())?;
            return Ok(owned(operands));
        }
        (Op::Case(branches), [index, args @ ..]) => {
            expect("the index", index, &Type::scalar(DType::I32))?;
            let Some(first) = branches.first() else { bail!("there must be at least one branch") };
            for branch in branches {
                same_types("a branch's parameters", branch.param_types(), args.iter().copied())?;
                same_types("a branch's results", branch.result_types(), first.result_types())?;
            }
            return Ok(first.result_types().cloned().collect());
        }
        (Op::Call(callee), _) => {
            same_types("the arguments", operands.iter().copied(), callee.param_types())?;
            return Ok(callee.result_types().cloned().collect());
        }
        (Op::Barrier, [x]) => (*x).clone(),
        (Op::Assert(_), [condition]) => {
            return expect("the condition", condition, &Type::scalar(DType::Bool)).map(|()| Types::new());
        }
        (Op::Host(call), _) => return call.infer(operands).map(Types::from),
        (Op::Shard(sharding), [x]) => sharding.check(x).map(|()| (*x).clone())?,
        (Op::Manual(manual), _) => return manual.infer(operands).map(Types::from),
        (Op::Collective(collective), [x]) => collective.infer(x)?,
        (Op::DeviceId, []) => Type::scalar(DType::U32),
        _ => bail!("{} is the wrong number of operands", operands.len()),
    };
    Ok([ty].into())
}

fn reinterpret(x: &Type, dtype: DType) -> Result<Type> {
    let (from, to) = (x.dtype.bytes(), dtype.bytes());
    ensure!(x.dtype.bits() >= 8 && dtype.bits() >= 8 && from != to, "cannot view {x} as {dtype}");
    let mut ty = x.with_dtype(dtype);
    if from > to {
        ty.dims.push(from / to);
    } else {
        ensure!(
            ty.dims.pop() == Some(to / from),
            "the last dimension of {x} must be {} to make {dtype}",
            to / from
        );
    }
    Ok(ty)
}

fn reduction(operands: &[&Type], combiner: &Func, dims: impl FnOnce(&Type) -> Result<Dims>) -> Result<Types> {
    let (inputs, starts) = operands.split_at(operands.len() / 2);
    ensure!(!inputs.is_empty() && inputs.len() == starts.len(), "each input needs one starting value");
    same_dims(inputs[0], inputs)?;
    for (input, start) in inputs.iter().zip(starts) {
        expect("the starting value", start, &Type::scalar(input.dtype))?;
    }
    check_combiner(combiner, inputs)?;
    let dims = dims(inputs[0])?;
    Ok(inputs.iter().map(|input| input.with_dims(&dims)).collect())
}

/// The number of window positions along each dimension.
fn windows(window: &[WindowDim], sizes: &[usize]) -> Result<Dims> {
    ensure!(window.len() == sizes.len(), "the window has {} dimensions, not {}", window.len(), sizes.len());
    let positions = window.iter().zip(sizes).map(|(w, &size)| {
        let steps_valid =
            [w.stride, w.base_dilation, w.dilation].iter().all(|step| (1..=MAX_STEP).contains(step));
        ensure!(steps_valid && w.size <= MAX_STEP, "strides and dilations must be from 1 to {MAX_STEP}");
        check_padding(w.padding(), size)?;
        Ok(w.positions(size))
    });
    positions.collect()
}

fn check_padding(pad: crate::PadDim, size: usize) -> Result<()> {
    let steps = [
        pad.low.unsigned_abs() as usize,
        pad.high.unsigned_abs() as usize,
        pad.interior.saturating_mul(size),
    ];
    ensure!(steps.iter().all(|&step| step <= MAX_STEP), "padding is over the limit of {MAX_STEP} elements");
    Ok(())
}

pub(crate) fn check_combiner(combiner: &Func, inputs: &[&Type]) -> Result<()> {
    let dtypes = inputs.iter().map(|input| input.dtype).collect_vec();
    scalar_region("the combiner", combiner, &dtypes.repeat(2), &dtypes)
}

fn scalar_region(role: &str, region: &Func, params: &[DType], results: &[DType]) -> Result<()> {
    let are = |types: &mut dyn Iterator<Item = &Type>, dtypes: &[DType]| {
        types.map(|ty| (ty.rank(), ty.dtype)).eq(dtypes.iter().map(|&dtype| (0, dtype)))
    };
    ensure!(
        are(&mut region.param_types(), params) && are(&mut region.result_types(), results),
        "{role} must take scalars ({}) and return ({})",
        params.iter().join(", "),
        results.iter().join(", ")
    );
    Ok(())
}

pub(crate) fn same_types<'a>(
    role: &str,
    actual: impl Iterator<Item = &'a Type> + Clone,
    expected: impl IntoIterator<Item = &'a Type, IntoIter: Clone>,
) -> Result<()> {
    let (mut actual, mut expected) = (actual, expected.into_iter());
    ensure!(
        actual.clone().eq(expected.clone()),
        "{role} are ({}), not ({})",
        actual.join(", "),
        expected.join(", ")
    );
    Ok(())
}

fn expect(role: &str, actual: &Type, expected: &Type) -> Result<()> {
    ensure!(actual == expected, "{role} is {actual}, not {expected}");
    Ok(())
}

fn same_dims(first: &Type, others: &[&Type]) -> Result<()> {
    match others.iter().find(|other| other.dims != first.dims) {
        Some(other) => bail!("the operands {first} and {other} must have the same shape"),
        None => Ok(()),
    }
}

fn one_per_dim(role: &str, count: usize, x: &Type) -> Result<()> {
    ensure!(count == x.rank(), "{role} must have one entry for each dimension of {x}, not {count}");
    Ok(())
}

/// Checks that `dims` are distinct dimension numbers of a tensor of this rank.
pub(crate) fn check_dims(role: &str, dims: &[usize], rank: usize) -> Result<()> {
    let valid =
        dims.len() <= rank && dims.iter().enumerate().all(|(i, d)| *d < rank && !dims[..i].contains(d));
    ensure!(valid, "{role} {dims:?} must be distinct and below the rank, {rank}");
    Ok(())
}

fn pick(sizes: &[usize], dims: &[usize]) -> Dims {
    dims.iter().map(|&d| sizes[d]).collect()
}

fn owned(types: &[&Type]) -> Types {
    types.iter().copied().cloned().collect()
}
