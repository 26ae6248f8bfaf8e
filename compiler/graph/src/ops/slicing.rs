//! Slices. A slice's size must be known at compile time, but its start need not be.

use std::iter::repeat_n;

use itertools::izip;
use xlift_hlo::{DType, Dims, PadDim, Result, SliceDim, Type, Value, Values, bail, ensure};

use super::shape::elements;
use super::{OpDef, one};
use crate::lower::{Call, axis_of};

pub(super) const OPS: &[OpDef] = &[
    one("Slice", slice),
    one("StridedSlice", |c| c.arg(0).and_then(|x| Strided::new(c, &c.dims(x))?.read(c, x))),
    one("StridedSliceGrad", |c| {
        let (dims, gradient) = (c.sizes(0)?, c.arg(4)?);
        let strided = Strided::new(c, &dims)?;
        strided.replace_window(
            c,
            c.full(&Type::new(c.dtype(gradient), &dims), 0)?,
            strided.spread(c, gradient)?,
        )
    }),
    one("TensorStridedSliceUpdate", |c| assign_slice(c, c.arg(0)?)),
];

fn slice(c: &Call<'_>) -> Result<Value> {
    let ([x, begin], sizes) = (c.args()?, c.ints(2)?);
    let dims = c.dims(x);
    ensure!(
        c.dims(begin)[..] == [dims.len()] && sizes.len() == dims.len(),
        "each dimension needs a start and a size"
    );
    if c.evaluate(begin).is_some() {
        let range = |(start, size, dim): (usize, i64, usize)| {
            start..usize::try_from(size).map_or(dim, |size| start + size)
        };
        return c.slice(x, izip!(c.sizes(1)?, sizes, dims).map(range));
    }
    let starts = elements(c, begin)?;
    let size = |(&start, size, &dim): (&Value, i64, &usize)| {
        usize::try_from(size).or_else(|_| c.known_size(start).map(|start| dim.saturating_sub(start)))
    };
    let sizes = izip!(&starts, sizes, &dims).map(size).collect::<Result<Dims>>()?;
    let part = c.dynamic_slice(x, &starts, &sizes)?;
    izip!(starts, dims, sizes)
        .try_for_each(|(start, dim, size)| c.require_below(start, dim - size + 1, "a start"))?;
    Ok(part)
}

/// `x` with input 4 in the slice that inputs 1 to 3 give.
pub(super) fn assign_slice(c: &Call<'_>, x: Value) -> Result<Value> {
    Strided::new(c, &c.dims(x))?.write(c, x, c.arg(4)?)
}

/// An index, or one end of a range.
#[derive(Clone, Copy)]
enum Bound {
    Known(i64),
    /// An `I64` scalar.
    Varying(Value),
}

impl Bound {
    fn all(c: &Call<'_>, input: usize) -> Result<Vec<Self>> {
        if c.evaluate(c.arg(input)?).is_some() {
            return Ok(c.ints(input)?.into_iter().map(Self::Known).collect());
        }
        let bound = |x| match c.evaluate(x) {
            Some(known) => Ok(Self::Known(known.get(0).to_f64() as i64)),
            None => c.convert(x, DType::I64).map(Self::Varying),
        };
        elements(c, c.arg(input)?)?.into_iter().map(bound).collect()
    }

    /// Counts a negative bound from the end of a dimension, and clamps it.
    fn placed(self, c: &Call<'_>, size: i64, [low, high]: [i64; 2]) -> Result<Self> {
        Ok(match self {
            Self::Known(i) => Self::Known((if i < 0 { i + size } else { i }).clamp(low, high)),
            Self::Varying(i) => {
                Self::Varying(c.formula([i], |[i]| i.lt(0).select(i + size, i).max(low).min(high))?)
            }
        })
    }

    fn value(self, c: &Call<'_>) -> Value {
        match self {
            Self::Known(i) => c.scalar(DType::I64, i),
            Self::Varying(i) => i,
        }
    }
}

/// What `x[…]` selects, as inputs 1 to 3 and the masks give it: fixed ranges of a window that may move.
#[derive(Default)]
struct Strided {
    window: Dims,
    /// The dimensions in which the window is not all of `x`, and where it begins in them.
    starts: Vec<(usize, Value)>,
    /// With positive strides.
    ranges: Vec<SliceDim>,
    reversed: Dims,
    /// The result's, with new axes added and indexed ones removed.
    dims: Dims,
}

impl Strided {
    fn new(c: &Call<'_>, dims: &[usize]) -> Result<Self> {
        let (begin, end, strides) = (Bound::all(c, 1)?, Bound::all(c, 2)?, c.ints(3)?);
        ensure!(strides.len() < 63, "a slice has at most 62 entries");
        ensure!(
            begin.len() == strides.len() && end.len() == strides.len(),
            "begin, end and strides differ in length"
        );
        let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
        let [open_start, open_end, ellipsis, new_axis, indexed] =
            masks.map(|name| c.node.attrs.get::<i64>(name).unwrap_or(0) & ((1 << strides.len()) - 1));
        ensure!(ellipsis.count_ones() <= 1, "a slice may have one ellipsis");
        let Some(skipped) =
            dims.len().checked_sub(strides.len() - (ellipsis | new_axis).count_ones() as usize)
        else {
            bail!("the slice has more entries than the shape {dims:?}")
        };

        let mut this = Self { window: dims.into(), ..Self::default() };
        for (i, stride) in strides.into_iter().enumerate() {
            let (has, d) = (|mask: i64| mask >> i & 1 == 1, this.ranges.len());
            if has(ellipsis) {
                this.keep(&dims[d..d + skipped]);
            } else if has(new_axis) {
                this.dims.push(1);
            } else if has(indexed) {
                this.index(c, d, begin[i])?;
            } else {
                this.cut(
                    c,
                    d,
                    [(!has(open_start)).then(|| begin[i]), (!has(open_end)).then(|| end[i])],
                    stride,
                )?;
            }
        }
        this.keep(&dims[this.ranges.len()..]);
        Ok(this)
    }

    fn keep(&mut self, sizes: &[usize]) {
        self.ranges.extend(sizes.iter().map(|&size| SliceDim::from(0..size)));
        self.dims.extend(sizes);
    }

    fn index(&mut self, c: &Call<'_>, d: usize, index: Bound) -> Result<()> {
        let size = self.window[d];
        let start = match index {
            Bound::Known(i) if let Ok(start) = axis_of(i, size) => start,
            Bound::Known(i) => bail!("the index {i} is outside dimension {d}, of size {size}"),
            Bound::Varying(_) => {
                let start = index.placed(c, size as i64, [-1, size as i64])?.value(c);
                c.require_below(start, size, "an index")?;
                self.starts.push((d, start));
                self.window[d] = 1;
                0
            }
        };
        self.ranges.push((start..start + 1).into());
        Ok(())
    }

    /// Adds `begin:end:stride` as Python means it.
    fn cut(&mut self, c: &Call<'_>, d: usize, bounds: [Option<Bound>; 2], stride: i64) -> Result<()> {
        ensure!(stride != 0, "a stride cannot be zero");
        // Going backwards, the elements lie after `end`, up to and including `begin`.
        let (size, back) = (self.window[d] as i64, i64::from(stride < 0));
        let (limits, [low, high]) =
            ([-back, size - back], if stride < 0 { [bounds[1], bounds[0]] } else { bounds });
        let place = |bound: Option<Bound>, open| {
            bound.map_or(Ok(Bound::Known(open)), |bound| bound.placed(c, size, limits))
        };
        let (start, span) = match (place(low, limits[0])?, place(high, limits[1])?) {
            (Bound::Known(low), Bound::Known(high)) => ((low + back) as usize, (high - low).max(0) as usize),
            (low, high) => {
                self.window[d] = c.known_size(c.sub(high.value(c), low.value(c))?)?;
                self.starts.push((d, c.formula([low.value(c)], |[low]| low + back)?));
                (0, self.window[d])
            }
        };
        let step = (stride.unsigned_abs() as usize).min(span.max(1));
        let count = span.div_ceil(step);
        let length = (count * step + 1).saturating_sub(step);
        let start = if stride < 0 { start + span - length } else { start };
        self.reversed.extend((stride < 0).then_some(d));
        self.ranges.push(SliceDim { start, limit: start + length, stride: if count > 1 { step } else { 1 } });
        self.dims.push(count);
        Ok(())
    }

    fn corner(&self, c: &Call<'_>) -> Values {
        let mut corner = Values::from_iter(repeat_n(c.scalar(DType::I64, 0), self.window.len()));
        self.starts.iter().for_each(|&(d, start)| corner[d] = start);
        corner
    }

    fn window_of(&self, c: &Call<'_>, x: Value) -> Result<Value> {
        if self.starts.is_empty() { Ok(x) } else { c.dynamic_slice(x, &self.corner(c), &self.window) }
    }

    fn replace_window(&self, c: &Call<'_>, x: Value, window: Value) -> Result<Value> {
        if self.starts.is_empty() { Ok(window) } else { c.dynamic_update_slice(x, window, &self.corner(c)) }
    }

    fn read(&self, c: &Call<'_>, x: Value) -> Result<Value> {
        let part = c.slice(self.window_of(c, x)?, self.ranges.iter().copied())?;
        c.reshape(c.reverse(part, &self.reversed)?, &self.dims)
    }

    fn oriented(&self, c: &Call<'_>, part: Value) -> Result<Value> {
        let sizes: Dims =
            self.ranges.iter().map(|range| (range.limit - range.start).div_ceil(range.stride)).collect();
        c.reverse(c.reshape(c.broadcast_to(part, &self.dims)?, &sizes)?, &self.reversed)
    }

    /// Puts `part` in its place in a window of zeros.
    fn spread(&self, c: &Call<'_>, part: Value) -> Result<Value> {
        let around = |(range, &size): (&SliceDim, &usize)| PadDim {
            low: range.start as i64,
            high: (size - range.limit) as i64,
            interior: range.stride - 1,
        };
        c.pad(
            self.oriented(c, part)?,
            c.scalar_like(part, 0),
            self.ranges.iter().zip(&self.window).map(around),
        )
    }

    fn write(&self, c: &Call<'_>, x: Value, part: Value) -> Result<Value> {
        if self.ranges.iter().any(|range| range.stride > 1) {
            let is_written = self.spread(c, c.scalar(DType::Bool, true))?;
            return self.replace_window(
                c,
                x,
                c.select(is_written, self.spread(c, part)?, self.window_of(c, x)?)?,
            );
        }
        let start = |(corner, range): (Value, &SliceDim)| c.add(corner, c.scalar_like(corner, range.start));
        let starts = self.corner(c).into_iter().zip(&self.ranges).map(start).collect::<Result<Values>>()?;
        c.dynamic_update_slice(x, self.oriented(c, part)?, &starts)
    }
}
