//! Emits a loop nest. Expressions are emitted on demand, inside whatever loops and branches are open,
//! and the kernel IR's builder hoists what does not belong there.

mod access;
mod loops;
mod reduce;
mod transpose;

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;
use xlift_hlo::{Binary, DType, Scalar};
use xlift_passes::nest::{Body, Bound, Expr, ExprId, Exprs, Nest, Schedule, Store};

use crate::element;
use crate::kernel::KernelCall;
use crate::kir::{Builder, Elem, Ty, Value};

/// The first element of a buffer, in a register.
pub type First = Option<(DType, Value)>;

/// `known` saves loading the first elements of the inputs. The result has those of the outputs, if the nest
/// stores nothing else.
pub fn emit(nest: &Nest, call: &KernelCall, known: &[First], b: &Builder) -> Vec<First> {
    let body = &*nest.body;
    let count = body.exprs.ids().len();
    let emitter = Emitter {
        b,
        call,
        body,
        exprs: &body.exprs,
        schedule: &nest.schedule,
        uses: body.use_counts(),
        heights: heights(&body.exprs),
        cut: loops::choose_cuts(nest),
        values: vec![Cell::new(None); count],
        emitted: RefCell::default(),
        ranges: vec![Cell::new((0, 0)); count],
        open: RefCell::default(),
        lanes: Cell::new(None),
        known,
    };
    emitter.own_loops(0, None);
    let first = |store: &Store| {
        let dtype = body.exprs.dtype(store.value);
        // A narrow float in a register has not been rounded yet.
        let is_exact = !dtype.is_float() || dtype.bits() >= 32;
        let is_first =
            body.loops.is_empty() && body.guards.is_empty() && store.address.as_constant() == Some(0);
        (is_first && is_exact).then(|| (dtype, emitter.value(store.value)))
    };
    body.stores.iter().map(first).collect()
}

fn heights(exprs: &Exprs) -> Vec<u32> {
    let mut heights = Vec::with_capacity(exprs.ids().len());
    for id in exprs.ids() {
        let mut height = 0;
        exprs[id].for_each_operand(|operand| height = height.max(heights[operand.index()] + 1));
        heights.push(height);
    }
    heights
}

struct Emitter<'a> {
    b: &'a Builder,
    call: &'a KernelCall,
    body: &'a Body,
    exprs: &'a Exprs,
    schedule: &'a Schedule,
    uses: Vec<u32>,
    /// The length of the longest chain that ends in each expression.
    heights: Vec<u32>,
    /// The variables whose loops are emitted piece by piece, so that no branch on them is left.
    cut: Vec<ExprId>,
    /// The value of each expression that is in scope. A vector loop's variable holds its first lane.
    values: Vec<Cell<Option<Value>>>,
    emitted: RefCell<Vec<ExprId>>,
    /// The least and greatest value of each open variable in the current piece of its loop.
    ranges: Vec<Cell<(i64, i64)>>,
    /// The open variables, outermost first.
    open: RefCell<Vec<ExprId>>,
    lanes: Cell<Option<Lanes>>,
    known: &'a [First],
}

/// The vector loop that is open. Only the first `count` lanes are elements.
#[derive(Clone, Copy)]
struct Lanes {
    var: ExprId,
    lanes: usize,
    count: usize,
}

impl Emitter<'_> {
    /// Forgets, afterwards, whatever `emit` computes.
    fn scoped<T>(&self, emit: impl FnOnce() -> T) -> T {
        let mark = self.emitted.borrow().len();
        let result = emit();
        self.emitted.borrow_mut().drain(mark..).for_each(|id| self.values[id.index()].set(None));
        result
    }

    fn define(&self, id: ExprId, value: Value) {
        self.values[id.index()].set(Some(value));
        self.emitted.borrow_mut().push(id);
    }

    /// The open vector loop, if the expression differs from lane to lane.
    fn lanes_of(&self, id: ExprId) -> Option<Lanes> {
        self.lanes.get().filter(|lanes| self.exprs.depends(id, lanes.var))
    }

    /// The type of every vector in the open vector loop, if its lanes are narrow. Those of a tail are not.
    fn narrow(&self) -> Option<Ty> {
        let open = self
            .lanes
            .get()
            .filter(|open| open.count == open.lanes && open.lanes >= Schedule::MIN_NARROW_LANES)?;
        Some(Elem::int_of(self.schedule.narrow_bytes?).x(open.lanes))
    }

    fn widen(&self, value: Value, lanes: usize) -> Value {
        self.b.constant(self.narrow().filter(|_| lanes > 1).unwrap_or(value.ty().with_lanes(lanes)), value)
    }

    fn stores(&self, guards: &[Bound]) {
        if let Some((guard, others)) = guards.split_first() {
            return self.b.when(self.holds(guard), || self.scoped(|| self.stores(others)));
        }
        let values: SmallVec<Value, 4> =
            self.body.stores.iter().map(|store| self.value(store.value)).collect();
        let ways = self.body.ways();
        for (stores, values) in self.body.stores.chunks(ways).zip(values.chunks(ways)) {
            self.store(stores, values);
        }
    }

    fn holds(&self, bound: &Bound) -> Value {
        self.b.ult(self.index(&bound.index), bound.limit)
    }

    fn value(&self, id: ExprId) -> Value {
        if let Some(known) = self.values[id.index()].get() {
            return known;
        }
        let (b, dtype) = (self.b, self.exprs.dtype(id));
        let value = match &self.exprs[id] {
            Expr::Div(index, divisor) => self.divide(Binary::Div, self.index(index), *divisor),
            Expr::Mod(index, divisor) => self.divide(Binary::Rem, self.index(index), *divisor),
            Expr::Dynamic { value, .. } => {
                element::convert(b, self.exprs.dtype(*value), DType::I64, self.value(*value))
            }
            Expr::Const(bits) => element::constant(b, dtype, *bits),
            Expr::Position(index) => self.positions(index, dtype),
            Expr::Load { pointer, address } => self.load(id, *pointer, address),
            Expr::Apply(op, operands) => self.apply(*op, operands),
            Expr::Branch { bound, inside, outside } => self.branch(id, bound, [*inside, *outside]),
            Expr::Total(reduction, _) => {
                self.reduce(*reduction);
                return self.value(id);
            }
            Expr::Var { .. } | Expr::Reduce(_) => {
                unreachable!("loops define their variables, and totals stand for reductions")
            }
        };
        self.define(id, value);
        value
    }

    fn apply(&self, op: Scalar, operands: &[ExprId]) -> Value {
        let dtypes: SmallVec<DType, 3> = operands.iter().map(|&operand| self.exprs.dtype(operand)).collect();
        if let (Scalar::Binary(sum), true) = (op, element::contracts(op, dtypes[0])) {
            // Fusing the product of what a loop carries shortens the chain from one trip to the next.
            let sides = if self
                .factors(operands[0])
                .is_some_and(|factors| factors.iter().any(|&id| self.is_carried(id)))
            {
                [0, 1]
            } else {
                [1, 0]
            };
            for side in sides {
                if let Some(factors) = self.factors(operands[side]) {
                    let other = self.value(operands[1 - side]);
                    return element::apply_product(
                        self.b,
                        sum,
                        side,
                        factors.map(|factor| self.value(factor)),
                        other,
                    );
                }
            }
        }
        // What comes first waits in registers for the rest, so the longest chain does.
        if let Some(&deepest) = operands.iter().rev().max_by_key(|id| self.heights[id.index()]) {
            self.value(deepest);
        }
        let values: SmallVec<Value, 3> = operands.iter().map(|&operand| self.value(operand)).collect();
        match (op, &values[..]) {
            (Scalar::Binary(Binary::Mul), &[x, y])
                if dtypes[0] == DType::I32 && operands.iter().all(|&id| self.is_short(id)) =>
            {
                element::short_product(self.b, x, y)
            }
            _ => element::apply(self.b, op, &dtypes, &values),
        }
    }

    fn is_carried(&self, id: ExprId) -> bool {
        matches!(self.exprs[id], Expr::Load { pointer, .. } if self.known.get(pointer).is_some_and(Option::is_some))
    }

    /// Whether an `I32` is sure to fit an `I16`.
    fn is_short(&self, id: ExprId) -> bool {
        match &self.exprs[id] {
            &Expr::Const(bits) => i16::try_from(bits as i32).is_ok(),
            Expr::Apply(Scalar::Convert(_), from) => {
                matches!(self.exprs.dtype(from[0]), DType::I8 | DType::U8 | DType::I16)
            }
            _ => false,
        }
    }

    /// The factors of a product that has only one use.
    fn factors(&self, id: ExprId) -> Option<[ExprId; 2]> {
        match &self.exprs[id] {
            Expr::Apply(Scalar::Binary(Binary::Mul), factors) if self.uses[id.index()] == 1 => {
                Some([factors[0], factors[1]])
            }
            _ => None,
        }
    }

    fn branch(&self, id: ExprId, bound: &Bound, [inside, outside]: [ExprId; 2]) -> Value {
        let range = |term: ExprId| match self.exprs[term] {
            Expr::Var { .. } => self.ranges[term.index()].get(),
            _ => self.exprs.term_range(term),
        };
        if let Some(holds) = bound.decide(range) {
            return self.value(if holds { inside } else { outside });
        }
        let lanes = self.lanes_of(id).map_or(1, |lanes| lanes.lanes);
        let side = |side| self.scoped(|| vec![self.widen(self.value(side), lanes)]);
        self.b.if_(self.holds(bound), || side(inside), || side(outside))[0]
    }
}
