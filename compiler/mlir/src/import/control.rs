//! Loops, branches and calls.

use itertools::Itertools;
use xlift_hlo::{Builder, DType, Dims, Func, Op, Region, Result, Type, Value, Values};

use super::site::Site;
use super::{Importer, Input, chlo, one, types_of};
use crate::program::Function;

impl<'p, 'a> Importer<'p, 'a> {
    pub(super) fn while_loop(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, state) = (site.b, &site.operands);
        let closure = self.closure(b, &site.op.regions)?;
        let cond = self.close(b, site.region(0)?, types_of(b, state), &closure, false)?.into();
        let body = self.close(b, site.region(1)?, types_of(b, state), &closure, true)?.into();
        let results = b.push(Op::While { cond, body }, &[&state[..], &closure.operands].concat())?;
        Ok(results[..state.len()].into())
    }

    pub(super) fn branches(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, [mut index], blocks) = (site.b, site.operands()?, &site.op.regions);
        if site.name == "if" {
            if b.dtype(index) != DType::Bool || blocks.len() != 2 {
                return Err(site.error("there must be a condition of type i1, and two branches"));
            }
            index = b.convert(b.not(index)?, DType::I32)?;
        }
        // The branch for another platform may hold ops that exist only there.
        if let Some(&[chosen]) = self.shape_value(b, index).and_then(|index| index.to_integers()).as_deref() {
            let last = blocks.len().saturating_sub(1);
            return self.block(b, site.region(usize::try_from(chosen).map_or(last, |i| i.min(last)))?, &[]);
        }
        let closure = self.closure(b, blocks)?;
        let mut branches = Vec::with_capacity(blocks.len());
        for block in blocks {
            branches.push(self.close(b, block, Vec::new(), &closure, false)?.into());
        }
        b.push(Op::Case(branches), &[&[index], &closure.operands[..]].concat())
    }

    pub(super) fn call(&mut self, b: &Builder, name: &str, args: &[Value]) -> Result<Values> {
        let inputs = args.iter().map(|&x| Input { ty: b.ty(x), known: self.shape_value(b, x) }).collect_vec();
        let passed: Values =
            args.iter().zip(&inputs).filter(|(_, input)| input.known.is_none()).map(|(&x, _)| x).collect();
        let callee = self.callee(name, inputs)?;
        if self.inlines {
            self.spend(callee.nodes().len())?;
            b.inline(&callee, &passed)
        } else {
            b.push(Op::Call(callee), &passed)
        }
    }

    /// Imports a function once for each signature.
    pub(super) fn callee(&mut self, name: &str, inputs: Vec<Input>) -> Result<Region> {
        let function = Function::new(self.program.symbol(name)?)?;
        let key = (&raw const *function.op, inputs, self.grid, self.inlines);
        if let Some(callee) = self.callees.get(&key) {
            return Ok(callee.clone());
        }
        let b = Builder::new();
        b.set_origin(&self.program.document.origin(function.op));
        let mut args = key.1.iter().map(|input| input.enter(&b)).collect::<Result<Values>>()?;
        self.annotate_ports(&b, &function.param_ports()?, &mut args)?;
        let mut results = self.function(&b, function, &args).map_err(|error| in_call(error, name))?;
        self.annotate_ports(&b, &function.result_ports()?, &mut results)?;
        let callee = Region::from(b.finish(&results));
        let callee = self.distinct.get(&callee).cloned().unwrap_or(callee);
        self.distinct.insert(callee.clone());
        self.callees.insert(key, callee.clone());
        Ok(callee)
    }

    pub(super) fn composite(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        if let Some(name) = site.text("name")?.strip_prefix("chlo.")
            && let Some(results) = chlo::named(site, name, site.structure("composite_attributes"))?
        {
            return Ok(results);
        }
        self.call(site.b, site.text("decomposition")?, &site.operands)
    }

    pub(super) fn map(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, inputs) = (site.b, &site.operands);
        let shape = b.ty(site.first(1)?.0[0]);
        let scalars = inputs.iter().map(|&x| Type::scalar(b.dtype(x))).collect();
        let (body, captured) = self.scalar_region(site, 0, scalars)?;
        let is_scalar = |value| body.dims(value).is_empty();
        if inputs.iter().any(|&x| b.dims(x) != shape.dims) || !matches!(body.results(), &[x] if is_scalar(x))
        {
            return Err(site.error("the operands must have one shape, and the region must return one scalar"));
        }
        let elementwise = body.nodes().iter().all(|node| matches!(node.op, Op::Map(_) | Op::Constant(_)));
        if elementwise && body.values().all(is_scalar) {
            let results =
                b.rewrite(&body, &[&inputs[..], &captured].concat(), |node, operands| match node.op {
                    Op::Map(op) => b.map(op, operands).map(one),
                    _ => b.push(node.op.clone(), operands),
                })?;
            return b.broadcast_to(results[0], &shape.dims).map(one);
        }
        let flat = inputs.iter().map(|&x| b.reshape(x, &[shape.count()])).collect::<Result<Values>>()?;
        let sweep = Sweep { dim: 0, length: shape.count(), reverse: false };
        b.reshape(sweep.run(b, &body, &flat, &[], &captured)?[0], &shape.dims).map(one)
    }

    pub(super) fn scan(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, dim) = (site.b, site.size("dimension")?);
        let (inputs, carries) =
            site.first(site.dims("operandSegmentSizes")?.first().copied().unwrap_or(0))?;
        let lengths = inputs.iter().map(|&x| b.dims(x).get(dim).copied());
        let Ok(Some(length)) = lengths.chain(site.size("scan_dim_size").ok().map(Some)).all_equal_value()
        else {
            return Err(site.error(format!("the inputs must agree on the size of dimension {dim}")));
        };
        let mut params = types_of(b, &site.operands);
        params[..inputs.len()].iter_mut().for_each(|ty| _ = ty.dims.remove(dim));
        let closure = self.closure(b, &site.op.regions)?;
        let body = self.close(b, site.region(0)?, params, &closure, false)?;
        let outputs = body.results().len().checked_sub(carries.len());
        if outputs.is_none_or(|count| body.result_types().take(count).any(|ty| ty.rank() < dim)) {
            return Err(site.error("the region must return a slice of each output, and then each carry"));
        }
        Sweep { dim, length, reverse: site.flag("is_reverse") }.run(
            b,
            &body,
            inputs,
            carries,
            &closure.operands,
        )
    }
}

/// Names the callee in an error about its signature. An error inside it already has its own place.
fn in_call(error: xlift_hlo::Error, name: &str) -> xlift_hlo::Error {
    if error.origin().is_known() { error } else { error.context(format_args!("call of @{name}")) }
}

/// A loop over the slices of tensors along one dimension.
struct Sweep {
    dim: usize,
    length: usize,
    reverse: bool,
}

impl Sweep {
    /// `body` takes a slice of each input, the carries and the captured values. It returns a slice of
    /// each output and the next carries. The results are the outputs and the last carries.
    fn run(
        &self,
        b: &Builder,
        body: &Func,
        inputs: &[Value],
        carries: &[Value],
        captured: &[Value],
    ) -> Result<Values> {
        let outputs = body.results().len() - carries.len();
        let blank = |ty: &Type| b.full(&ty.with_dims(&self.with_size(&ty.dims, self.length)), 0);
        let mut state = body.result_types().take(outputs).map(blank).collect::<Result<Values>>()?;
        state.extend(carries);
        let changing = state.len();
        if self.length == 0 {
            return Ok(state);
        }
        state.extend(inputs.iter().chain(captured).copied().chain([b.scalar(DType::I64, 0)]));
        let counter = state.len() - 1;
        let step = |b: &Builder, state: &[Value]| {
            let count = state[counter];
            let index =
                if self.reverse { b.sub(b.scalar_like(count, self.length - 1), count)? } else { count };
            let zero = b.scalar_like(count, 0);
            let starts =
                |x| -> Values { (0..b.rank(x)).map(|d| if d == self.dim { index } else { zero }).collect() };
            let (inputs, captured) = state[changing..counter].split_at(inputs.len());
            let read = |(&x, ty): (&Value, &Type)| {
                b.reshape(b.dynamic_slice(x, &starts(x), &self.with_size(&ty.dims, 1))?, &ty.dims)
            };
            let slices = inputs.iter().zip(body.param_types()).map(read).collect::<Result<Values>>()?;
            let mut next = b.inline(body, &[&slices, &state[outputs..changing], captured].concat())?;
            for (slice, &whole) in next.iter_mut().zip(&state[..outputs]) {
                let update = b.reshape(*slice, &self.with_size(&b.dims(*slice), 1))?;
                *slice = b.dynamic_update_slice(whole, update, &starts(whole))?;
            }
            next.extend(
                state[changing..counter].iter().copied().chain([b.add(count, b.scalar_like(count, 1))?]),
            );
            Ok(next)
        };
        let more = |b: &Builder, state: &[Value]| b.lt(state[counter], b.scalar(DType::I64, self.length));
        Ok(b.while_loop(&state, more, step)?[..changing].into())
    }

    fn with_size(&self, slice: &[usize], size: usize) -> Dims {
        let mut dims = Dims::from(slice);
        dims.insert(self.dim, size);
        dims
    }
}
