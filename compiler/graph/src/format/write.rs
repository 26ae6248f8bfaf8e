//! Writes graphs as GraphDefs that TensorFlow can import.

use itertools::Itertools;
use prost::bytes::Bytes;
use rustc_hash::FxHashSet;
use xlift_hlo::{Result, bail};

use super::proto;
use crate::{Attr, Attrs, DataType, Graph, Library, Node, Output, Shape};

/// The version of GraphDef in TensorFlow 2.13, by when all the ops that xlift writes had their present form.
const PRODUCER: i32 = 1482;

/// Writes the nodes, and the functions that they call: those of `own`, and those of the library.
pub(crate) fn write_graph(
    graph: &Graph,
    own: Vec<proto::FunctionDef>,
    library: &Library,
) -> Result<proto::GraphDef> {
    let mut seen: FxHashSet<_> = own.iter().map(|function| function.signature.name.clone()).collect();
    let mut pending = graph.nodes.iter().flat_map(|node| node.attrs.callees()).collect_vec();
    let mut functions = own;
    while let Some(name) = pending.pop() {
        if seen.insert(name.into()) {
            let Some(source) = library.source(name) else {
                bail!("the function `{name}` cannot be written as a GraphDef")
            };
            functions.push(source.clone());
            let attrs = source.node_def.iter().flat_map(|node| &node.attr).map(|entry| &entry.value);
            let callees = attrs
                .flat_map(|value| value.func.iter().chain(value.list.iter().flat_map(|list| &list.func)));
            pending.extend(callees.map(|callee| callee.name.as_str()));
            pending.extend(
                source.node_def.iter().map(|node| node.op.as_str()).filter(|op| library.source(op).is_some()),
            );
        }
    }
    Ok(proto::GraphDef {
        node: graph.nodes.iter().map(|node| write_node(graph, node, |input| graph.name(input))).collect(),
        library: Some(proto::FunctionLibrary { function: functions }),
        versions: Some(proto::Version { producer: PRODUCER }),
    })
}

pub(crate) fn write_node(graph: &Graph, node: &Node, name: impl Fn(Output) -> String) -> proto::NodeDef {
    let controls = node.controls.iter().unique().map(|&control| format!("^{}", graph.nodes[control].name));
    proto::NodeDef {
        name: node.name.to_string(),
        op: node.op.to_string(),
        input: node.inputs.iter().map(|&input| name(input)).chain(controls).collect(),
        device: node.device.to_string(),
        attr: write_attrs(&node.attrs),
    }
}

pub(crate) fn write_attrs(attrs: &Attrs) -> Vec<proto::AttrEntry> {
    // These two describe the graph that the node came from.
    let kept = attrs
        .iter()
        .filter(|(name, attr)| !matches!(*name, "_class" | "_output_shapes") && **attr != Attr::Unknown);
    kept.map(|(name, attr)| proto::AttrEntry { key: name.into(), value: write_attr(attr) }).collect()
}

fn write_attr(attr: &Attr) -> proto::AttrValue {
    let mut value = proto::AttrValue::default();
    match attr {
        Attr::Bytes(x) => value.s = Some(x.clone()),
        Attr::Int(x) => value.i = Some(*x),
        Attr::Float(x) => value.f = Some(*x),
        Attr::Bool(x) => value.b = Some(*x),
        Attr::Type(x) => value.r#type = Some(x.0),
        Attr::Shape(Shape(sizes)) => {
            let dim =
                sizes.iter().flatten().map(|size| proto::Dim { size: size.map_or(-1, |size| size as i64) });
            value.shape = Some(proto::Shape { dim: dim.collect(), unknown_rank: sizes.is_none() });
        }
        Attr::Tensor(tensor) => value.tensor = Some(write_tensor(tensor).into()),
        Attr::Splat(scalar, dims) => value.tensor = Some(super::tensor::write_splat(scalar, dims).into()),
        Attr::Strings(strings) => {
            let dims = if strings.len() == 1 { Vec::new() } else { vec![strings.len()] };
            let string_val = strings.iter().cloned().map(Bytes::from).collect();
            let tensor = proto::Tensor {
                dtype: DataType::STRING.0,
                tensor_shape: dims[..].into(),
                string_val,
                ..Default::default()
            };
            value.tensor = Some(tensor.into());
        }
        Attr::Func(name) => value.func = Some(proto::Named { name: name.clone() }),
        Attr::List(items) => {
            let list = value.list.insert(Box::default());
            for item in items.iter().map(write_attr) {
                list.s.extend(item.s.map(Bytes::from));
                list.i.extend(item.i);
                list.f.extend(item.f);
                list.b.extend(item.b);
                list.r#type.extend(item.r#type);
                list.shape.extend(item.shape);
                list.func.extend(item.func);
            }
        }
        Attr::Unknown => {}
    }
    value
}

pub(crate) fn write_tensor(tensor: &xlift_hlo::Tensor) -> proto::Tensor {
    proto::Tensor {
        dtype: DataType::from(tensor.dtype()).0,
        tensor_shape: tensor.dims().into(),
        tensor_content: Bytes::copy_from_slice(tensor.bytes()),
        ..Default::default()
    }
}
