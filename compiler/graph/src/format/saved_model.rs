//! Reads a SavedModel: the graph that is tagged for serving, its signatures and its variables.

use std::collections::BTreeMap;
use std::path::Path;

use xlift_hlo::{Error, Result, bail};

use super::{Checkpoint, proto, read_graph, read_message};
use crate::variables::variable_name;
use crate::{Attr, Binding, DataType, Function, Model, Shape, Signature};

/// The signature that is no entry point, but names the op to run after loading.
const INIT_OP: &str = "__saved_model_init_op";

/// `file` is the `saved_model.pb` in the model's folder.
pub(crate) fn read_saved_model(file: &Path) -> Result<Model> {
    let graphs = read_message::<proto::SavedModel>(file)?.meta_graphs;
    let preference = |graph: &proto::MetaGraph| {
        let tags = &graph.meta_info_def.tags;
        (!tags.iter().any(|tag| tag == "serve"), tags.len())
    };
    let Some(meta) = graphs.into_iter().min_by_key(preference) else {
        return Err(
            Error::new("the SavedModel holds no graph").help("if this is a GraphDef, give it another name")
        );
    };
    let init_op = init_op(&meta);
    let mut model = read_graph(meta.graph_def)?;
    let entry_points = meta.signature_def.into_iter().filter(|entry| entry.key != INIT_OP);
    model.signatures = entry_points
        .map(|entry| {
            (
                entry.key,
                Signature { inputs: bindings(entry.value.inputs), outputs: bindings(entry.value.outputs) },
            )
        })
        .collect();
    if let Some(saver) = meta.saver_def {
        restore(&mut model, &saver.restore_op_name, &file.with_file_name("variables").join("variables"))?;
    }
    if let Some(name) = init_op {
        model.initialize(&name).map_err(|error| error.context(format_args!("the init op `{name}`")))?;
    }
    Ok(model)
}

/// Older models name it in a collection.
fn init_op(meta: &proto::MetaGraph) -> Option<String> {
    let signature = meta.signature_def.iter().find(|entry| entry.key == INIT_OP);
    let listed =
        |key: &str| meta.collection_def.iter().find(|entry| entry.key == key)?.value.node_list.value.first();
    let named = signature.and_then(|entry| entry.value.outputs.first()).map(|output| &output.value.name);
    named.or_else(|| listed("saved_model_main_op")).or_else(|| listed("legacy_init_op")).cloned()
}

fn bindings(entries: Vec<proto::TensorInfoEntry>) -> BTreeMap<String, Binding> {
    let binding = |info: proto::TensorInfo| Binding {
        shape: info.tensor_shape.as_ref().map(Shape::from).unwrap_or_default(),
        dtype: DataType(info.dtype),
        tensor: info.name,
    };
    entries.into_iter().map(|entry| (entry.key, binding(entry.value))).collect()
}

/// Only the graph's restore op knows which key belongs to which variable, so this reads its assignments.
fn restore(model: &mut Model, restore_op: &str, prefix: &Path) -> Result<()> {
    let Some(root) = model.graph.names().find(restore_op) else {
        bail!("the restore op `{restore_op}` is not in the graph")
    };
    let graph = Function::new(&model.graph, &[], &[], &[root.node])?.inlined(&model.library)?.graph;
    let source = |output| &graph.nodes[graph.through_identities(output).node];
    let assignment = |node: &crate::Node| {
        let ("AssignVariableOp" | "Assign", &[handle, value]) = (&*node.op, &node.inputs[..]) else {
            return None;
        };
        let reader = Some(source(value)).filter(|reader| &*reader.op == "RestoreV2")?;
        let listed = |input: usize| match source(*reader.inputs.get(input)?).attrs.get::<&Attr>("value")? {
            // A constant may leave out the copies of its last string.
            Attr::Strings(strings) => strings.get(graph.through_identities(value).index).or(strings.last()),
            _ => None,
        };
        Some((variable_name(source(handle)), (listed(1)?, listed(2).filter(|spec| !spec.is_empty()))))
    };
    let assignments: BTreeMap<_, _> = graph.nodes.iter().filter_map(assignment).collect();
    if !assignments.is_empty() {
        model.checkpoint = Checkpoint::read(prefix)?;
    }
    for (name, (key, spec)) in assignments {
        let slice = spec.map(|spec| proto::TensorSlice::parse(spec)).transpose()?;
        let value = model.checkpoint.restore(name.clone(), key, slice)?;
        model.variables.extend(value.map(|value| (name, value)));
    }
    Ok(())
}
