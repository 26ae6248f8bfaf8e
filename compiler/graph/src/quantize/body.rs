//! Builds a TensorFlow function, node by node.

use std::cell::RefCell;

use itertools::Itertools;
use xlift_hlo::DType::{F32, I32};
use xlift_hlo::{DType, Tensor, Type};

use crate::format::{proto, write_attrs, write_node};
use crate::{Attrs, DataType, Graph, Output};

/// A tensor of the function. TensorFlow wants every node to state its types.
#[derive(Clone, Copy)]
pub(super) struct Typed(Output, pub DType);

#[derive(Default)]
pub(super) struct Body {
    graph: RefCell<Graph>,
    params: RefCell<Vec<proto::Argument>>,
}

impl Body {
    pub fn param(&self, name: &str, dtype: DType) -> Typed {
        self.params.borrow_mut().push(proto::Argument { name: name.into(), r#type: DataType::from(dtype).0 });
        Typed(self.graph.borrow_mut().add(name, "_Arg", &[], []), dtype)
    }

    pub fn with(&self, op: &str, inputs: &[Typed], attrs: impl Into<Attrs>, dtype: DType) -> Typed {
        let mut graph = self.graph.borrow_mut();
        let name = format!("{op}_{}", graph.nodes.len());
        Typed(graph.add(&name, op, &inputs.iter().map(|input| input.0).collect_vec(), attrs), dtype)
    }

    /// An op whose result has the type `T` of its first input.
    pub fn op(&self, op: &str, inputs: &[Typed]) -> Typed {
        self.with(op, inputs, [("T", inputs[0].1.into())], inputs[0].1)
    }

    pub fn constant(&self, value: Tensor) -> Typed {
        self.with(
            "Const",
            &[],
            [("dtype", value.dtype().into()), ("value", value.clone().into())],
            value.dtype(),
        )
    }

    pub fn number(&self, dtype: DType, value: f32) -> Typed {
        self.constant(Tensor::scalar(dtype, value))
    }

    pub fn ints(&self, dims: &[usize], values: impl IntoIterator<Item = impl TryInto<i32>>) -> Typed {
        let values = values.into_iter().map(|value| value.try_into().unwrap_or(i32::MAX)).collect_vec();
        self.constant(Tensor::from_fn(Type::new(I32, dims), |i| values[i]))
    }

    pub fn cast(&self, x: Typed, dtype: DType) -> Typed {
        self.with("Cast", &[x], [("SrcT", x.1.into()), ("DstT", dtype.into())], dtype)
    }

    /// Some of the sizes of a tensor. A count of -1 takes all the rest.
    pub fn sizes(&self, x: Typed, first: Typed, count: Typed) -> Typed {
        let shape = self.with("Shape", &[x], [("T", x.1.into())], I32);
        self.with("Slice", &[shape, first, count], [("T", I32.into()), ("Index", I32.into())], I32)
    }

    pub fn concatenate(&self, parts: [Typed; 2]) -> Typed {
        self.with(
            "ConcatV2",
            &[parts[0], parts[1], self.number(I32, 0.0)],
            [("T", I32.into()), ("N", 2_i64.into())],
            I32,
        )
    }

    pub fn finish(self, name: &str, result: Typed) -> proto::FunctionDef {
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
