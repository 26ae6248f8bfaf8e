//! A SavedModel's init op, which TensorFlow runs once the variables are restored.
//!
//! It fills lookup tables and unsaved variables, and may change saved ones. Much of it may work on strings or
//! files, so each write is judged alone. A variable whose write cannot run is left with no value, and whatever
//! reads it then fails, rather than see a value that TensorFlow would have replaced.

use std::sync::Arc;

use xlift_hlo::{Result, bail};

use crate::lower::evaluate_writes;
use crate::support::is_supported;
use crate::variables::variable_name;
use crate::{Function, Graph, Model, Output, Variables, ops};

impl Model {
    pub(crate) fn initialize(&mut self, init_op: &str) -> Result<()> {
        let Some(root) = self.graph.names().find(init_op) else { bail!("it is not in the graph") };
        let graph = Function::new(&self.graph, &[], &[], &[root.node])?.inlined(&self.library)?.graph;
        let (mut can_run, mut writers, mut spoiled) = (Vec::new(), Vec::new(), Vec::new());
        for (id, node) in graph.nodes.iter().enumerate() {
            let has_inputs = node.sources().all(|source| can_run.get(source) != Some(&false));
            can_run.push(has_inputs && !node.is_placeholder() && is_supported(node, &self.library));
            match ops::access(node).writes() || ops::find(node.kind()).is_none() {
                true if can_run[id] => writers.push(id),
                true => {
                    spoiled.extend(node.inputs.iter().filter_map(|&input| variable_behind(&graph, input)))
                }
                false => {}
            }
        }
        if !writers.is_empty() {
            let function = Function::new(&graph, &[], &[], &writers)?;
            self.variables.extend(evaluate_writes(
                &function,
                &self.library,
                &Variables::restored(&self.variables),
            )?);
        }
        spoiled.iter().for_each(|name| drop(self.variables.remove(name)));
        Ok(())
    }
}

/// The variable that a tensor is a handle or a reference to.
fn variable_behind(graph: &Graph, mut handle: Output) -> Option<Arc<str>> {
    loop {
        let id = graph.through_identities(handle).node;
        let node = &graph.nodes[id];
        if node.is_variable() {
            return Some(variable_name(node));
        }
        let passes_it_on = ops::is_v1_control_flow(node) || ops::access(node).writes();
        handle = *node.inputs.iter().find(|input| passes_it_on && input.node < id)?;
    }
}
