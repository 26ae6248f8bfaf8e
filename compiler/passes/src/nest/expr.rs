//! Scalar expressions over loads. Equal ones are stored once, and index arithmetic is simplified by range.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlift_hlo::{DType, Region, Scalar};

use super::{Bound, Index};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExprId(u32);

impl ExprId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type ExprIds = SmallVec<ExprId, 4>;

/// A set of loop variables, with a bit for each.
pub type VarSet = u128;

/// The first four kinds are the terms of an [`Index`]; the others are elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Var {
        number: u32,
        extent: usize,
    },
    /// The numerator is never negative.
    Div(Index, i64),
    /// The numerator is never negative.
    Mod(Index, i64),
    /// An integer element that lies in `0..=max` wherever it is part of an address.
    Dynamic {
        value: ExprId,
        max: i64,
    },

    Const(u64),
    /// The value of an index.
    Position(Index),
    Load {
        pointer: usize,
        address: Index,
    },
    Apply(Scalar, ExprIds),
    /// Only the side that is chosen may be evaluated: the other may load from outside its buffer.
    Branch {
        bound: Bound,
        inside: ExprId,
        outside: ExprId,
    },
    Reduce(Box<Reduction>),
    /// One result of a `Reduce`.
    Total(ExprId, usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// Outermost first.
    pub vars: ExprIds,
    pub starts: ExprIds,
    pub inputs: ExprIds,
    pub combiner: Region,
    /// Combines the totals of interleaved parts of the inputs, in any order, if they can be.
    pub unordered: Option<Region>,
}

impl Expr {
    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Div(index, _) | Self::Mod(index, _) | Self::Position(index) => Some(index),
            Self::Load { address, .. } => Some(address),
            Self::Branch { bound, .. } => Some(&bound.index),
            _ => None,
        }
    }

    pub fn for_each_operand(&self, mut visit: impl FnMut(ExprId)) {
        self.index().iter().flat_map(|index| &index.terms).for_each(|&(term, _)| visit(term));
        match self {
            Self::Dynamic { value, .. } | Self::Total(value, _) => visit(*value),
            Self::Apply(_, operands) => operands.iter().copied().for_each(visit),
            Self::Branch { inside, outside, .. } => [*inside, *outside].into_iter().for_each(visit),
            Self::Reduce(r) => r.vars.iter().chain(&r.starts).chain(&r.inputs).copied().for_each(visit),
            _ => {}
        }
    }
}

#[derive(Clone, Debug)]
struct Entry {
    expr: Expr,
    dtype: DType,
    free: VarSet,
    /// Of a quotient. Quotients nest and share terms, so finding it anew could take exponential time.
    greatest: i64,
}

/// An arena in which operands precede their users.
#[derive(Clone, Debug, Default)]
pub struct Exprs {
    entries: Vec<Entry>,
    known: FxHashMap<(Expr, DType), ExprId>,
    vars: u32,
}

impl Exprs {
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ExprId> + ExactSizeIterator + use<> {
        (0..self.entries.len() as u32).map(ExprId)
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.entries[id.index()].dtype
    }

    /// The variables whose values an expression needs.
    pub fn free(&self, id: ExprId) -> VarSet {
        self.entries[id.index()].free
    }

    pub fn depends(&self, id: ExprId, var: ExprId) -> bool {
        self.free(id) & self.free(var) != 0
    }

    pub fn extent(&self, var: ExprId) -> usize {
        self.term_range(var).1 as usize + 1
    }

    pub fn term_range(&self, term: ExprId) -> (i64, i64) {
        match &self[term] {
            Expr::Var { extent, .. } => (0, *extent as i64 - 1),
            Expr::Div(..) => (0, self.entries[term.index()].greatest),
            Expr::Mod(_, divisor) => (0, divisor - 1),
            Expr::Dynamic { max, .. } => (0, *max),
            element => unreachable!("{element:?} is not a term of an index"),
        }
    }

    pub fn range(&self, index: &Index) -> (i64, i64) {
        index.range(|term| self.term_range(term))
    }

    /// How far an index moves when `var` grows by one, if that is always the same.
    pub fn stride(&self, index: &Index, var: ExprId) -> Option<i64> {
        index
            .terms
            .iter()
            .all(|&(term, _)| term == var || !self.depends(term, var))
            .then(|| index.coefficient(var))
    }

    /// Whether there are more variables than a [`VarSet`] can tell apart.
    pub(super) fn has_too_many_vars(&self) -> bool {
        self.vars > VarSet::BITS
    }

    pub(super) fn add(&mut self, expr: Expr, dtype: DType) -> ExprId {
        let next = ExprId(self.entries.len() as u32);
        let id = *self.known.entry((expr.clone(), dtype)).or_insert(next);
        if id == next {
            let mut free = if let Expr::Var { number, .. } = expr { 1 << (number % VarSet::BITS) } else { 0 };
            expr.for_each_operand(|operand| free |= self.free(operand));
            if let Expr::Reduce(reduction) = &expr {
                reduction.vars.iter().for_each(|&var| free &= !self.free(var));
            }
            let greatest =
                if let Expr::Div(index, divisor) = &expr { self.range(index).1 / divisor } else { 0 };
            self.entries.push(Entry { expr, dtype, free, greatest });
        }
        id
    }

    pub(super) fn var(&mut self, extent: usize) -> ExprId {
        self.vars += 1;
        self.add(Expr::Var { number: self.vars - 1, extent }, DType::I64)
    }

    pub(super) fn constant(&mut self, dtype: DType, value: impl Into<xlift_hlo::Number>) -> ExprId {
        self.add(Expr::Const(value.into().to_bits(dtype) as u64), dtype)
    }

    pub(super) fn apply(&mut self, op: Scalar, operands: &[ExprId]) -> ExprId {
        // Positions that were only widened compare in half as many registers.
        if let (Scalar::Compare { .. }, &[x, y]) = (op, operands)
            && self.dtype(x) == DType::I64
            && let (Some(x), Some(y)) = (self.as_i32(x), self.as_i32(y))
        {
            return self.apply(op, &[x, y]);
        }
        let dtypes: SmallVec<DType, 3> = operands.iter().map(|&operand| self.dtype(operand)).collect();
        let dtype = op.result_dtype(&dtypes).expect("the HLO was verified");
        let bits =
            |&operand: &ExprId| if let Expr::Const(bits) = self[operand] { Some(bits.into()) } else { None };
        // Only integers fold here. A float op must give what it gives on a value that is not known.
        let exact = dtypes.iter().all(|dtype| !dtype.is_float());
        match operands.iter().map(bits).collect::<Option<SmallVec<u128, 3>>>() {
            Some(bits) if exact => self.add(Expr::Const(op.apply(&dtypes, &bits) as u64), dtype),
            _ => self.add(Expr::Apply(op, operands.into()), dtype),
        }
    }

    /// The `I32` that has the value of an `I64`, where that is plain to see.
    fn as_i32(&mut self, long: ExprId) -> Option<ExprId> {
        match self[long] {
            Expr::Apply(Scalar::Convert(_), ref from) => (self.dtype(from[0]) == DType::I32).then(|| from[0]),
            Expr::Const(bits) => Some(self.constant(DType::I32, i32::try_from(bits as i64).ok()?)),
            _ => None,
        }
    }

    pub(super) fn convert(&mut self, value: ExprId, dtype: DType) -> ExprId {
        if self.dtype(value) == dtype { value } else { self.apply(Scalar::Convert(dtype), &[value]) }
    }

    pub(super) fn position(&mut self, index: Index) -> ExprId {
        let (low, high) = self.range(&index);
        let dtype = if i32::try_from(low.abs().max(high)).is_ok() { DType::I32 } else { DType::I64 };
        match index.as_constant() {
            Some(constant) => self.constant(dtype, constant),
            None => self.add(Expr::Position(index), dtype),
        }
    }

    pub(super) fn branch(&mut self, bound: Bound, inside: ExprId, outside: ExprId) -> ExprId {
        match self.decide(&bound) {
            Some(true) => inside,
            None if inside != outside => {
                self.add(Expr::Branch { bound, inside, outside }, self.dtype(inside))
            }
            _ => outside,
        }
    }

    pub(super) fn decide(&self, bound: &Bound) -> Option<bool> {
        bound.decide(|term| self.term_range(term))
    }

    /// The quotient, rounded down, and the remainder.
    pub(super) fn div_mod(&mut self, index: &Index, divisor: usize) -> (Index, Index) {
        let divisor = divisor as i64;
        let (whole, rest) =
            index.terms.iter().copied().partition(|(_, coefficient)| coefficient % divisor == 0);
        let (mut quotient, rest) =
            (Index { terms: whole, constant: 0 }, Index { terms: rest, ..index.clone() });
        quotient.terms.iter_mut().for_each(|(_, coefficient)| *coefficient /= divisor);
        let carried = self.range(&rest).0.div_euclid(divisor);
        let (quotient, rest) = (quotient + carried, rest + -carried * divisor);
        if self.range(&rest).1 < divisor {
            return (quotient, rest);
        }
        // In (g·a + b) / (g·c) with 0 <= b < g, b cannot carry. Leaving it out keeps its variables regular.
        let scale =
            rest.terms.iter().map(|&(_, step)| step).filter(|&step| step > 1 && divisor % step == 0).max();
        if let Some(scale) = scale
            && rest.terms.iter().any(|(_, step)| step % scale != 0)
        {
            let small = rest.terms.iter().copied().filter(|(_, step)| step % scale != 0).collect();
            let small = Index { terms: small, constant: rest.constant.rem_euclid(scale) };
            if self.decide(&Bound { index: small.clone(), limit: scale }) == Some(true) {
                let (large, _) = self.div_mod(&rest, scale as usize);
                let (high, low) = self.div_mod(&large, (divisor / scale) as usize);
                return (quotient + &high, low * scale + &small);
            }
        }
        let high = self.add(Expr::Div(rest.clone(), divisor), DType::I64);
        (quotient + &high.into(), self.add(Expr::Mod(rest, divisor), DType::I64).into())
    }
}

impl std::ops::Index<ExprId> for Exprs {
    type Output = Expr;

    fn index(&self, id: ExprId) -> &Expr {
        &self.entries[id.index()].expr
    }
}

impl PartialEq for Exprs {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Entry, &Entry)| a.expr == b.expr && a.dtype == b.dtype;
        self.entries.len() == other.entries.len() && self.entries.iter().zip(&other.entries).all(same)
    }
}

impl Eq for Exprs {}

impl Hash for Exprs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entries.iter().for_each(|entry| entry.expr.hash(state));
    }
}
