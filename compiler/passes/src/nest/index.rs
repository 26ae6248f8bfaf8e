//! Linear combinations of loop variables and other integer expressions.

use std::ops::{Add, Mul};

use smallvec::SmallVec;

use super::ExprId;

/// `constant + Σ coefficient × term`. Terms are sorted and distinct, and no coefficient is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Index {
    pub terms: SmallVec<(ExprId, i64), 3>,
    pub constant: i64,
}

impl Index {
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn coefficient(&self, term: ExprId) -> i64 {
        self.terms.iter().find(|(other, _)| *other == term).map_or(0, |&(_, coefficient)| coefficient)
    }

    /// The least and greatest value, given those of each term.
    pub fn range(&self, of_term: impl Fn(ExprId) -> (i64, i64)) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), &(term, coefficient)| {
            let (min, max) = of_term(term);
            let (a, b) = (min.saturating_mul(coefficient), max.saturating_mul(coefficient));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    /// The row-major position of these coordinates.
    pub fn linear(coordinates: &[Self], dims: &[usize]) -> Self {
        coordinates
            .iter()
            .zip(dims)
            .fold(Self::default(), |outer, (coordinate, &size)| outer * size as i64 + coordinate)
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<ExprId> for Index {
    fn from(term: ExprId) -> Self {
        Self { terms: [(term, 1)].into(), constant: 0 }
    }
}

impl Add<&Index> for Index {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        for &(term, coefficient) in &other.terms {
            match self.terms.binary_search_by_key(&term, |&(term, _)| term) {
                Ok(at) if self.terms[at].1 == -coefficient => drop(self.terms.remove(at)),
                Ok(at) => self.terms[at].1 += coefficient,
                Err(at) => self.terms.insert(at, (term, coefficient)),
            }
        }
        self + other.constant
    }
}

impl Add<i64> for Index {
    type Output = Self;

    fn add(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
    }
}

impl Mul<i64> for Index {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        if factor == 0 {
            return Self::default();
        }
        self.terms.iter_mut().for_each(|(_, coefficient)| *coefficient = coefficient.wrapping_mul(factor));
        self.constant = self.constant.wrapping_mul(factor);
        self
    }
}

/// The condition `0 <= index < limit`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub index: Index,
    pub limit: i64,
}

impl Bound {
    pub fn new(index: Index, limit: usize) -> Self {
        Self { index, limit: limit as i64 }
    }

    /// The answer, if it is the same for every value of the terms.
    pub fn decide(&self, of_term: impl Fn(ExprId) -> (i64, i64)) -> Option<bool> {
        match self.index.range(of_term) {
            (low, high) if low >= 0 && high < self.limit => Some(true),
            (low, high) if high < 0 || low >= self.limit => Some(false),
            _ => None,
        }
    }

    /// The values of `term` at which the answer changes, if it is the only term.
    pub fn cuts(&self, term: ExprId) -> Option<[i64; 2]> {
        let &[(only, step)] = &self.index.terms[..] else { return None };
        let crossing = |edge: i64| match edge - self.index.constant {
            distance if step > 0 => -(-distance).div_euclid(step),
            distance => (-distance).div_euclid(-step) + 1,
        };
        (only == term).then(|| [crossing(0), crossing(self.limit)])
    }
}
