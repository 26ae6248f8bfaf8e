//! Rebuilds a function out of what a lowering has.
//!
//! Afterwards every vector fits one register, and an operation that the lowering lacks is spelled with
//! ones that it has. A vector of two 32-bit lanes is the low half of a register whose other half is unspecified.

mod arithmetic;
mod convert;
mod lanes;
mod memory;
mod narrow;

use std::cell::{Cell, RefCell};
use std::iter::repeat_n;

use smallvec::SmallVec;

use super::dump;
use super::prune::prune;
use crate::kir::{Builder, Carried, Control, Function, Mem, Op, Region, Ty, Value};

/// What a lowering can do on its machine.
#[derive(Clone, Copy)]
pub struct Abilities {
    /// Whether it is the wide lowering, and not Cranelift.
    pub wide: bool,
    pub fma: bool,
    /// Whether lanes can be picked by indices in a register.
    pub permute: bool,
    /// Whether it has registers for [long](Ty::long) vectors.
    pub long: bool,
}

impl Abilities {
    pub fn vector_bytes(self) -> usize {
        if self.wide { 32 } else { 16 }
    }
}

pub fn legalize(mut function: Function, abilities: Abilities) -> Function {
    for choice in function.insts.iter_mut().filter(|inst| inst.op == Op::IfFused) {
        choice.args.remove(usize::from(abilities.fma));
    }
    prune(&mut function);
    dump("kir", &function);
    let mut legal = rebuild(&function, abilities);
    prune(&mut legal);
    dump("legal", &legal);
    legal
}

fn rebuild(function: &Function, abilities: Abilities) -> Function {
    let params: Vec<Ty> = function.params.iter().map(|param| param.ty()).collect();
    let legal = Builder::function(&function.name, &params, function.result, |b, params| {
        let rebuild = Rebuild {
            legal: Legal { b, abilities },
            source: function,
            next: Cell::new(0),
            parts: RefCell::new(vec![Parts::new(); function.insts.len()]),
        };
        function.params.iter().zip(params).for_each(|(&old, &new)| rebuild.set(old, [new].into()));
        rebuild.until_marker();
    });
    Function { stack_bytes: function.stack_bytes, ..legal }
}

/// The registers that hold one value, from its first lanes to its last.
type Parts = SmallVec<Value, 4>;

/// Builds legal instructions.
#[derive(Clone, Copy)]
struct Legal<'a> {
    b: &'a Builder,
    abilities: Abilities,
}

impl Legal<'_> {
    /// The type of each register that holds a value of type `ty`.
    fn part(self, ty: Ty) -> Ty {
        ty.with_lanes(ty.lanes() / self.count(ty))
    }

    fn count(self, ty: Ty) -> usize {
        if ty.is_long() && self.abilities.long {
            1
        } else {
            ty.bytes().div_ceil(self.abilities.vector_bytes())
        }
    }

    /// Computes a vector one lane at a time.
    fn each_lane(self, lanes: usize, lane: impl FnMut(usize) -> Value) -> Value {
        self.build(&(0..lanes).map(lane).collect::<SmallVec<Value, 8>>())
    }

    /// The same lanes, in vectors of another length.
    fn regroup(self, parts: &[Value], lanes: usize) -> Parts {
        let had = parts[0].lanes();
        if lanes > had {
            let pairs: Parts = parts.chunks(2).map(|pair| self.b.concat(pair[0], pair[1])).collect();
            return self.regroup(&pairs, lanes);
        }
        if lanes == had {
            return parts.into();
        }
        let pieces = |&part| (0..had).step_by(lanes).map(move |start| self.b.slice(part, start, lanes));
        parts.iter().flat_map(pieces).collect()
    }
}

struct Rebuild<'a> {
    legal: Legal<'a>,
    source: &'a Function,
    /// The position in the source's order.
    next: Cell<usize>,
    parts: RefCell<Vec<Parts>>,
}

impl Rebuild<'_> {
    /// Rebuilds instructions up to the marker that ends the current body, and steps over that.
    fn until_marker(&self) {
        while let Some(&value) = self.source.order.get(self.next.replace(self.next.get() + 1)) {
            match self.source.op(value) {
                Op::Middle(_) | Op::End(_) => return,
                Op::Begin(region) => self.region(region),
                _ => self.set(value, self.instruction(value)),
            }
        }
    }

    /// Steps past one of a region's markers, unless that has happened. The builder leaves out a body that it
    /// finds never to run.
    fn skip_past(&self, marker: Op) {
        let rest = &self.source.order[self.next.get() - 1..];
        let distance = rest.iter().position(|&value| self.source.op(value) == marker);
        self.next.set(self.next.get() + distance.expect("a region is closed"));
    }

    fn region(&self, id: u32) {
        let b = self.legal.b;
        let Region { control, carried } = self.source.region(id);
        let all = |field: fn(&Carried) -> Value| -> Vec<Value> {
            carried.iter().flat_map(|carried| self.get(field(carried))).collect()
        };
        let bind = |field: fn(&Carried) -> Value, mut parts: &[Value]| {
            for value in carried.iter().map(field) {
                let (own, rest) = parts.split_at(self.legal.count(value.ty()));
                self.set(value, own.into());
                parts = rest;
            }
        };
        let body = |field| {
            self.until_marker();
            all(field)
        };
        let results = match *control {
            Control::For { index, lo, hi, step } => {
                b.for_(self.one(lo), self.one(hi), step as usize, &all(|c| c.first), |new_index, params| {
                    self.set(index, [new_index].into());
                    bind(|c| c.param, params);
                    body(|c| c.second)
                })
            }
            Control::While { cond } => {
                let cond = |params: &[Value]| {
                    bind(|c| c.param, params);
                    self.until_marker();
                    self.one(cond)
                };
                b.while_(&all(|c| c.first), cond, |_| body(|c| c.second))
            }
            Control::If { cond } => {
                let otherwise = || {
                    self.skip_past(Op::Middle(id));
                    body(|c| c.second)
                };
                b.if_(self.one(cond), || body(|c| c.first), otherwise)
            }
        };
        self.skip_past(Op::End(id));
        bind(|c| c.result, &results);
    }

    fn instruction(&self, value: Value) -> Parts {
        let (legal, b) = (self.legal, self.legal.b);
        let inst = self.source.inst(value);
        let (ty, count) = (inst.ty, legal.count(inst.ty));
        let args: SmallVec<Parts, 3> = inst.args.iter().map(|&arg| self.get(arg)).collect();
        let each = |part: &dyn Fn(usize) -> Value| (0..count).map(part).collect();
        let scalars = || args.iter().map(|arg| arg[0]).collect::<SmallVec<Value, 8>>();
        match inst.op {
            Op::Unary(op) => each(&|i| legal.unary(op, args[0][i])),
            Op::Binary(op) => each(&|i| legal.binary(op, args[0][i], args[1][i])),
            Op::Compare(cond) => each(&|i| legal.compare(cond, args[0][i], args[1][i])),
            Op::MulAdd { exact } if exact || legal.abilities.fma => {
                each(&|i| b.fma(args[0][i], args[1][i], args[2][i]))
            }
            Op::MulAdd { .. } => each(&|i| b.add(b.mul(args[0][i], args[1][i]), args[2][i])),
            Op::IfFused => args[0].clone(),
            Op::Select => each(&|i| b.select(args[0][i], args[1][i], args[2][i])),
            Op::Bitcast => each(&|i| b.bitcast(args[0][i], ty.elem)),
            Op::Convert { signed } => legal.convert(signed, &args[0], ty),
            Op::Splat => Parts::from_iter(repeat_n(b.splat(args[0][0], legal.part(ty).lanes()), count)),
            Op::Extract(lane) => [legal.lane_of(&args[0], lane.into())].into(),
            Op::Build => scalars().chunks(legal.part(ty).lanes()).map(|lanes| legal.build(lanes)).collect(),
            Op::Shuffle(list) => {
                let sources: Vec<Value> = args.iter().flatten().copied().collect();
                legal.shuffle(&sources, self.source.list(list))
            }
            Op::Permute => args[1].iter().map(|&indices| legal.permute(&args[0], indices)).collect(),
            Op::MaskBits => [legal.mask_bits(&args[0])].into(),
            // The builder has shared and hoisted what it may. Memory can be invariant for only part of a function.
            Op::Load(mem, offset) => legal.load(Mem { invariant: false, ..mem }, b.add(args[0][0], offset)),
            Op::Gather(mem) => legal.gather(Mem { invariant: false, ..mem }, args[0][0], &args[1]),
            Op::Store(mem, offset) => {
                legal.store(mem, b.add(args[0][0], offset), &args[1]);
                Parts::new()
            }
            Op::Return => {
                b.ret(scalars().first().copied());
                Parts::new()
            }
            Op::Stack(_) | Op::Address(_) => [b.pure(inst.op, ty, &[])].into(),
            Op::Prefetch(_) | Op::Call(_) | Op::CallIndirect { .. } => {
                [b.effect(inst.op, ty, &scalars())].into()
            }
            Op::Const(bits) => Parts::from_iter(repeat_n(b.from_bits(legal.part(ty), bits), count)),
            Op::Lanes(list) => {
                let parts = self.source.list(list).chunks(legal.part(ty).lanes());
                parts.map(|lanes| b.lane_constants(ty.elem, lanes)).collect()
            }
            Op::Param | Op::Carried { .. } | Op::Begin(_) | Op::Middle(_) | Op::End(_) => {
                unreachable!("a value is used outside the region that made it")
            }
        }
    }

    /// The parts of a value. Constants have no place in the order, and are rebuilt when first asked for.
    fn get(&self, value: Value) -> Parts {
        if self.parts.borrow()[value.index()].is_empty() {
            debug_assert!(self.source.op(value).is_constant(), "{value:?} is used before it is made");
            self.set(value, self.instruction(value));
        }
        self.parts.borrow()[value.index()].clone()
    }

    fn one(&self, value: Value) -> Value {
        self.get(value)[0]
    }

    fn set(&self, value: Value, parts: Parts) {
        self.parts.borrow_mut()[value.index()] = parts;
    }
}
