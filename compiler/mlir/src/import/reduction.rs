//! The ops whose regions combine or compare scalars.
//!
//! HLO's regions are closed and work in their operands' types. So an operand is first converted to
//! the type that the region declares, and a captured scalar rides along as one more operand.

use itertools::Itertools;
use xlift_hlo::{Builder, Func, IndexingDims, Op, Region, Result, Type, Value, Values};

use super::site::Site;
use super::{Importer, contraction, quantized, tensor};
use crate::ir::{Attribute, Ty};

/// A region on `n` totals and `n` elements, and the scalars from outside that follow those.
pub(super) struct Combiner {
    func: Func,
    captured: Values,
}

impl<'p, 'a> Importer<'p, 'a> {
    /// Builds a region on scalars, and returns what must be passed to it after `params`.
    pub(super) fn scalar_region(
        &mut self,
        site: &Site<'_, 'p, 'a>,
        index: usize,
        params: Vec<Type>,
    ) -> Result<(Func, Values)> {
        let block = site.region(index)?;
        let closure = self.closure(site.b, std::slice::from_ref(block))?;
        let outer = std::mem::replace(&mut self.inlines, true);
        let func = self.close(site.b, block, params, &closure, false)?;
        self.inlines = outer;
        Ok((func, closure.operands))
    }

    /// A function that a custom call names, as a region on scalars.
    pub(super) fn called_region(&mut self, site: &Site<'_, 'p, 'a>, params: Vec<Type>) -> Result<Region> {
        let names = site.fields().required("called_computations", "a list", Attribute::as_array)?;
        let name =
            names.first().and_then(Attribute::as_str).ok_or_else(|| site.error("no function is named"))?;
        let outer = std::mem::replace(&mut self.inlines, true);
        let callee =
            self.callee(name, params.into_iter().map(|ty| super::Input { ty, known: None }).collect())?;
        self.inlines = outer;
        Ok(callee)
    }

    /// The combiner in region `index`, which reduces values of the same element types as `like`.
    pub(super) fn combiner(
        &mut self,
        site: &Site<'_, 'p, 'a>,
        index: usize,
        like: &[Value],
    ) -> Result<Combiner> {
        let params = scalars(site.b, like.iter().chain(like));
        let (func, captured) = self.scalar_region(site, index, params)?;
        Ok(Combiner { func, captured })
    }

    pub(super) fn reduce(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, n) = (site.b, site.operands.len().div_ceil(2).max(1));
        let (inputs, starts) = (promoted(site, 0, 0..n)?, promoted(site, 0, n..2 * n)?);
        let combiner = self.combiner(site, 0, &inputs)?;
        let operands = [&combiner.extend(b, &inputs)?[..], &starts, &combiner.captured].concat();
        let combiner = combiner.into_region(b)?;
        let op = if site.name == "reduce" {
            Op::Reduce { dims: site.dims("dimensions")?, combiner }
        } else {
            let steps =
                [site.dims("window_strides")?, site.dims("base_dilations")?, site.dims("window_dilations")?];
            let (sizes, padding) = (site.dims("window_dimensions")?, site.fields().ints("padding")?);
            Op::ReduceWindow { window: contraction::window(site, &sizes, steps, &padding)?, combiner }
        };
        Ok(b.push(op, &operands)?[..n].into())
    }

    pub(super) fn scatter(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, n) = (site.b, (site.operands.len() / 2).max(1));
        let (inputs, updates) = (promoted(site, 0, 0..n)?, promoted(site, 0, n + 1..2 * n + 1)?);
        let combiner = self.combiner(site, 0, &inputs)?;
        let operands =
            [&combiner.extend(b, &inputs)?, &site.operands[n..=n], &combiner.extend(b, &updates)?].concat();
        let names = IndexingDims::SCATTER_FIELDS;
        let dims = tensor::indexing_dims(site.structure("scatter_dimension_numbers"), names)?;
        Ok(b.push(Op::Scatter { dims, combiner: combiner.into_region(b)? }, &operands)?[..n].into())
    }

    pub(super) fn select_and_scatter(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, [x, _, _]) = (site.b, site.operands()?);
        let (source, start) = (promoted(site, 1, 1..2)?[0], promoted(site, 1, 2..3)?[0]);
        let (func, captured) = self.scalar_region(site, 0, scalars(b, [&x, &x]))?;
        let mut select = Combiner { func, captured }.closed(site)?;
        let (narrow, wide) = (b.dtype(x), b.dtype(source));
        if narrow != wide {
            select = b.region(scalars(b, [&source, &source]), |b, pair| {
                b.inline(&select, &[b.convert(pair[0], narrow)?, b.convert(pair[1], narrow)?])
            })?;
        }
        let combiner = self.combiner(site, 1, &[source])?.closed(site)?;
        let mut sizes = site.dims("window_dimensions")?;
        if sizes.is_empty() {
            sizes.resize(b.rank(x), 1);
        }
        let steps = [site.dims("window_strides")?, Default::default(), Default::default()];
        let window = contraction::window(site, &sizes, steps, &site.fields().ints("padding")?)?;
        b.push(Op::SelectAndScatter { window, select, combiner }, &[b.convert(x, wide)?, source, start])
    }

    pub(super) fn sort(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, inputs) = (site.b, &site.operands);
        let rank = b.rank(site.first(1)?.0[0]) as i64;
        let dim = site.fields().optional("dimension", "an integer", Attribute::as_int)?.unwrap_or(-1);
        let dim = site.sizes(&[if (-rank..0).contains(&dim) { dim + rank } else { dim }])?[0];
        let (func, captured) = self.scalar_region(site, 0, pairs(b, inputs))?;
        let less = Combiner { func, captured };
        let operands = less.extend(b, inputs)?;
        let less = if less.captured.is_empty() {
            less.func.into()
        } else {
            b.region(pairs(b, &operands), |b, args| {
                let (own, riders) = args.split_at(2 * inputs.len());
                b.inline(&less.func, &own.iter().chain(riders.iter().step_by(2)).copied().collect_vec())
            })?
        };
        Ok(b.push(Op::Sort { dim, less }, &operands)?[..inputs.len()].into())
    }
}

impl Combiner {
    /// `tensors`, and each captured scalar spread over their shape.
    fn extend(&self, b: &Builder, tensors: &[Value]) -> Result<Values> {
        let spread = |&x: &Value| {
            xlift_hlo::ensure!(b.rank(x) == 0, "a region on scalars cannot use {} from outside", b.ty(x));
            b.broadcast_to(x, &b.dims(tensors[0]))
        };
        tensors.iter().copied().map(Ok).chain(self.captured.iter().map(spread)).collect()
    }

    /// The region for extended operands, which hands each captured scalar on unchanged.
    fn into_region(self, b: &Builder) -> Result<Region> {
        if self.captured.is_empty() {
            return Ok(self.func.into());
        }
        let n = (self.func.params().len() - self.captured.len()) / 2;
        let half = self.func.param_types().take(n).cloned().chain(scalars(b, &self.captured));
        b.region(half.clone().chain(half), |b, args| {
            let (totals, elements) = args.split_at(args.len() / 2);
            let results = b.inline(&self.func, &[&totals[..n], &elements[..n], &totals[n..]].concat())?;
            Ok([&results, &totals[n..]].concat())
        })
    }

    /// The region of an op that has no room for more operands.
    pub fn closed(self, site: &Site<'_, '_, '_>) -> Result<Region> {
        match self.captured[..] {
            [] => Ok(self.func.into()),
            _ => Err(site.error("this region may use only constants from outside")),
        }
    }
}

pub(super) fn scalars<'v>(b: &Builder, values: impl IntoIterator<Item = &'v Value>) -> Vec<Type> {
    values.into_iter().map(|&x| Type::scalar(b.dtype(x))).collect()
}

/// The parameters of a comparator: a left and a right scalar of each operand.
pub(super) fn pairs(b: &Builder, values: &[Value]) -> Vec<Type> {
    scalars(b, values.iter().flat_map(|x| [x, x]))
}

/// Some operands, in the element types of the first parameters of a region.
pub(super) fn promoted(
    site: &Site<'_, '_, '_>,
    region: usize,
    operands: std::ops::Range<usize>,
) -> Result<Values> {
    let (values, params) = (site.first(operands.end)?.0, &site.region(region)?.params);
    if params.len() < operands.len() {
        return Err(site.error("the region has too few parameters"));
    }
    let promote = |(i, &param)| {
        let (from, to): (&Ty, &Ty) = (site.operand_ty(i)?, site.document.ty(param));
        let (narrow, wide) = (from.dtype()?, to.dtype()?);
        let same_kind = narrow.kind() == wide.kind() || narrow.is_integer() && wide.is_integer();
        if !same_kind || narrow.bits() > wide.bits() {
            return Err(site.error(format!("the region takes {to}, to which {from} cannot be promoted")));
        }
        quantized::convert(site.b, values[i], from, to)
    };
    operands.zip(params).map(promote).collect()
}
