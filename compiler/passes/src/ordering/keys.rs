//! Recognizes comparators that order elements by a list of keys.

use rustc_hash::FxHashMap;
use xlift_hlo::{Binary, Builder, DType, Direction, Func, Op, Region, Scalar, Type, Value, ValueMap, Values};

/// A lexicographic order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Keys {
    /// Takes one element of each operand and gives the keys, most significant first. They are compared in
    /// the total order of their types.
    pub func: Region,
    pub descending: Vec<bool>,
}

impl Keys {
    /// The order of `TopK`, on a value and its position.
    pub(super) fn largest_first(dtype: DType) -> Self {
        let b = Builder::new();
        let [value, _] = [dtype, DType::I32].map(|dtype| b.param(Type::scalar(dtype)));
        Self { func: b.finish(&[value]).into(), descending: vec![true] }
    }

    /// Matches `key(left) < key(right)`, or a chain of those that breaks ties, where `key` is any function.
    pub(super) fn of(less: &Func) -> Option<Self> {
        let comparator = Comparator::new(less);
        let (mut keys, mut descending) = (Vec::new(), Vec::new());
        let mut rest = Some(less.results()[0]);
        while let Some(test) = rest {
            let comparison;
            (comparison, rest) = comparator.first_key(test)?;
            let (b, key) = (&comparator.merged, comparison.key);
            // Adding zero makes the two zeros tie. A NaN has no place in a partial order, so any will do.
            let is_partial = b.dtype(key).is_float() && !comparison.total;
            keys.push(if is_partial { b.add(key, b.scalar_like(key, 0.0)).ok()? } else { key });
            descending.push(comparison.direction == Direction::Gt);
        }
        Some(Self { func: comparator.merged.finish(&keys).into(), descending })
    }
}

/// `key(left) direction key(right)`.
#[derive(Clone, Copy, PartialEq)]
struct Comparison {
    key: Value,
    direction: Direction,
    total: bool,
}

struct Comparator<'a> {
    less: &'a Func,
    /// The comparator applied to one element on both sides, with equal nodes shared.
    merged: Builder,
    in_merged: ValueMap<Option<Value>>,
    /// Which sides' parameters each value depends on.
    sides: ValueMap<u8>,
}

const LEFT: u8 = 1;
const RIGHT: u8 = 2;

impl<'a> Comparator<'a> {
    fn new(less: &'a Func) -> Self {
        let (merged, mut in_merged, mut sides) =
            (Builder::new(), ValueMap::new(less, None), ValueMap::new(less, 0));
        for pair in less.params().chunks(2) {
            let param = Some(merged.param(less.ty(pair[0]).clone()));
            (in_merged[pair[0]], in_merged[pair[1]]) = (param, param);
            (sides[pair[0]], sides[pair[1]]) = (LEFT, RIGHT);
        }
        let mut known = FxHashMap::default();
        for node in less.nodes() {
            let operands: Values = node.operands.iter().filter_map(|&operand| in_merged[operand]).collect();
            let side = node.operands.iter().fold(0, |side, &operand| side | sides[operand]);
            let entry = known.entry((&node.op, operands));
            let results = entry.or_insert_with_key(|(_, operands)| merged.copy(less, node, operands));
            for (&old, &new) in node.results.iter().zip(results.iter()) {
                (in_merged[old], sides[old]) = (Some(new), side);
            }
        }
        Self { less, merged, in_merged, sides }
    }

    /// The strict comparison that a test starts with, and the test that breaks its ties.
    fn first_key(&self, test: Value) -> Option<(Comparison, Option<Value>)> {
        let strict = |test| {
            self.comparison(test).filter(|found| matches!(found.direction, Direction::Lt | Direction::Gt))
        };
        let chained = |first: Value, (guard, direction): (Value, Direction), rest: Value| {
            let first = strict(first)?;
            (self.comparison(guard)? == Comparison { direction, ..first }).then_some((first, Some(rest)))
        };
        let either_way = |test: Value, op: Binary| match self.map(test) {
            Some((Scalar::Binary(found), &[x, y])) if found == op => vec![(x, y), (y, x)],
            _ => Vec::new(),
        };
        match self.map(test)? {
            (Scalar::Select, &[guard, yes, no]) => {
                chained(no, (guard, Direction::Eq), yes).or_else(|| chained(yes, (guard, Direction::Ne), no))
            }
            (Scalar::Binary(_), _) => either_way(test, Binary::Or).into_iter().find_map(|(first, tied)| {
                let mut ties = either_way(tied, Binary::And).into_iter();
                ties.find_map(|(guard, rest)| chained(first, (guard, Direction::Eq), rest))
            }),
            _ => Some((strict(test)?, None)),
        }
    }

    fn comparison(&self, test: Value) -> Option<Comparison> {
        let (Scalar::Compare { direction, total }, &[x, y]) = self.map(test)? else { return None };
        let direction = match (self.sides[x], self.sides[y], direction) {
            (LEFT, RIGHT, _) | (RIGHT, LEFT, Direction::Eq | Direction::Ne) => direction,
            (RIGHT, LEFT, Direction::Lt) => Direction::Gt,
            (RIGHT, LEFT, Direction::Gt) => Direction::Lt,
            _ => return None,
        };
        let key = self.in_merged[x].filter(|&key| self.in_merged[y] == Some(key))?;
        Some(Comparison { key, direction, total })
    }

    fn map(&self, value: Value) -> Option<(Scalar, &[Value])> {
        let node = self.less.producer(value)?;
        if let Op::Map(op) = node.op { Some((op, &node.operands)) } else { None }
    }
}
