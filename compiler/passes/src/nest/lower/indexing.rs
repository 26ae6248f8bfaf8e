//! The ops whose addresses come from data. Every such address is clamped or guarded here.

use std::iter::repeat_n;

use itertools::izip;
use xlift_hlo::{Binary, Func, IndexingDims, Node, Number, Scalar, Value};

use super::{Coordinates, Lowering, OUTPUTS, Position};
use crate::nest::{Body, Bound, Expr, ExprId, ExprIds, Index, Store};

impl Lowering<'_> {
    pub(super) fn dynamic_slice(&mut self, node: &Node, sizes: &[usize], at: &Position) -> ExprId {
        let starts = self.starts(node.operands[0], &node.operands[1..], sizes);
        self.element_at(node.operands[0], offset(starts, &at.coordinates))
    }

    /// An element of a dynamic update's result, for when that is computed whole.
    pub(super) fn updated(&mut self, node: &Node, at: &Position) -> ExprId {
        let (x, update) = (node.operands[0], node.operands[1]);
        let sizes = self.func.dims(update);
        let starts = self.starts(x, &node.operands[2..], sizes);
        let inner = offset(starts.into_iter().map(|start| start * -1).collect(), &at.coordinates);
        let bounds = inner.iter().zip(sizes).map(|(index, &size)| Bound::new(index.clone(), size)).collect();
        self.within(bounds, |this| this.element_at(update, inner), |this| this.element(x, at))
    }

    pub(super) fn update_slice(&mut self, node: &Node) -> Body {
        let (x, update) = (node.operands[0], node.operands[1]);
        let sizes = self.func.dims(update);
        let (loops, coordinates) = self.new_loops(sizes);
        let starts = self.starts(x, &node.operands[2..], sizes);
        let address = Index::linear(&offset(starts, &coordinates), self.func.dims(x));
        let value = self.element_at(update, coordinates);
        Body { loops: loops.to_vec(), stores: vec![Store { pointer: 0, address, value }], ..Body::default() }
    }

    pub(super) fn gather(
        &mut self,
        node: &Node,
        dims: &IndexingDims,
        sizes: &[usize],
        at: &Position,
    ) -> ExprId {
        let (x, indices) = (node.operands[0], node.operands[1]);
        let (mut coordinates, starts) = self.window(dims, x, indices, &at.coordinates);
        for (&d, start) in dims.index_map.iter().zip(starts) {
            coordinates[d] = self.clamped(start, (self.func.dims(x)[d] - sizes[d]) as i64) + &coordinates[d];
        }
        self.element_at(x, coordinates)
    }

    pub(super) fn scatter(&mut self, node: &Node, dims: &IndexingDims, combiner: &Func) -> Body {
        let func = self.func;
        let (x, indices) = (node.operands[0], node.operands[node.results.len()]);
        let updates = &node.operands[node.results.len() + 1..];
        let (_, at) = self.new_loops(func.dims(updates[0]));
        let (mut coordinates, starts) = self.window(dims, x, indices, &at);

        let vars = |indices: &mut dyn Iterator<Item = &Index>| -> Vec<ExprId> {
            indices.flat_map(|index| &index.terms).map(|&(var, _)| var).collect()
        };
        let batch = vars(&mut dims.operand_batch.iter().map(|&d| &coordinates[d]));
        let overlapping = vars(&mut dims.index_map.iter().map(|&d| &coordinates[d]));
        let window = vars(&mut dims.window.iter().map(|&d| &at[d]));
        let mut scattered = vars(&mut at.iter());
        scattered.retain(|var| !batch.contains(var) && !window.contains(var));

        let mut guards = Vec::new();
        for (&d, start) in dims.index_map.iter().zip(starts) {
            let places = func.dims(x)[d] - self.exprs.range(&coordinates[d]).1 as usize;
            // The guard is what keeps the start in range.
            let start = self.as_index(start, places as i64 - 1);
            coordinates[d] = start.clone() + &coordinates[d];
            guards.push(Bound::new(start, places));
        }
        let address = Index::linear(&coordinates, func.dims(x));
        let mut args = ExprIds::new();
        for (k, &update) in updates.iter().enumerate() {
            let old = Expr::Load { pointer: OUTPUTS + k, address: address.clone() };
            args.push(self.exprs.add(old, func.ty(update).dtype));
        }
        args.extend(updates.iter().map(|&update| self.element_at(update, at.clone())));
        let store = |(pointer, value)| Store { pointer, address: address.clone(), value };
        let stores = self.inline(combiner, &args).into_iter().enumerate().map(store).collect();

        let set = |vars: &[ExprId]| vars.iter().fold(0, |set, &var| set | self.exprs.free(var));
        let (ordered, serial) = (set(&scattered), set(&scattered) | set(&overlapping));
        Body {
            loops: [batch, scattered, window].concat(),
            stores,
            guards,
            ordered,
            serial,
            ..Body::default()
        }
    }

    /// For an element of the windows tensor: its coordinates in `x` apart from the starts, and those starts.
    fn window(
        &mut self,
        dims: &IndexingDims,
        x: Value,
        indices: Value,
        at: &[Index],
    ) -> (Coordinates, ExprIds) {
        let rank = self.func.dims(x).len();
        let mut coordinates = Coordinates::from_iter(repeat_n(Index::default(), rank));
        for (d, &from) in dims.operand_window(rank).into_iter().zip(&dims.window) {
            coordinates[d] = at[from].clone();
        }
        let mut which: Coordinates =
            (0..at.len()).filter(|d| !dims.window.contains(d)).map(|d| at[d].clone()).collect();
        let has_parts = dims.index_vector < self.func.dims(indices).len();
        if has_parts {
            which.insert(dims.index_vector, Index::default());
        }
        for (&d, &from) in dims.operand_batch.iter().zip(&dims.indices_batch) {
            coordinates[d] = which[from].clone();
        }
        let starts = (0..dims.index_map.len()).map(|part| {
            if has_parts {
                which[dims.index_vector] = (part as i64).into();
            }
            self.element_at(indices, which.clone())
        });
        (coordinates, starts.collect())
    }

    fn starts(&mut self, x: Value, starts: &[Value], sizes: &[usize]) -> Coordinates {
        let clamped = izip!(starts, self.func.dims(x), sizes).map(|(&start, whole, size)| {
            let start = self.scalar(start);
            self.clamped(start, (whole - size) as i64)
        });
        clamped.collect()
    }

    fn clamped(&mut self, mut value: ExprId, max: i64) -> Index {
        let dtype = self.exprs.dtype(value);
        let (least, greatest) = dtype.integer_range();
        for (op, limit) in [(Binary::Max, 0), (Binary::Min, max.into())] {
            if (least + 1..greatest).contains(&limit) {
                let limit = self.exprs.constant(dtype, limit);
                value = self.exprs.apply(Scalar::Binary(op), &[value, limit]);
            }
        }
        if max == 0 { 0.into() } else { self.as_index(value, max) }
    }

    fn as_index(&mut self, value: ExprId, max: i64) -> Index {
        match self.exprs[value] {
            Expr::Const(bits) => (Number::from_bits(self.exprs.dtype(value), bits.into()).to_f64() as i64)
                .clamp(-1, max + 1)
                .into(),
            _ => self.exprs.add(Expr::Dynamic { value, max }, xlift_hlo::DType::I64).into(),
        }
    }
}

fn offset(starts: Coordinates, coordinates: &[Index]) -> Coordinates {
    starts.into_iter().zip(coordinates).map(|(start, coordinate)| start + coordinate).collect()
}
