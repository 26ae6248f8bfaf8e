//! Builds the function that computes one spot with int8 weights.

use prost::Message;
use rustc_hash::FxHashMap;
use xlift_hlo::DType::{F32, I8, I32};
use xlift_hlo::{Dims, Result, Tensor, Type, bail};

use super::activations::Operand;
use super::body::{Body, Typed};
use super::dot::Dot;
use super::spots::{Kind, Spot};
use super::weights::Weights;
use super::{Mode, Settings};
use crate::format::proto;
use crate::{Attr, Attrs, Graph, Node, Output};

/// The function, and an unnamed node that calls it. The weights are passed in, and are added to `graph`
/// unless they are `stored` there already.
pub(super) fn build(
    graph: &mut Graph,
    stored: &mut FxHashMap<Tensor, Output>,
    spot: &Spot,
    settings: &Settings,
    range: Option<[f32; 2]>,
) -> Result<(proto::FunctionDef, Node)> {
    let product = graph.nodes[spot.nodes[0]].clone();
    let weights = Weights::new(spot, settings.per_channel).map_err(|error| product.blame(error))?;
    let body = Body::default();
    let input_type = if spot.has_activations() { F32 } else { product.attrs.or("Tindices", I32)? };
    let (x, w) = (body.param("input", input_type), body.param("weights", I8));
    let prepare = |x| match (settings.mode, range) {
        (Mode::Static, None) => bail!("static quantization needs the range of its input"),
        (Mode::Static, Some(range)) if !weights.may_overflow => Ok(body.by_range(x, range, &weights)),
        (Mode::Dynamic, _) if !weights.may_overflow => Ok(body.by_own_range(x, &weights)),
        _ => Ok(body.as_floats(x, &weights)),
    };
    let result = match &spot.kind {
        Kind::Gather { axis } => Ok(body.gather(x, w, *axis, &weights)),
        Kind::Dot(dot) => body.dot(x, w, dot, prepare),
        Kind::Convolution { .. } => prepare(x).and_then(|input| {
            Ok(body.dequantize(body.convolve(input.x, w, input.zero_point, spot, &product.attrs)?, &input))
        }),
    };
    let mut y = result.map_err(|error| product.blame(error))?;
    y = spot.bias.as_ref().map_or(y, |bias| body.op("AddV2", &[y, body.constant(bias.clone())]));
    y = spot.activation.as_ref().map_or(y, |activation| body.op(activation, &[y]));

    let mut stored = *stored
        .entry(weights.values)
        .or_insert_with_key(|values| graph.constant(&format!("{}/weights", spot.function), values.clone()));
    if let Some(sharding) = spot.sharding {
        let attrs = graph.nodes[sharding].attrs.with("T", I8);
        stored = graph.add(&format!("{}/sharded_weights", spot.function), "XlaSharding", &[stored], attrs);
    }
    let attrs =
        [("Tin", [input_type, I8].into()), ("Tout", [F32].into()), ("f", Attr::Func(spot.function.clone()))];
    let controls = spot.nodes.iter().flat_map(|&id| graph.nodes[id].controls.clone()).collect();
    let call = Node {
        op: "PartitionedCall".into(),
        inputs: vec![spot.input, stored],
        controls,
        attrs: attrs.into(),
        ..product
    };
    Ok((body.finish(&spot.function, y), call))
}

impl Body {
    /// An `XlaDotV2` or `XlaConvV2`, which sums int8 products as int32.
    pub(super) fn product(&self, op: &str, inputs: &[Typed], numbers: &impl Message) -> Typed {
        let dtype = if inputs[0].1 == I8 { I32 } else { F32 };
        let attrs = Attrs::from([
            ("LhsT", inputs[0].1.into()),
            ("RhsT", I8.into()),
            ("preferred_element_type", dtype.into()),
            ("dimension_numbers", Attr::Bytes(numbers.encode_to_vec())),
            ("precision_config", "".into()),
        ]);
        self.with(op, inputs, if inputs.len() > 2 { attrs.with("Tindices", I32) } else { attrs }, dtype)
    }

    fn gather(&self, indices: Typed, table: Typed, axis: usize, weights: &Weights) -> Typed {
        let take = |x: Typed, axis: usize| {
            let types = [("Tparams", x.1.into()), ("Tindices", indices.1.into()), ("Taxis", I32.into())];
            self.with("GatherV2", &[x, indices, self.ints(&[], [axis])], types, x.1)
        };
        self.op("Mul", &[self.cast(take(table, axis), F32), take(self.scales(weights, 1.0), 0)])
    }

    fn dot(
        &self,
        x: Typed,
        w: Typed,
        dot: &Dot,
        prepare: impl Fn(Typed) -> Result<Operand>,
    ) -> Result<Typed> {
        let ones = |shape: &Dims| self.constant(Tensor::from_fn(Type::new(F32, shape), |_| 1.0_f32));
        let x = dot.stretch.as_ref().map_or(x, |shape| self.op("Mul", &[x, ones(shape)]));
        // XlaDotV2 counts dimensions from the front, so leading ones of unknown number are flattened.
        let number = |n: i64| self.ints(&[1], [n]);
        let leading = dot.trailing.map(|trailing| {
            self.op("Sub", &[self.with("Rank", &[x], [("T", F32.into())], I32), number(trailing as i64)])
        });
        let flat = leading.map_or(x, |leading| {
            self.op("Reshape", &[x, self.concatenate([number(-1), self.sizes(x, leading, number(-1))])])
        });

        let input = prepare(flat)?;
        let list = |dims: &Dims| dims.iter().map(|&d| d as u32).collect();
        let numbers = proto::DotDimensions {
            lhs_contracting: list(&dot.dims.lhs_contracting),
            rhs_contracting: list(&dot.dims.rhs_contracting),
            lhs_batch: list(&dot.dims.lhs_batch),
            rhs_batch: list(&dot.dims.rhs_batch),
        };
        let mut y = self.dequantize(self.product("XlaDotV2", &[input.x, w], &numbers), &input);
        if !dot.order.is_sorted() {
            y = self.op("Transpose", &[y, self.ints(&[dot.order.len()], dot.order.iter().copied())]);
        }
        Ok(leading.map_or(y, |leading| {
            let shape = [self.sizes(x, number(0), leading), self.sizes(y, number(1), number(-1))];
            self.op("Reshape", &[y, self.concatenate(shape)])
        }))
    }
}
