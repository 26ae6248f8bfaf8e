//! TensorLists, TensorArrays and optionals. A list is one buffer that holds its elements stacked.
//!
//! A TensorArray's ops pass along a "flow" that only orders them. Here the flow is the list itself.

use xlift_hlo::{DType, Dims, Result, Type, Value, Values, bail, ensure};

use super::indexing::{scatter_rows, take};
use super::shape::expand;
use super::{Counted, Data, Named, OpDef, Single, any, effect, one};
use crate::lower::Call;
use crate::{Datum, Shape};

type List = crate::List<Value>;

pub(super) const OPS: &[OpDef] = &[
    any("TensorListReserve", Single, |c| {
        done(reserve(c, c.attr("element_dtype")?, shape_at(c, 0)?, c.size(1)?)?)
    }),
    any("EmptyTensorList", Single, |c| {
        let bound = usize::try_from(c.int(1)?).ok();
        let list = reserve(c, c.attr("element_dtype")?, shape_at(c, 0)?, bound.unwrap_or(0))?;
        done(List { length: bound.map(|_| c.scalar(DType::I32, 0)), ..list })
    }),
    any("TensorListFromTensor", Single, |c| done(holding(c, c.arg(0)?)?)),
    any("TensorListSplit", Single, |c| done(holding(c, split(c, 0, 2)?)?)),
    one("TensorListStack", |c| stacked(c, &list_at(c, 0)?, &shape_at(c, 1)?)),
    any("TensorListConcatV2", Named("tensor lengths"), |c| {
        concatenated(c, &list_at(c, 0)?, &shape_at(c, 1)?)
    }),
    one("TensorListLength", |c| Ok(length(c, &list_at(c, 0)?))),
    one("TensorListElementShape", |c| {
        let (dtype, Shape(sizes)) = (c.attr("shape_type")?, list_at(c, 0)?.element);
        let number = |size: &Option<usize>| size.map_or(-1, |size| size as i64);
        Ok(sizes.map_or(c.scalar(dtype, -1), |sizes| {
            c.vector(dtype, &sizes.iter().map(number).collect::<Vec<_>>())
        }))
    }),
    one("TensorListGetItem TensorListGather", |c| get(c, &list_at(c, 0)?, c.arg(1)?, &shape_at(c, 2)?)),
    any("TensorListSetItem", Single, |c| {
        done(set(c, list_at(c, 0)?, c.arg(1)?, c.arg(2)?, c.flag("resize_if_index_out_of_bounds"))?)
    }),
    any("TensorListScatterIntoExistingList", Single, |c| {
        done(set(c, list_at(c, 0)?, c.arg(2)?, c.arg(1)?, true)?)
    }),
    any("TensorListScatter TensorListScatterV2", Single, |c| {
        let [items, indices] = c.args()?;
        let size = if c.inputs.len() > 3 { c.int(3)?.max(0) as usize } else { 0 };
        done(set(c, reserve(c, c.dtype(items), Shape(None), size)?, indices, items, true)?)
    }),
    any("TensorListResize", Single, |c| done(resized(c, list_at(c, 0)?, c.size(1)?)?)),
    any("TensorListPushBack", Single, |c| {
        let list = list_at(c, 0)?;
        let (end, is_bounded) = (length(c, &list), list.length.is_some());
        let longer = list.length.map(|length| c.formula([length], |[n]| n + 1)).transpose()?;
        done(
            set(c, List { length: longer, ..list }, end, c.arg(1)?, !is_bounded).and_then(|list| {
                c.require_below(end, list.capacity, "the length of the list").map(|()| list)
            })?,
        )
    }),
    any("TensorListPopBack", Named("output_handle tensor"), |c| {
        let list = list_at(c, 0)?;
        let last = c.formula([length(c, &list)], |[n]| n - 1)?;
        let (item, capacity) = (get(c, &list, last, &shape_at(c, 1)?)?, list.capacity.saturating_sub(1));
        let shorter = if list.length.is_some() {
            List { length: Some(last), ..list }
        } else {
            resized(c, list, capacity)?
        };
        Ok(vec![Datum::List(shorter.into()), Datum::Tensor(item)])
    }),
    any("TensorArrayV3", Named("handle flow"), |c| {
        let list = reserve(c, c.attr("dtype")?, c.attr_or("element_shape", Shape(None))?, c.size(0)?)?;
        Ok(vec![Datum::NOTHING, Datum::List(Box::new(List { grows: c.flag("dynamic_size"), ..list }))])
    }),
    any("TensorArrayWriteV3 TensorArrayScatterV3", Single, |c| {
        let list = list_at(c, 3)?;
        let grows = list.grows;
        done(set(c, list, c.arg(1)?, c.arg(2)?, grows)?)
    }),
    one("TensorArrayReadV3 TensorArrayGatherV3", |c| {
        get(c, &list_at(c, 2)?, c.arg(1)?, &c.attr_or("element_shape", Shape(None))?)
    }),
    any("TensorArraySplitV3", Single, |c| {
        done(List { grows: list_at(c, 3)?.grows, ..holding(c, split(c, 1, 2)?)? })
    }),
    one("TensorArraySizeV3", |c| Ok(length(c, &list_at(c, 1)?))),
    any("TensorArrayConcatV3", Named("value lengths"), |c| concatenated(c, &list_at(c, 1)?, &Shape(None))),
    effect("TensorArrayCloseV3", |_| Ok(())),
    any("OptionalNone", Single, |_| Ok(vec![Datum::NOTHING])),
    any("OptionalFromValue", Single, |c| Ok(vec![Datum::Tuple(c.inputs.to_vec())])),
    one("OptionalHasValue", |c| Ok(c.scalar(DType::Bool, *c.input(0)? != Datum::NOTHING))),
    any("OptionalGetValue", Counted("output_types"), |c| match c.input(0)? {
        Datum::Tuple(items) if !items.is_empty() => Ok(items.clone()),
        _ => bail!("the optional has no value"),
    }),
];

fn done(list: List) -> Result<Data> {
    Ok(vec![Datum::List(list.into())])
}

fn list_at(c: &Call<'_>, i: usize) -> Result<List> {
    let Datum::List(list) = c.input(i)? else { bail!("input {i} must be a list") };
    Ok((**list).clone())
}

/// A shape in which -1 is an unknown size, or as a scalar an unknown rank.
fn shape_at(c: &Call<'_>, i: usize) -> Result<Shape> {
    Ok(if c.rank(c.arg(i)?) == 0 { Shape(None) } else { Shape::new(c.ints(i)?) })
}

fn reserve(c: &Call<'_>, dtype: DType, element: Shape, capacity: usize) -> Result<List> {
    let list = List { dtype, element, capacity, buffer: None, length: None, grows: false };
    if list.element.fixed().is_some() { holding(c, buffer(c, &list, &Shape(None))?) } else { Ok(list) }
}

fn holding(c: &Call<'_>, buffer: Value) -> Result<List> {
    let dims = c.dims(buffer);
    let Some((&capacity, element)) = dims.split_first() else { bail!("a scalar cannot be made a list") };
    let element = Shape::from(element);
    Ok(List { dtype: c.dtype(buffer), element, capacity, buffer: Some(buffer), length: None, grows: false })
}

fn length(c: &Call<'_>, list: &List) -> Value {
    list.length.unwrap_or_else(|| c.scalar(DType::I32, list.capacity))
}

/// The list's buffer, or zeros if nothing has been written. `hint` may tell more of an element's shape.
fn buffer(c: &Call<'_>, list: &List, hint: &Shape) -> Result<Value> {
    match (list.buffer, list.element.refined(hint).fixed()) {
        (Some(buffer), _) => Ok(buffer),
        (None, Some(element)) => {
            c.full(&Type::new(list.dtype, &[&[list.capacity], &element[..]].concat()), 0)
        }
        (None, None) => {
            bail!("nothing has been written to the list, and its elements' shape is only {}", list.element)
        }
    }
}

fn stacked(c: &Call<'_>, list: &List, hint: &Shape) -> Result<Value> {
    let length = c.known_size(length(c, list))?;
    let buffer = buffer(c, list, hint)?;
    if length == list.capacity { Ok(buffer) } else { c.slice_dim(buffer, 0, 0..length) }
}

fn concatenated(c: &Call<'_>, list: &List, hint: &Shape) -> Result<Data> {
    let mut hint = list.element.refined(hint);
    if let (0, Some(rows)) = (list.capacity, hint.0.iter_mut().flatten().next()) {
        rows.get_or_insert(0);
    }
    let all = stacked(c, list, &hint)?;
    let [count, rows, ref rest @ ..] = c.dims(all)[..] else { bail!("scalars cannot be concatenated") };
    let lengths = c.full(&Type::new(DType::I64, &[count]), rows)?;
    Ok(vec![Datum::Tensor(c.reshape(all, &[&[count * rows], rest].concat())?), Datum::Tensor(lengths)])
}

/// The rows of one input, stacked in pieces whose lengths another gives.
fn split(c: &Call<'_>, rows: usize, lengths: usize) -> Result<Value> {
    let (rows, lengths) = (c.arg(rows)?, c.ints(lengths)?);
    let length = lengths.first().copied().unwrap_or(0).max(0);
    ensure!(lengths.iter().all(|&other| other == length), "the elements of a list must all have one shape");
    c.reshape(
        rows,
        &[lengths.len(), length as usize]
            .into_iter()
            .chain(c.dims(rows).into_iter().skip(1))
            .collect::<Dims>(),
    )
}

fn corner(c: &Call<'_>, index: Value, buffer: Value) -> Values {
    std::iter::once(index).chain(std::iter::repeat_n(c.scalar_like(index, 0), c.rank(buffer) - 1)).collect()
}

/// One element, or several stacked.
fn get(c: &Call<'_>, list: &List, indices: Value, hint: &Shape) -> Result<Value> {
    let buffer = buffer(c, list, hint)?;
    c.require_below(indices, list.capacity, "an index into the list")?;
    if let Some(length) = list.length {
        c.require(c.lt(indices, length)?, "an index is past the end of the list")?;
    }
    if c.rank(indices) > 0 {
        return take(c, buffer, indices, 0, 0);
    }
    let element = &c.dims(buffer)[1..];
    c.reshape(c.dynamic_slice(buffer, &corner(c, indices, buffer), &[&[1], element].concat())?, element)
}

fn set(c: &Call<'_>, mut list: List, indices: Value, items: Value, grows: bool) -> Result<List> {
    if grows {
        let wanted = super::segments::past_largest(c, indices)?;
        let capacity = list.capacity.max(wanted);
        list = resized(c, list, capacity)?;
    }
    let element: Dims = c.dims(items).into_iter().skip(c.rank(indices)).collect();
    ensure!(
        list.element.admits(&element) && list.dtype == c.dtype(items),
        "a list of {} elements of shape {} cannot hold {}",
        list.dtype,
        list.element,
        c.ty(items)
    );
    let old = buffer(c, &list, &element[..].into())?;
    c.require_below(indices, list.capacity, "an index into the list")?;
    let new = match c.rank(indices) {
        0 => c.dynamic_update_slice(old, expand(c, items, 0)?, &corner(c, indices, old))?,
        _ => scatter_rows(c, old, indices, items, None)?,
    };
    Ok(List { length: list.length, grows: list.grows, ..holding(c, new)? })
}

/// Adds the inputs, element by element.
pub(super) fn total(c: &Call<'_>) -> Result<Datum<Value>> {
    let add = |sum: List, i| match (sum.buffer, list_at(c, i)?) {
        (None, next) => Ok(next),
        (Some(x), next) => Ok(List { buffer: Some(next.buffer.map_or(Ok(x), |y| c.add(x, y))?), ..sum }),
    };
    (1..c.inputs.len()).try_fold(list_at(c, 0)?, add).map(|sum| Datum::List(sum.into()))
}

fn resized(c: &Call<'_>, list: List, capacity: usize) -> Result<List> {
    let extra = capacity.min(1 << 56) as i64 - list.capacity as i64;
    let pad = |buffer| {
        if extra == 0 { Ok(buffer) } else { c.pad_dim(buffer, c.scalar_like(buffer, 0), 0, 0, extra) }
    };
    Ok(List { buffer: list.buffer.map(pad).transpose()?, capacity, length: None, ..list })
}
