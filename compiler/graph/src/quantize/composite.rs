//! Builds the function that computes one spot with int8 weights.

use itertools::Itertools;
use prost::Message;
use rustc_hash::FxHashMap;
use xlift_hlo::DType::{F32, I8, I32};
use xlift_hlo::{Dims, Result, Tensor, Type, bail, ensure};

use super::body::{Body, Typed};
use super::dot::Dot;
use super::spots::{Kind, Spot};
use super::weights::Weights;
use super::{Mode, Settings};
use crate::format::proto;
use crate::{Attr, Attrs, Graph, Node, Output};

/// Keeps an input that is always zero from being divided by zero.
const SMALLEST_SCALE: f32 = 1e-30;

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
        _ => Ok(Operand {
            x,
            zero_point: body.number(F32, 0.0),
            correction: None,
            scales: body.scales(&weights, 1.0),
        }),
    };
    let result = match &spot.kind {
        Kind::Gather { axis } => Ok(body.gather(x, w, *axis, &weights)),
        Kind::Dot(dot) => body.dot(x, w, dot, prepare),
        Kind::Convolution { .. } => prepare(x).and_then(|input| {
            Ok(body.dequantize(body.convolve(input.x, w, input.zero_point, spot, &product.attrs)?, &input))
        }),
    };
    let mut y = result.map_err(|error| product.blame(error))?;
    y = spot.bias.iter().fold(y, |y, bias| body.op("AddV2", &[y, body.constant(bias.clone())]));
    y = spot.activation.iter().fold(y, |y, activation| body.op(activation, &[y]));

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

/// Activations as a product takes them, and what turns its result into real values.
struct Operand {
    x: Typed,
    /// A float.
    zero_point: Typed,
    /// What the zero point adds to each channel of an integer product.
    correction: Option<Typed>,
    scales: Typed,
}

impl Body {
    fn scales(&self, weights: &Weights, factor: f32) -> Typed {
        self.constant(Tensor::from_fn(Type::new(F32, &weights.channel_shape), |i| weights.scales[i] * factor))
    }

    fn sums(&self, weights: &Weights, factor: i32) -> Typed {
        self.ints(&weights.channel_shape, weights.sums.iter().map(|sum| sum.wrapping_mul(factor)))
    }

    fn quantize(&self, x: Typed, inverse_scale: Typed, zero_point: Typed) -> Typed {
        let shifted = self.op("AddV2", &[self.op("Mul", &[x, inverse_scale]), zero_point]);
        let capped = self.op("Minimum", &[shifted, self.number(F32, 127.0)]);
        self.cast(self.op("Round", &[self.op("Maximum", &[capped, self.number(F32, -128.0)])]), I8)
    }

    fn dequantize(&self, product: Typed, input: &Operand) -> Typed {
        let corrected =
            input.correction.map(|correction| self.cast(self.op("Sub", &[product, correction]), F32));
        self.op("Mul", &[corrected.unwrap_or(product), input.scales])
    }

    /// Quantizes by a known range, so that the correction and the scales are constants.
    fn by_range(&self, x: Typed, range: [f32; 2], weights: &Weights) -> Operand {
        let [low, high] = [range[0].min(0.0), range[1].max(0.0)];
        let scale = (high / 255.0 - low / 255.0).max(SMALLEST_SCALE);
        let zero = (-128.0 - low / scale).round_ties_even();
        let zero_point = self.number(F32, zero);
        Operand {
            x: self.quantize(x, self.number(F32, scale.recip()), zero_point),
            zero_point,
            correction: Some(self.sums(weights, zero as i32)),
            scales: self.scales(weights, scale),
        }
    }

    fn by_own_range(&self, x: Typed, weights: &Weights) -> Operand {
        let [scale, zero_point] = self.measure(x);
        Operand {
            x: self.quantize(x, self.op("Reciprocal", &[scale]), zero_point),
            zero_point,
            correction: Some(self.op("Mul", &[self.sums(weights, 1), self.cast(zero_point, I32)])),
            scales: self.op("Mul", &[self.scales(weights, 1.0), scale]),
        }
    }

    /// The scale and the zero point of a tensor's own range, widened to hold zero.
    fn measure(&self, x: Typed) -> [Typed; 2] {
        let flat = self.op("Reshape", &[x, self.ints(&[1], [-1])]);
        let end = |reduce, widen| {
            self.op(widen, &[self.op(reduce, &[flat, self.number(I32, 0.0)]), self.number(F32, 0.0)])
        };
        let (low, high) = (end("Min", "Minimum"), end("Max", "Maximum"));
        let step = self.op("RealDiv", &[self.op("Sub", &[high, low]), self.number(F32, 255.0)]);
        let scale = self.op("Maximum", &[step, self.number(F32, SMALLEST_SCALE)]);
        [
            scale,
            self.op(
                "Round",
                &[self.op("Sub", &[self.number(F32, -128.0), self.op("RealDiv", &[low, scale])])],
            ),
        ]
    }

    /// An `XlaDotV2` or `XlaConvV2`, which sums int8 products as int32.
    fn product(&self, op: &str, inputs: &[Typed], numbers: &impl Message) -> Typed {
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
        let x = dot.stretch.iter().fold(x, |x, shape| self.op("Mul", &[x, ones(shape)]));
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

    /// Pads with the zero point, which stands for zero, so that one correction holds at the borders too.
    fn convolve(
        &self,
        mut x: Typed,
        w: Typed,
        zero_point: Typed,
        spot: &Spot,
        attrs: &Attrs,
    ) -> Result<Typed> {
        let (kernel, one) = (spot.weights.dims(), self.ints(&[1], [1]));
        let (rank, n) = (kernel.len(), kernel.len() - 2);
        let (strides, dilations) =
            (attrs.require::<Vec<usize>>("strides")?, attrs.or("dilations", vec![1_usize; rank])?);
        ensure!(strides.len() == rank && dilations.len() == rank, "it needs {rank} strides and dilations");
        let reaches = (0..rank)
            .map(|d| if (1..=n).contains(&d) { (kernel[d - 1] - 1) * dilations[d] } else { 0 })
            .collect_vec();
        let padding = match attrs.require("padding")? {
            "SAME" if reaches.iter().any(|&reach| reach > 0) => {
                let sizes = self.sizes(x, self.ints(&[1], [0]), self.ints(&[1], [-1]));
                let beyond = self.op(
                    "FloorMod",
                    &[self.op("Sub", &[sizes, one]), self.ints(&[rank], strides.iter().copied())],
                );
                let total = self.op(
                    "Maximum",
                    &[self.op("Sub", &[self.ints(&[rank], reaches), beyond]), self.number(I32, 0.0)],
                );
                let before = self.op("FloorDiv", &[total, self.number(I32, 2.0)]);
                let ends = [before, self.op("Sub", &[total, before])];
                Some(self.with(
                    "Pack",
                    &ends,
                    [("T", I32.into()), ("N", 2_i64.into()), ("axis", 1_i64.into())],
                    I32,
                ))
            }
            "EXPLICIT" => match attrs.require::<Vec<usize>>("explicit_paddings")? {
                amounts if amounts.len() == 2 * rank => Some(self.ints(&[rank, 2], amounts)),
                _ => bail!("it needs two explicit paddings for each dimension"),
            },
            _ => None,
        };
        x = padding.iter().fold(x, |x, &padding| self.op("PadV2", &[x, padding, self.cast(zero_point, x.1)]));
        let groups = match spot.kind {
            Kind::Convolution { groups: Some(groups) } => self.ints(&[], [groups]),
            _ => {
                let channels = self
                    .op("Reshape", &[self.sizes(x, self.ints(&[1], [rank - 1]), one), self.ints(&[0], [0])]);
                self.op("FloorDiv", &[channels, self.ints(&[], [kernel[n]])])
            }
        };
        let (spatial, last) = ((1..=n as u32).collect_vec(), rank as u32 - 1);
        let numbers = proto::ConvolutionDimensions {
            input_batch: 0,
            input_feature: last,
            input_spatial: spatial.clone(),
            kernel_input_feature: last - 1,
            kernel_output_feature: last,
            kernel_spatial: (0..n as u32).collect(),
            output_batch: 0,
            output_feature: last,
            output_spatial: spatial,
        };
        let inner = |steps: &[usize]| self.ints(&[n], steps[1..=n].iter().copied());
        let inputs = [
            x,
            w,
            inner(&strides),
            self.ints(&[n, 2], vec![0; 2 * n]),
            inner(&vec![1; rank]),
            inner(&dilations),
            groups,
        ];
        Ok(self.product("XlaConvV2", &inputs, &numbers))
    }
}
