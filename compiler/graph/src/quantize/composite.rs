//! Builds the function that computes one spot with int8 weights.

use std::cell::RefCell;

use itertools::Itertools;
use prost::Message;
use xlift_hlo::{DType, DotDims, Result, Tensor, Type, bail, ensure, row_major_strides};

use super::spots::{Kind, Spot};
use super::{Mode, Settings};
use crate::format::{proto, write_attrs, write_node};
use crate::{Attr, Attrs, DataType, Graph, Node, Output};

use DType::{F32, I8, I32};

/// The function, and an unnamed node that calls it. The weights are added to `graph`, and passed in.
pub(super) fn build(
    graph: &mut Graph,
    spot: &Spot,
    settings: &Settings,
    range: Option<[f32; 2]>,
) -> Result<(proto::FunctionDef, Node)> {
    let product = graph.nodes[spot.nodes[0]].clone();
    let weights = Weights::new(spot, settings.per_channel).map_err(|error| product.blame(error))?;
    let body = Body::default();
    let input_type = if spot.has_activations() { F32 } else { product.attrs.or("Tindices", I32)? };
    let (x, w) = (body.param("input", input_type), body.param("weights", I8));
    let result = match spot.kind {
        Kind::Gather => body.gather(x, w, &weights),
        _ => body
            .layer(spot, &product.attrs, settings.mode, range, [x, w], &weights)
            .map_err(|error| product.blame(error))?,
    };

    let mut stored = graph.constant(&format!("{}/weights", spot.function), weights.values);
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
    Ok((body.finish(&spot.function, result), call))
}

struct Weights {
    values: Tensor,
    /// These two have the shape of the channels.
    scales: Tensor,
    sums: Tensor,
}

impl Weights {
    fn new(spot: &Spot, per_channel: bool) -> Result<Self> {
        let (floats, dims) = (spot.weights.as_slice::<f32>()?, spot.weights.dims());
        ensure!(floats.iter().all(|w| w.is_finite()), "its weights hold a NaN or an infinity");
        let sizes = spot.channels.iter().map(|&d| dims[d]).collect_vec();
        let strides = row_major_strides(dims);
        let channel = |i: usize| {
            spot.channels.iter().fold(0, |channel, &d| channel * dims[d] + i / strides[d] % dims[d])
        };
        let mut largest = vec![0.0_f32; sizes.iter().product()];
        floats.iter().enumerate().for_each(|(i, w)| largest[channel(i)] = w.abs().max(largest[channel(i)]));
        let overall = largest.iter().copied().fold(0.0, f32::max);
        let scale = |&own: &f32| {
            Some(if per_channel { own } else { overall } / 127.0)
                .filter(|scale| scale.is_normal())
                .unwrap_or(1.0)
        };
        let (scales, mut sums) = (largest.iter().map(scale).collect_vec(), vec![0_i32; largest.len()]);
        let quantize = |(i, w): (usize, &f32)| {
            let (channel, q) = (channel(i), (w / scales[channel(i)]).round_ties_even() as i8);
            sums[channel] = sums[channel].wrapping_add(q.into());
            q
        };
        let values = Tensor::from_slice(dims, &floats.iter().enumerate().map(quantize).collect_vec())?;
        Ok(Self {
            values,
            scales: Tensor::from_slice(&sizes, &scales)?,
            sums: Tensor::from_slice(&sizes, &sums)?,
        })
    }
}

/// A tensor of the function. TensorFlow wants every node to state its types.
#[derive(Clone, Copy)]
struct Typed(Output, DType);

#[derive(Default)]
struct Body {
    graph: RefCell<Graph>,
    params: RefCell<Vec<proto::Argument>>,
}

impl Body {
    fn param(&self, name: &str, dtype: DType) -> Typed {
        self.params.borrow_mut().push(proto::Argument { name: name.into(), r#type: DataType::from(dtype).0 });
        Typed(self.graph.borrow_mut().add(name, "_Arg", &[], []), dtype)
    }

    fn with(&self, op: &str, inputs: &[Typed], attrs: impl Into<Attrs>, dtype: DType) -> Typed {
        let mut graph = self.graph.borrow_mut();
        let name = format!("{op}_{}", graph.nodes.len());
        Typed(graph.add(&name, op, &inputs.iter().map(|input| input.0).collect_vec(), attrs), dtype)
    }

    /// An op whose result has the type `T` of its first input.
    fn op(&self, op: &str, inputs: &[Typed]) -> Typed {
        self.with(op, inputs, [("T", inputs[0].1.into())], inputs[0].1)
    }

    fn constant(&self, value: Tensor) -> Typed {
        self.with(
            "Const",
            &[],
            [("dtype", value.dtype().into()), ("value", value.clone().into())],
            value.dtype(),
        )
    }

    fn number(&self, dtype: DType, value: f32) -> Typed {
        self.constant(Tensor::scalar(dtype, value))
    }

    fn ints(&self, dims: &[usize], values: impl IntoIterator<Item = impl TryInto<i32>>) -> Typed {
        let values = values.into_iter().map(|value| value.try_into().unwrap_or(i32::MAX)).collect_vec();
        self.constant(Tensor::from_fn(Type::new(I32, dims), |i| values[i]))
    }

    fn cast(&self, x: Typed, dtype: DType) -> Typed {
        self.with("Cast", &[x], [("SrcT", x.1.into()), ("DstT", dtype.into())], dtype)
    }

    /// Some of the sizes of a tensor. A count of -1 takes all the rest.
    fn sizes(&self, x: Typed, first: Typed, count: Typed) -> Typed {
        let shape = self.with("Shape", &[x], [("T", x.1.into())], I32);
        self.with("Slice", &[shape, first, count], [("T", I32.into()), ("Index", I32.into())], I32)
    }

    fn concatenate(&self, parts: [Typed; 2]) -> Typed {
        self.with(
            "ConcatV2",
            &[parts[0], parts[1], self.number(I32, 0.0)],
            [("T", I32.into()), ("N", 2_i64.into())],
            I32,
        )
    }

    fn gather(&self, indices: Typed, table: Typed, weights: &Weights) -> Typed {
        let take = |x: Typed| {
            let types = [("Tparams", x.1.into()), ("Tindices", indices.1.into()), ("Taxis", I32.into())];
            self.with("GatherV2", &[x, indices, self.number(I32, 0.0)], types, x.1)
        };
        let scales =
            self.op("ExpandDims", &[take(self.constant(weights.scales.clone())), self.number(I32, -1.0)]);
        self.op("Mul", &[self.cast(take(table), F32), scales])
    }

    fn layer(
        &self,
        spot: &Spot,
        attrs: &Attrs,
        mode: Mode,
        range: Option<[f32; 2]>,
        [input, w]: [Typed; 2],
        weights: &Weights,
    ) -> Result<Typed> {
        let (mut x, mut scales, mut zero_point) =
            (input, self.constant(weights.scales.clone()), self.number(F32, 0.0));
        if mode != Mode::WeightOnly {
            let [scale, zero] = match (mode, range) {
                (Mode::Static, Some(range)) => {
                    let [low, high] = [range[0].min(0.0), range[1].max(0.0)];
                    let scale = (high / 255.0 - low / 255.0).max(SMALLEST_SCALE);
                    [scale, (-128.0 - low / scale).round_ties_even()].map(|value| self.number(F32, value))
                }
                (Mode::Static, None) => bail!("static quantization needs the range of its input"),
                _ => self.measure(x),
            };
            let shifted = self.op("AddV2", &[self.op("Mul", &[x, self.op("Reciprocal", &[scale])]), zero]);
            let clamped = self.op(
                "Maximum",
                &[self.op("Minimum", &[shifted, self.number(F32, 127.0)]), self.number(F32, -128.0)],
            );
            (x, scales, zero_point) =
                (self.cast(self.op("Round", &[clamped]), I8), self.op("Mul", &[scales, scale]), zero);
        }
        let mut y = match &spot.kind {
            Kind::Dot { dims, .. } => self.dot(x, w, dims),
            Kind::Rows { dims } => {
                let depth = spot.weights.dims()[dims.rhs_contracting[0]] as i64;
                self.dot(self.op("Reshape", &[x, self.ints(&[2], [-1, depth])]), w, dims)
            }
            _ => self.convolve(x, w, zero_point, spot, attrs)?,
        };
        if mode != Mode::WeightOnly {
            let correction =
                self.op("Mul", &[self.constant(weights.sums.clone()), self.cast(zero_point, I32)]);
            y = self.cast(self.op("Sub", &[y, correction]), F32);
        }
        y = self.op("Mul", &[y, scales]);
        if let Kind::Dot { order, .. } = &spot.kind
            && !order.is_sorted()
        {
            y = self.op("Transpose", &[y, self.ints(&[order.len()], order.iter().copied())]);
        }
        y = spot.bias.iter().fold(y, |y, bias| self.op("AddV2", &[y, self.constant(bias.clone())]));
        y = spot.activation.iter().fold(y, |y, activation| self.op(activation, &[y]));
        if let Kind::Rows { .. } = spot.kind {
            let (rank, [zero, one]) =
                (self.with("Rank", &[input], [("T", F32.into())], I32), [0, 1].map(|n| self.ints(&[1], [n])));
            let leading = self.sizes(input, zero, self.op("Sub", &[rank, one]));
            y = self.op("Reshape", &[y, self.concatenate([leading, self.sizes(y, one, one)])]);
        }
        Ok(y)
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

    fn dot(&self, x: Typed, w: Typed, dims: &DotDims) -> Typed {
        let [lhs_contracting, rhs_contracting] = [&dims.lhs_contracting, &dims.rhs_contracting]
            .map(|dims| dims.iter().map(|&d| d as u32).collect());
        self.product(
            "XlaDotV2",
            &[x, w],
            &proto::DotDimensions { lhs_contracting, rhs_contracting, ..Default::default() },
        )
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

    fn finish(self, name: &str, result: Typed) -> proto::FunctionDef {
        let (graph, params) = (self.graph.into_inner(), self.params.into_inner());
        // A function refers to a result by the name that its op gives it.
        let reference = |output: Output| {
            let node = &graph.nodes[output.node];
            match &*node.op {
                "_Arg" => node.name.to_string(),
                "AddV2" | "FloorDiv" | "FloorMod" | "Maximum" | "Minimum" | "Mul" | "RealDiv" | "Sub" => {
                    format!("{}:z:0", node.name)
                }
                "Cast" | "Reciprocal" | "Round" | "Transpose" => format!("{}:y:0", node.name),
                "Relu" | "Relu6" => format!("{}:activations:0", node.name),
                _ => format!("{}:output:0", node.name),
            }
        };
        proto::FunctionDef {
            node_def: graph.nodes[params.len()..]
                .iter()
                .map(|node| write_node(&graph, node, reference))
                .collect(),
            ret: vec![proto::StringEntry { key: "result".into(), value: reference(result.0) }],
            attr: write_attrs(&[("tf_quant.composite_function", true.into())].into()),
            signature: proto::OpDef {
                name: name.into(),
                input_arg: params,
                output_arg: vec![proto::Argument { name: "result".into(), r#type: DataType::from(F32).0 }],
                ..Default::default()
            },
            control_ret: Vec::new(),
        }
    }
}

/// Keeps an input that is always zero from being divided by zero.
const SMALLEST_SCALE: f32 = 1e-30;
