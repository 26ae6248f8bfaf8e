//! Loops, branches and calls.
//!
//! A condition is an integer scalar, and holds if it is not zero. A value that is made inside a body must
//! not be used after it.

use itertools::izip;

use super::{Builder, Operand};
use crate::kir::{Carried, Control, FuncId, Op, Region, Ty, Value};

impl Builder {
    /// Runs `body` for `lo`, `lo + step` and so on while that is below `hi`, as signed `I64`s.
    pub fn for_(
        &self,
        lo: impl Into<Operand>,
        hi: impl Into<Operand>,
        step: usize,
        init: &[Value],
        body: impl FnOnce(Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (lo, hi) = (self.i64(lo), self.i64(hi));
        let step = i32::try_from(step).ok().filter(|&step| step > 0).expect("a step is small and positive");
        match self.as_int(self.sub(hi, lo)) {
            Some(..=0) => return init.to_vec(),
            Some(length) if length <= step.into() => return body(lo, init),
            _ => {}
        }
        let region = self.next_region(lo);
        self.0.borrow_mut().open(true, false);
        let index = self.unplaced(Op::Param, Ty::I64);
        let params = self.carried(region, init);
        let next = body(index, &params);
        let body = self.0.borrow_mut().close();
        self.finish(region, Control::For { index, lo, hi, step }, &[body], [init, &next], Some(&params))
    }

    /// A [`Builder::for_`] that carries nothing.
    pub fn each(
        &self,
        lo: impl Into<Operand>,
        hi: impl Into<Operand>,
        step: usize,
        body: impl FnOnce(Value),
    ) {
        self.for_(lo, hi, step, &[], |index, _| {
            body(index);
            Vec::new()
        });
    }

    /// Runs `body` while `cond` holds. `body` may use values that `cond` made.
    pub fn while_(
        &self,
        init: &[Value],
        cond: impl FnOnce(&[Value]) -> Value,
        body: impl FnOnce(&[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let region = self.next_region(self.i64(0));
        self.0.borrow_mut().open(true, true);
        let params = self.carried(region, init);
        let cond = condition(cond(&params));
        self.effect(Op::Middle(region), Ty::I64, &[]);
        let next = body(&params);
        let body = self.0.borrow_mut().close();
        self.finish(region, Control::While { cond }, &[body], [init, &next], Some(&params))
    }

    pub fn if_(
        &self,
        cond: Value,
        then: impl FnOnce() -> Vec<Value>,
        otherwise: impl FnOnce() -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(bits) = self.as_bits(condition(cond)) {
            return if bits != 0 { then() } else { otherwise() };
        }
        let region = self.next_region(cond);
        self.0.borrow_mut().open(false, true);
        let first = then();
        self.effect(Op::Middle(region), Ty::I64, &[]);
        let first_branch = self.0.borrow_mut().close();
        self.0.borrow_mut().open(false, true);
        let second = otherwise();
        let second_branch = self.0.borrow_mut().close();
        self.finish(region, Control::If { cond }, &[first_branch, second_branch], [&first, &second], None)
    }

    /// An [`Builder::if_`] with one branch and no results.
    pub fn when(&self, cond: Value, then: impl FnOnce()) {
        let then = || {
            then();
            Vec::new()
        };
        self.if_(cond, then, Vec::new);
    }

    pub fn call(&self, callee: FuncId, args: &[Value]) -> Option<Value> {
        self.call_by(Op::Call(callee), args, callee.result())
    }

    /// Calls the C function at an address.
    pub fn call_indirect(&self, address: Value, args: &[Value], result: Option<Ty>) -> Option<Value> {
        self.call_by(Op::CallIndirect { returns: result.is_some() }, &[&[address], args].concat(), result)
    }

    pub fn ret(&self, value: Option<Value>) {
        assert_eq!(value.map(Value::ty), self.so_far().result, "the function returns another type");
        self.effect(Op::Return, Ty::I64, value.as_slice());
        // What follows runs only if this was not reached.
        self.0.borrow_mut().scopes.iter_mut().for_each(|scope| scope.guards = true);
    }

    fn call_by(&self, op: Op, args: &[Value], result: Option<Ty>) -> Option<Value> {
        assert!(!args.iter().any(|arg| arg.ty().is_vector()), "functions take scalars");
        let value = self.effect(op, result.unwrap_or(Ty::I64), args);
        result.map(|_| value)
    }

    /// Reserves a region, for [`Builder::finish`] to fill in.
    fn next_region(&self, placeholder: Value) -> u32 {
        let regions = &mut self.0.borrow_mut().function.regions;
        regions.push(Region { control: Control::If { cond: placeholder }, carried: Vec::new() });
        regions.len() as u32 - 1
    }

    /// A value of the current scope that no instruction computes.
    fn unplaced(&self, op: Op, ty: Ty) -> Value {
        let mut state = self.0.borrow_mut();
        let depth = state.scopes.len() - 1;
        state.define(op, ty, &[], depth)
    }

    fn carried(&self, region: u32, like: &[Value]) -> Vec<Value> {
        (0..)
            .zip(like)
            .map(|(position, like)| self.unplaced(Op::Carried { region, position }, like.ty()))
            .collect()
    }

    fn finish(
        &self,
        region: u32,
        control: Control,
        bodies: &[Vec<Value>],
        [first, second]: [&[Value]; 2],
        params: Option<&[Value]>,
    ) -> Vec<Value> {
        let agree = first.iter().map(|value| value.ty()).eq(second.iter().map(|value| value.ty()));
        assert!(agree, "the values that a region carries differ in type: {first:?} and {second:?}");
        self.effect(Op::Begin(region), Ty::I64, &[]);
        for body in bodies {
            self.0.borrow_mut().scopes.last_mut().expect("a scope is open").order.extend(body);
        }
        self.effect(Op::End(region), Ty::I64, &[]);
        let results = self.carried(region, first);
        let carried = izip!(first, second, params.unwrap_or(&results), &results)
            .map(|(&first, &second, &param, &result)| Carried { first, second, param, result })
            .collect();
        self.0.borrow_mut().function.regions[region as usize] = Region { control, carried };
        results
    }
}

fn condition(cond: Value) -> Value {
    assert!(cond.ty() == cond.ty().int().scalar(), "a condition is an integer scalar");
    cond
}
