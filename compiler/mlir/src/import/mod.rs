//! Turns generic ops into HLO.
//!
//! Types flow forwards from the parameters, and each declared result type is checked against the
//! inferred one. A tuple is the list of its leaves, and a token is an empty tensor. This file walks
//! blocks and closes regions over what they capture; each sibling imports one family of ops.

mod checks;
mod chlo;
mod collective;
mod contraction;
mod control;
mod custom_call;
mod dynamic;
mod normalization;
mod quantized;
mod reduction;
mod shape;
mod sharding;
mod site;
mod tensor;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use xlift_hlo::{
    Builder, Error, Func, Module, Op, Region, Result, Tensor, Type, Value, Values, bail, ensure,
};

use self::collective::Grid;
use self::site::Site;
use crate::ir::{Block, Elements, MAX_NESTING, Operation, Ty, ValueId};
use crate::program::{Function, Source};
use crate::{Check, Program};

/// How many values an import may handle beyond a multiple of the file's own. Specializing and
/// inlining could otherwise take time exponential in the depth of calls.
const SPARE_WORK: usize = 1 << 20;
const WORK_PER_VALUE: usize = 64;

pub(crate) fn import(
    program: &Program<'_>,
    params: &[Type],
    checks: Option<&mut Vec<Check>>,
) -> Result<Module> {
    let types = &program.document.types;
    let mut importer = Importer {
        program,
        values: vec![Values::new(); types.len()],
        callees: FxHashMap::default(),
        distinct: FxHashSet::default(),
        callers: Vec::new(),
        meshes: FxHashMap::default(),
        grid: Grid::default(),
        specializes: matches!(program.sources[..], [Source::Platform(..), ..])
            || !types.iter().all(Ty::is_static),
        inlines: false,
        depth: 0,
        work: SPARE_WORK + WORK_PER_VALUE * types.len(),
        seed: 0,
        checks,
    };
    importer.module(params).map_err(|error| {
        error
            .at(&program.document.origin(program.entry()))
            .or_help("correct the program here, or export it again")
    })
}

struct Importer<'p, 'a> {
    program: &'p Program<'a>,
    /// The leaves of each value, in the function that is being built.
    values: Vec<Values>,
    callees: FxHashMap<(*const Operation<'a>, Vec<Input>, Grid, bool), Region>,
    /// Equal functions share one region. Comparing two copies would take time exponential in the depth of their calls.
    distinct: FxHashSet<Region>,
    callers: Vec<*const Operation<'a>>,
    meshes: FxHashMap<&'p str, std::sync::Arc<xlift_hlo::Mesh>>,
    grid: Grid,
    /// Whether known integers are passed into regions and callees, where they may decide shapes.
    specializes: bool,
    /// Whether calls are inlined, as they are in a region that works on scalars.
    inlines: bool,
    depth: usize,
    work: usize,
    seed: u64,
    checks: Option<&'p mut Vec<Check>>,
}

/// A tensor that enters a region: as a parameter, or as a constant that is made again inside.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Input {
    ty: Type,
    /// Its data, which is a scalar for a splat.
    known: Option<Tensor>,
}

impl Input {
    fn enter(&self, b: &Builder) -> Result<Value> {
        match &self.known {
            Some(data) => constant(b, Elements { ty: self.ty.clone(), data: data.clone() }),
            None => Ok(b.param(self.ty.clone())),
        }
    }
}

/// What some regions use from outside.
struct Closure {
    captured: Vec<ValueId>,
    /// One for each leaf of `captured`.
    inputs: Vec<Input>,
    /// Those of the leaves that must be passed at run time.
    operands: Values,
}

fn constant(b: &Builder, elements: Elements) -> Result<Value> {
    let splat = (elements.data.ty().rank() > 0).then(|| elements.data.splat()).flatten();
    b.broadcast_to(b.constant(splat.unwrap_or(elements.data)), &elements.ty.dims)
}

fn token(b: &Builder) -> Value {
    b.constant(Tensor::zeros(Type::new(xlift_hlo::DType::Bool, &[0])))
}

fn one(value: Value) -> Values {
    [value].into()
}

fn types_of(b: &Builder, values: &[Value]) -> Vec<Type> {
    values.iter().map(|&value| b.ty(value)).collect()
}

impl<'p, 'a> Importer<'p, 'a> {
    fn module(&mut self, params: &[Type]) -> Result<Module> {
        let (program, b) = (self.program, Builder::new());
        let devices = self.read_grid()?;
        b.set_origin(&program.document.origin(program.entry()));
        let inputs = params.iter().map(|ty| b.param(ty.clone())).collect_vec();
        let args = program.sources.iter().map(|source| match *source {
            Source::Param(i) => inputs[i],
            Source::Platform(dtype, index) => b.scalar(dtype, index),
            Source::Token => token(&b),
        });
        let results = self.function(&b, Function::new(program.entry())?, &args.collect_vec())?;
        let results = &results[program.hidden_results..];
        let param_shardings = self.port_shardings(&b, program.params(), &inputs)?;
        let result_shardings = self.port_shardings(&b, program.results(), results)?;
        Ok(Module { main: b.finish(results), devices, param_shardings, result_shardings })
    }

    fn function(&mut self, b: &Builder, function: Function<'p, 'a>, args: &[Value]) -> Result<Values> {
        ensure!(!self.callers.contains(&&raw const *function.op), "a function cannot call itself");
        self.callers.push(function.op);
        let results = self.block(b, function.body, args)?;
        self.callers.pop();
        check_types(b, "returned value", function.results.iter(), &results)?;
        Ok(results)
    }

    /// Adds a block's ops, applied to `args`, and returns what it returns.
    fn block(&mut self, b: &Builder, block: &'p Block<'a>, args: &[Value]) -> Result<Values> {
        ensure!(self.depth < MAX_NESTING, "loops, branches and calls nest more than {MAX_NESTING} deep");
        let Some((last, ops)) = block.ops.split_last().filter(|(last, _)| last.name.ends_with(".return"))
        else {
            bail!("a region must end with a return")
        };
        self.bind(b, "argument", &block.params, args)?;
        let outer = b.origin();
        self.depth += 1;
        for op in ops {
            let origin = self.program.document.origin(op);
            b.set_origin(&origin);
            self.operation(b, op).map_err(|error| error.at(&origin))?;
        }
        self.depth -= 1;
        b.set_origin(&self.program.document.origin(last));
        let results = self.operands(last).map_err(|error| error.at(&b.origin()));
        b.set_origin(&outer);
        results
    }

    fn operation(&mut self, b: &Builder, op: &'p Operation<'a>) -> Result<()> {
        let name = crate::stablehlo_name(op.name).unwrap_or(op.name);
        let operands = self.operands(op)?;
        let site = Site { b, document: &self.program.document, op, name, operands, expressed: false };
        let mut results = self.dispatch(&site)?;
        self.annotate(&site, &mut results)?;
        self.spend(1 + site.operands.len() + results.len())?;
        if op.results.is_empty() {
            return Ok(());
        }
        self.bind(b, "result", &op.results, &results).map_err(|error| error.context(name))
    }

    fn dispatch(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        match site.name {
            "while" => self.while_loop(site),
            "if" | "case" => self.branches(site),
            "func.call" => self.call(site.b, site.text("callee")?, &site.operands),
            "composite" => self.composite(site),
            "map" => self.map(site),
            "chlo.scan" => self.scan(site),
            "async_start" | "sdy.named_computation" => self.block(site.b, site.region(0)?, &site.operands),
            "reduce" | "reduce_window" => self.reduce(site),
            "scatter" => self.scatter(site),
            "select_and_scatter" => self.select_and_scatter(site),
            "sort" => self.sort(site),
            "custom_call" => self.custom_call(site),
            "all_gather"
            | "all_reduce"
            | "all_to_all"
            | "reduce_scatter"
            | "cross-replica-sum"
            | "collective_permute"
            | "collective_broadcast"
            | "collective_reduce" => self.collective(site),
            "replica_id" | "partition_id" => self.device_number(site).map(one),
            "interpreter.run_parallel" => self.run_parallel(site),
            "sdy.manual_computation" => self.manual_computation(site),
            "sdy.sharding_constraint" | "sdy.reshard" => self.sharding_constraint(site),
            "rng" => {
                self.seed += 1;
                tensor::rng(site, self.seed).map(one)
            }
            name if name.starts_with("check.") => self.check(site, name),
            _ if quantized::computes_on_quantized(site) => quantized::import(site),
            _ => tensor::import(site),
        }
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        self.work = self.work.checked_sub(work).ok_or_else(|| {
            Error::new("the program grows too large when its calls are specialized and inlined")
                .help("use a loop in place of repeated calls")
        })?;
        Ok(())
    }

    fn operands(&self, op: &Operation<'a>) -> Result<Values> {
        let mut leaves = Values::new();
        for &operand in &op.operands {
            let bound = &self.values[operand.index()];
            ensure!(
                bound.len() == self.program.document.ty(operand).leaf_count(),
                "an operand is defined outside the function"
            );
            ensure!(leaves.len() <= self.work, "the operands hold too many tensors");
            leaves.extend(bound);
        }
        Ok(leaves)
    }

    fn bind(&mut self, b: &Builder, role: &str, ids: &[ValueId], mut leaves: &[Value]) -> Result<()> {
        let document = &self.program.document;
        check_types(b, role, ids.iter().map(|&id| document.ty(id)), leaves)?;
        for &id in ids {
            let (own, rest) = leaves.split_at(document.ty(id).leaf_count());
            (self.values[id.index()], leaves) = (own.into(), rest);
        }
        Ok(())
    }

    /// The data of a constant or a splat, and while specializing, of any small integer that can be computed.
    fn literal(&self, b: &Builder, value: Value) -> Option<Tensor> {
        let func = b.func();
        let node = func.producer(value)?;
        match &node.op {
            Op::Constant(tensor) => Some(tensor.clone()),
            Op::Broadcast { mapping, .. } if mapping.is_empty() => {
                let Op::Constant(scalar) = &func.producer(node.operands[0])?.op else { return None };
                Some(scalar.clone())
            }
            _ => None,
        }
        .or_else(|| self.shape_value(b, value))
    }

    fn shape_value(&self, b: &Builder, value: Value) -> Option<Tensor> {
        let ty = self.specializes.then(|| b.ty(value))?;
        let is_shape = ty.dtype.is_integer() && ty.rank() <= 1 && ty.count() <= xlift_hlo::MAX_RANK;
        is_shape.then(|| b.evaluate(value))?
    }

    fn closure(&mut self, b: &Builder, blocks: &[Block<'a>]) -> Result<Closure> {
        fn visit(block: &Block<'_>, limit: usize, captured: &mut Vec<ValueId>) {
            for op in &block.ops {
                captured.extend(op.operands.iter().filter(|operand| operand.index() < limit));
                op.regions.iter().for_each(|region| visit(region, limit, captured));
            }
        }
        let mut captured = Vec::new();
        blocks.iter().for_each(|block| visit(block, block.first_value, &mut captured));
        captured.sort_unstable();
        captured.dedup();
        let (mut inputs, mut operands) = (Vec::new(), Values::new());
        for &leaf in captured.iter().flat_map(|id| &self.values[id.index()]) {
            let known = self.literal(b, leaf);
            operands.extend(known.is_none().then_some(leaf));
            inputs.push(Input { ty: b.ty(leaf), known });
        }
        self.spend(inputs.len())?;
        Ok(Closure { captured, inputs, operands })
    }

    /// Builds a block as a function of `params` and then of the closure's operands. If it `carries`
    /// those, it also returns them after its own results.
    fn close(
        &mut self,
        outer: &Builder,
        block: &'p Block<'a>,
        params: Vec<Type>,
        closure: &Closure,
        carries: bool,
    ) -> Result<Func> {
        let b = Builder::new();
        b.set_origin(&outer.origin());
        let args = params.into_iter().map(|ty| b.param(ty)).collect_vec();
        let mut inputs = closure.inputs.iter();
        let mut hidden = Vec::with_capacity(closure.captured.len());
        for id in &closure.captured {
            let leaves = &mut self.values[id.index()];
            let inner =
                inputs.by_ref().take(leaves.len()).map(|input| input.enter(&b)).collect::<Result<_>>()?;
            hidden.push(std::mem::replace(leaves, inner));
        }
        let mut results = self.block(&b, block, &args)?;
        closure.captured.iter().zip(hidden).for_each(|(id, leaves)| self.values[id.index()] = leaves);
        if carries {
            results.extend(&b.func().params()[args.len()..]);
        }
        Ok(b.finish(&results))
    }
}

fn check_types<'t>(
    b: &Builder,
    role: &str,
    declared: impl Iterator<Item = &'t Ty>,
    values: &[Value],
) -> Result<()> {
    let mut leaves = SmallVec::<&Ty, 4>::new();
    for ty in declared {
        ty.collect_leaves(&mut leaves);
        ensure!(leaves.len() <= values.len(), "there are {} {role}s, but more are declared", values.len());
    }
    ensure!(
        leaves.len() == values.len(),
        "there are {} {role}s, but {} are declared",
        values.len(),
        leaves.len()
    );
    let func = b.func();
    for (i, (declared, &value)) in leaves.into_iter().zip(values).enumerate() {
        let actual = func.ty(value);
        ensure!(declared.accepts(actual), "{role} {i} is {actual}, but it is declared as {declared}");
    }
    Ok(())
}
