//! The part of an op that one device computes, given operands in the layouts that were chosen for it.

use xlift_hlo::{
    Binary, ConvDims, DType, Dims, Func, Node, Number, Op, PadDim, Result, SliceDim, Value, WindowDim,
};

use super::Tile;
use super::device::Device;
use super::halo::{Want, under_window};
use crate::choose::Choice;
use crate::layout::{Layout, Split, tile_dims};
use crate::rule::{Role, Rule};

pub struct Local<'a> {
    pub device: Device<'a>,
    pub func: &'a Func,
    pub node: &'a Node,
    pub rule: &'a Rule,
    pub choice: &'a Choice,
    /// The layout that propagation gave the first result.
    pub wanted: &'a Layout,
}

impl Local<'_> {
    /// A dot or a convolution leaves its partial sums to the caller. Other ops combine their own.
    pub fn emit(&self, operands: Vec<Value>) -> Result<Vec<Tile>> {
        let (device, b) = (self.device, self.device.b);
        let (x, tile) = (operands[0], self.result_tile());
        let result = match &self.node.op {
            Op::Reshape(_) => b.reshape(x, &tile)?,
            Op::Slice(slices) => self.slice(x, slices)?,
            Op::Reverse(dims) => {
                let mirrored = self.halo_dims().try_fold(x, |x, (d, split)| {
                    let (size, len) = (self.dims(0)[d], tile[d]);
                    let want =
                        Want { first: size as i64 - len as i64, step: -(len as i64), len, size, fill: None };
                    device.exchange_halo(x, d, split, want)
                })?;
                b.reverse(mirrored, dims)?
            }
            Op::Pad(padding) => self.pad(x, operands[1], padding.clone())?,
            &Op::Concatenate(dim) if self.halo_dims().next().is_some() => self.concatenate(&operands, dim)?,
            Op::DynamicSlice(_) => return self.dynamic_slice(x, &operands[1..]),
            Op::DynamicUpdateSlice => self.dynamic_update_slice(x, operands[1], &operands[2..])?,
            Op::Gather { dims, slice_sizes } => return self.gather(dims, slice_sizes, x, operands[1]),
            Op::Scatter { dims, combiner } => return self.scatter(dims, combiner, operands),
            Op::Dot { dims, dtype } => {
                let op = Op::Dot { dims: dims.clone(), dtype: self.partial_type(*dtype) };
                let operands = [self.zero_padding(0, x)?, self.zero_padding(1, operands[1])?];
                b.op(op, &operands)?
            }
            Op::Convolution { dims, dtype } => self.convolution(dims, *dtype, x, operands[1])?,
            Op::Reduce { dims, combiner } if !self.reduced().is_empty() => {
                return self.reduce(dims, combiner, operands);
            }
            Op::ReduceWindow { window, combiner } => return self.reduce_window(window, combiner, operands),
            Op::Scan { dim, reverse, combiner } if self.halo_dims().next().is_some() => {
                self.scan(*dim, *reverse, combiner, x, operands[1])?
            }
            &Op::TopK(k) if !self.reduced().is_empty() => return self.top_k(k, x),
            Op::Host(call) => return self.tiles(b.host(call.routine.clone(), &operands)?),
            op => return self.tiles(b.push(op.clone(), &operands)?),
        };
        self.tiles([result])
    }

    /// The whole dimensions of an operand.
    pub fn dims(&self, operand: usize) -> &[usize] {
        self.func.dims(self.node.operands[operand])
    }

    pub fn result_layout(&self) -> &Layout {
        &self.choice.layouts[self.node.operands.len()]
    }

    pub fn result_tile(&self) -> Dims {
        tile_dims(self.func.dims(self.node.results[0]), self.result_layout())
    }

    pub fn reduced(&self) -> Split {
        self.rule.reduced(&self.choice.assignment)
    }

    /// The dimensions of a tensor that are split and have this role.
    pub fn split_dims(&self, tensor: usize, role: Role) -> impl Iterator<Item = (usize, &Split)> + Clone {
        let factors = self.rule.factors.iter().zip(&self.choice.assignment);
        factors.filter(move |(factor, split)| factor.role == role && !split.is_empty()).filter_map(
            move |(factor, _)| {
                let dim = factor.places.iter().find(|place| place.tensor == tensor)?.dim;
                Some((dim, &self.choice.layouts[tensor][dim]))
            },
        )
    }

    pub fn halo_dims(&self) -> impl Iterator<Item = (usize, &Split)> + Clone {
        self.split_dims(0, Role::Halo)
    }

    pub fn tiles(&self, results: impl IntoIterator<Item = Value>) -> Result<Vec<Tile>> {
        Ok(self.choice.layouts[self.node.operands.len()..].iter().cloned().zip(results).collect())
    }

    /// Overwrites an operand's padding in the dimensions that are reduced.
    pub fn fill_padding(&self, operand: usize, x: Value, fill: Value) -> Result<Value> {
        let mut dims = self.split_dims(operand, Role::Reduced);
        dims.try_fold(x, |x, (d, split)| self.device.fill_padding(x, fill, d, split, self.dims(operand)[d]))
    }

    fn zero_padding(&self, operand: usize, x: Value) -> Result<Value> {
        if self.reduced().is_empty() {
            Ok(x)
        } else {
            self.fill_padding(operand, x, self.device.b.scalar_like(x, 0))
        }
    }

    /// A scalar that leaves any other unchanged under `op`, even a negative zero.
    pub fn neutral(&self, op: Binary, dtype: DType) -> Value {
        let number = match op.identity(dtype) {
            _ if op == Binary::Add && dtype.is_complex() => Number::Complex(-Number::Float(0.0).to_complex()),
            _ if op == Binary::Add && dtype.is_float() => Number::Float(-0.0),
            identity => identity.expect("the rule only splits reductions that have an identity"),
        };
        self.device.b.scalar(dtype, number)
    }

    /// Combines this device's partial result with those of the others.
    pub fn combine(&self, partial: Value, op: Binary) -> Result<Tile> {
        let (b, tile) = (self.device.b, (self.result_layout().clone(), partial));
        if self.reduced().is_empty() {
            return Ok(tile);
        }
        let dims = self.func.dims(self.node.results[0]);
        self.device.combine(tile, dims, self.reduced(), &b.combiner(op, b.dtype(partial))?, self.wanted)
    }

    /// Partial sums of narrow floats are kept wide, so that the result is rounded only once.
    pub fn partial_type(&self, dtype: DType) -> DType {
        if dtype.is_float() && dtype.bits() < 32 && !self.reduced().is_empty() { DType::F32 } else { dtype }
    }

    /// The whole dimensions are cut first, which leaves less to exchange.
    fn slice(&self, x: Value, slices: &[SliceDim]) -> Result<Value> {
        let (b, layout, tile) = (self.device.b, self.result_layout(), self.result_tile());
        let cut = |(d, size): (usize, usize)| {
            if layout[d].is_empty() { slices[d] } else { SliceDim::from(0..size) }
        };
        let x = b.slice(x, b.dims(x).into_iter().enumerate().map(cut))?;
        self.halo_dims().try_fold(x, |x, (d, split)| {
            let SliceDim { start, limit, stride } = slices[d];
            let (step, len) = ((tile[d] * stride) as i64, (tile[d] - 1) * stride + 1);
            let want = Want { first: start as i64, step, len, size: limit, fill: None };
            let x = self.device.exchange_halo(x, d, split, want)?;
            if stride == 1 { Ok(x) } else { b.slice_dim(x, d, SliceDim { start: 0, limit: len, stride }) }
        })
    }

    fn pad(&self, mut x: Value, fill: Value, mut padding: Vec<PadDim>) -> Result<Value> {
        for (d, split) in self.halo_dims() {
            let PadDim { low, interior, .. } = std::mem::take(&mut padding[d]);
            let want =
                Want { fill: Some(fill), ..Want::shifted(self.dims(0)[d], low, self.result_tile()[d]) };
            x = self.device.dilated_halo(x, d, split, interior, want)?;
        }
        self.device.b.pad(x, fill, padding)
    }

    fn concatenate(&self, operands: &[Value], dim: usize) -> Result<Value> {
        let (split, len) = (&self.result_layout()[dim], self.result_tile()[dim]);
        let (mut result, mut start) = (None, 0);
        for (operand, &x) in operands.iter().enumerate() {
            let size = self.dims(operand)[dim];
            let moved = self.device.exchange_halo(x, dim, split, Want::shifted(size, start, len))?;
            let from_here = |part: usize| start - (part * len) as i64..i64::MAX;
            result =
                Some(self.device.select_range([moved, result.unwrap_or(moved)], dim, split, from_here)?);
            start += size as i64;
        }
        Ok(result.unwrap_or(operands[0]))
    }

    fn convolution(&self, dims: &ConvDims, dtype: DType, x: Value, kernel: Value) -> Result<Value> {
        let (b, tile) = (self.device.b, self.result_tile());
        let (mut x, kernel) = (self.zero_padding(0, x)?, self.zero_padding(1, kernel)?);
        let (mut local, weights) = (dims.clone(), b.dims(kernel));
        local.feature_groups = b.dims(x)[dims.input.feature] / weights[dims.kernel.feature];
        local.batch_groups = b.dims(x)[dims.input.batch] / tile[dims.output.batch];
        for (s, &whole) in dims.window.iter().enumerate() {
            let (d, positions, size) =
                (dims.input.spatial[s], tile[dims.output.spatial[s]], weights[dims.kernel.spatial[s]]);
            let split = &self.choice.layouts[0][d];
            if !split.is_empty() && whole != WindowDim::UNIT {
                let step = if size < whole.size { size * whole.dilation } else { positions * whole.stride };
                let (want, window) = under_window(
                    WindowDim { size, ..whole },
                    positions,
                    step,
                    self.dims(0)[d],
                    b.scalar_like(x, 0),
                );
                x = self.device.dilated_halo(x, d, split, whole.base_dilation - 1, want)?;
                local.window[s] = window;
            }
        }
        b.op(Op::Convolution { dims: local.into(), dtype: self.partial_type(dtype) }, &[x, kernel])
    }
}
