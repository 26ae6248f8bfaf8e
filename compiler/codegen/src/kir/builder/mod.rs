//! Builds a function, folding, sharing and hoisting as it goes, so that no optimizer has to follow.
//!
//! A pure instruction is built once for each scope, outside every loop that it does not depend on.
//! Everything else stays in the order in which it was built. Mismatched types are bugs, and panic.

mod arithmetic;
mod control;
mod fold;
mod lanes;
mod memory;

use std::cell::{Ref, RefCell};
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Elem, Function, Inst, Op, Ty, Value};

/// A value, or an immediate that takes the type of the operands beside it.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Value(Value),
    Int(i64),
    Float(f64),
}

macro_rules! operands {
    ($($variant:ident as $wide:ty: $($from:ty),+;)+) => {$($(
        impl From<$from> for Operand {
            fn from(operand: $from) -> Self {
                Self::$variant(operand as $wide)
            }
        }
    )+)+};
}

operands! {
    Value as Value: Value;
    Int as i64: i32, u32, i64, u64, isize, usize;
    Float as f64: f32, f64;
}

pub struct Builder(RefCell<State>);

struct State {
    function: Function,
    /// The function's body, then each region that is open.
    scopes: Vec<Scope>,
    scopes_opened: u32,
    /// For each value, the scope that defines it.
    homes: Vec<Home>,
    shared: FxHashMap<Inst, Value>,
    lists: FxHashMap<Box<[u64]>, u32>,
    inverses: FxHashMap<(u32, Value), Value>,
}

struct Scope {
    serial: u32,
    is_loop: bool,
    /// Whether reaching the code in it is a condition that loads may rely on.
    guards: bool,
    order: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Home {
    depth: u32,
    serial: u32,
}

impl Builder {
    /// Builds a whole function.
    pub fn function(
        name: &str,
        params: &[Ty],
        result: Option<Ty>,
        body: impl FnOnce(&Self, &[Value]),
    ) -> Function {
        assert!(!params.iter().chain(&result).any(|ty| ty.is_vector()), "functions take and return scalars");
        const USUAL_SIZE: usize = 224;
        let mut state = State {
            function: Function {
                name: name.into(),
                result,
                insts: Vec::with_capacity(USUAL_SIZE),
                ..Function::default()
            },
            scopes: Vec::new(),
            scopes_opened: 0,
            homes: Vec::with_capacity(USUAL_SIZE),
            shared: FxHashMap::with_capacity_and_hasher(USUAL_SIZE, Default::default()),
            lists: FxHashMap::default(),
            inverses: FxHashMap::default(),
        };
        state.open(false, true);
        let params: Vec<Value> = params.iter().map(|&ty| state.define(Op::Param, ty, &[], 0)).collect();
        let b = Self(RefCell::new(state));
        body(&b, &params);
        let last = b.0.borrow().scopes[0].order.last().copied();
        if last.is_none_or(|last| b.op(last) != Op::Return) {
            b.ret(result.map(|ty| b.from_bits(ty, 0)));
        }
        let mut state = b.0.into_inner();
        Function { params, order: state.close(), ..state.function }
    }

    /// An `I64` scalar.
    pub fn i64(&self, value: impl Into<Operand>) -> Value {
        self.constant(Ty::I64, value)
    }

    /// A number in every lane of `ty`. Integers wrap, and a scalar value is splatted. Narrow lanes take the
    /// low bits of an `I32`.
    pub fn constant(&self, ty: Ty, value: impl Into<Operand>) -> Value {
        let bits = match (value.into(), ty.elem) {
            (Operand::Value(value), Elem::I8 | Elem::I16) if value.ty() == Ty::I32 => {
                let word = self.mul(self.and(value, ty.elem.ones()), Elem::I32.ones() / ty.elem.ones());
                return self.bitcast(self.splat(word, ty.bytes() / 4), ty.elem);
            }
            (Operand::Value(value), _) => {
                assert_eq!(value.elem(), ty.elem, "operands differ in type");
                return self.splat_as(ty, value);
            }
            (Operand::Int(n), Elem::F32) => (n as f32).to_bits().into(),
            (Operand::Int(n), Elem::F64) => (n as f64).to_bits(),
            (Operand::Int(n), _) => n as u64,
            (Operand::Float(x), Elem::F32) => (x as f32).to_bits().into(),
            (Operand::Float(x), Elem::F64) => x.to_bits(),
            (Operand::Float(x), _) => panic!("{x:?} is not an integer"),
        };
        self.from_bits(ty, bits)
    }

    pub fn from_bits(&self, ty: Ty, bits: u64) -> Value {
        self.pure(Op::Const(bits & ty.elem.ones()), ty, &[])
    }

    /// A vector with the given bits in each lane.
    pub fn lane_constants(&self, elem: Elem, bits: &[u64]) -> Value {
        let bits: SmallVec<u64, 16> = bits.iter().map(|bits| bits & elem.ones()).collect();
        let ty = elem.x(bits.len());
        if bits.iter().all(|&lane| lane == bits[0]) {
            return self.from_bits(ty, bits[0]);
        }
        self.pure(Op::Lanes(self.list(&bits)), ty, &[])
    }

    /// 0, 1, 2 and so on.
    pub fn iota(&self, ty: Ty) -> Value {
        let lane = |lane: usize| match ty.elem {
            Elem::F32 => (lane as f32).to_bits().into(),
            Elem::F64 => (lane as f64).to_bits(),
            _ => lane as u64,
        };
        self.lane_constants(ty.elem, &(0..ty.lanes()).map(lane).collect::<Vec<_>>())
    }

    /// The bits of a constant whose lanes are all equal.
    pub fn as_bits(&self, value: Value) -> Option<u64> {
        self.so_far().as_bits(value)
    }

    /// The value of an integer constant whose lanes are all equal.
    pub fn as_int(&self, value: Value) -> Option<i64> {
        self.so_far().as_int(value)
    }

    /// Ends the time in which memory that was loaded as invariant stays unwritten.
    pub fn forget_loads(&self) {
        self.0.borrow_mut().shared.retain(|inst, _| !matches!(inst.op, Op::Load(..) | Op::Gather(_)));
    }

    /// Notes that `result` was computed from `source` by the function that the caller numbers `function`.
    pub fn note_source(&self, function: u32, result: Value, source: Value) {
        self.0.borrow_mut().inverses.insert((function, result), source);
    }

    /// Undoes a function that [`Builder::note_source`] was told of.
    pub fn source(&self, function: u32, result: Value) -> Option<Value> {
        self.0.borrow().inverses.get(&(function, result)).copied()
    }

    /// What has been built so far. It has to be dropped before building goes on.
    pub(crate) fn so_far(&self) -> Ref<'_, Function> {
        Ref::map(self.0.borrow(), |state| &state.function)
    }

    pub(crate) fn op(&self, value: Value) -> Op {
        self.so_far().op(value)
    }

    /// The first operand of `value`, if `op` made it.
    pub(crate) fn operand_of(&self, value: Value, op: Op) -> Option<Value> {
        let function = self.so_far();
        let inst = function.inst(value);
        (inst.op == op).then(|| inst.args[0])
    }

    /// Adds an instruction that depends on nothing but its operands, unless an equal one is in scope.
    pub(crate) fn pure(&self, op: Op, ty: Ty, args: &[Value]) -> Value {
        self.shared(op, ty, args, |_| false)
    }

    /// Like [`Builder::pure`], for an instruction that might trap outside the scopes that it `stays_in`.
    fn shared(&self, op: Op, ty: Ty, args: &[Value], stays_in: fn(&Scope) -> bool) -> Value {
        self.0.borrow_mut().share(op, ty, args, stays_in)
    }

    /// Adds an instruction right here.
    pub(crate) fn effect(&self, op: Op, ty: Ty, args: &[Value]) -> Value {
        let mut state = self.0.borrow_mut();
        let depth = state.scopes.len() - 1;
        let value = state.define(op, ty, args, depth);
        state.scopes[depth].order.push(value);
        value
    }

    fn depth(&self, value: Value) -> u32 {
        self.0.borrow().homes[value.index()].depth
    }

    fn list(&self, items: &[u64]) -> u32 {
        let state = &mut *self.0.borrow_mut();
        if let Some(&list) = state.lists.get(items) {
            return list;
        }
        let list = state.function.lists.len() as u32;
        state.function.lists.push(items.into());
        state.lists.insert(items.into(), list);
        list
    }

    /// Gives the operands one type: that of the widest value among them, or else `fallback` or its float form.
    fn unify<const N: usize>(&self, operands: [Operand; N], fallback: Ty) -> [Value; N] {
        let values = operands.iter().filter_map(|operand| match operand {
            Operand::Value(value) => Some(value.ty()),
            _ => None,
        });
        let ty = match values.max_by_key(|ty| ty.lanes()) {
            Some(ty) => ty.with_lanes(ty.lanes().max(fallback.lanes())),
            None if operands.iter().any(|operand| matches!(operand, Operand::Float(_))) => {
                fallback.with_elem(fallback.elem.float())
            }
            None => fallback,
        };
        operands.map(|operand| self.constant(ty, operand))
    }
}

impl State {
    fn open(&mut self, is_loop: bool, guards: bool) {
        self.scopes_opened += 1;
        self.scopes.push(Scope { serial: self.scopes_opened, is_loop, guards, order: Vec::new() });
    }

    fn close(&mut self) -> Vec<Value> {
        self.scopes.pop().expect("a scope is open").order
    }

    fn define(&mut self, op: Op, ty: Ty, args: &[Value], depth: usize) -> Value {
        debug_assert!(
            args.iter().all(|&arg| is_open(&self.scopes, self.homes[arg.index()])),
            "an operand of {op:?} is used outside the region that made it"
        );
        self.function.insts.push(Inst { op, ty, args: SmallVec::from(args) });
        self.homes.push(Home { depth: depth as u32, serial: self.scopes[depth].serial });
        Value { id: self.homes.len() as u32 - 1, ty }
    }

    fn share(&mut self, op: Op, ty: Ty, args: &[Value], stays_in: fn(&Scope) -> bool) -> Value {
        let next = Value { id: self.homes.len() as u32, ty };
        match self.shared.entry(Inst { op, ty, args: SmallVec::from(args) }) {
            Entry::Occupied(known) if is_open(&self.scopes, self.homes[known.get().index()]) => {
                return *known.get();
            }
            entry => entry.insert_entry(next),
        };
        if op.is_constant() {
            return self.define(op, ty, args, 0);
        }
        let mut depth = args.iter().map(|arg| self.homes[arg.index()].depth as usize).max().unwrap_or(0);
        depth += self.scopes[depth..].iter().rposition(stays_in).unwrap_or(0);
        // Leaving a branch only pays on the way out of a loop.
        while self.scopes.get(depth + 1).is_some_and(|scope| !scope.is_loop) {
            depth += 1;
        }
        self.scopes[depth].order.push(next);
        self.define(op, ty, args, depth)
    }
}

fn is_open(scopes: &[Scope], home: Home) -> bool {
    scopes.get(home.depth as usize).is_some_and(|scope| scope.serial == home.serial)
}
