//! Reads a SavedModel: the graph that is tagged for serving, its signatures and its variables.

use std::collections::BTreeMap;
use std::path::Path;

use xlift_hlo::{Result, bail};

use super::{Checkpoint, proto, read_graph, read_message};
use crate::variables::variable_name;
use crate::{Attr, Binding, DataType, Function, Model, Shape, Signature};

/// `file` is the `saved_model.pb` in the model's folder.
pub(crate) fn read_saved_model(file: &Path) -> Result<Model> {
    let graphs = read_message::<proto::SavedModel>(file)?.meta_graphs;
    let preference = |graph: &proto::MetaGraph| {
        let tags = &graph.meta_info_def.tags;
        (!tags.iter().any(|tag| tag == "serve"), tags.len())
    };
    let Some(meta) = graphs.into_iter().min_by_key(preference) else {
        bail!("the SavedModel holds no graph")
    };
    let mut model = read_graph(meta.graph_def)?;
    let entry_points = meta.signature_def.into_iter().filter(|entry| entry.key != "__saved_model_init_op");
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
    Ok(model)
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
        let Attr::Strings(keys) = source(*reader.inputs.get(1)?).attrs.get::<&Attr>("value")? else {
            return None;
        };
        Some((variable_name(source(handle)), keys.get(graph.through_identities(value).index)?.clone()))
    };
    let keys: BTreeMap<_, _> = graph.nodes.iter().filter_map(assignment).collect();
    if !keys.is_empty() {
        model.checkpoint = Checkpoint::read(prefix)?;
    }
    for (name, key) in &keys {
        model.variables.extend(model.checkpoint.tensor(key)?.map(|value| (name.clone(), value)));
    }
    model.checkpoint.keys = keys;
    Ok(())
}
