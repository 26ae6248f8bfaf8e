//! Eager execution: one TensorFlow op, applied directly to tensors.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use xlift_graph::{Attrs, Datum, Graph, Node, Output, Schedule, Step};
use xlift_hlo::{Result, Tensor, ensure};

use super::Session;
use super::unit::Unit;
use crate::{Executable, Options};

/// An op with its attributes. It compiles once for each shape of its inputs, so keep it and run it again.
///
/// ```
/// use xlift::{Operation, Options, Tensor};
///
/// let product = Operation::new("MatMul", 2, [("transpose_b", true.into())], &Options::default())?;
/// let x = Tensor::from_slice(&[1, 2], &[3.0_f32, 4.0])?;
/// assert_eq!(product.on("/device:CPU:0").run(&[x.clone(), x])?[0].as_slice::<f32>()?, [25.0]);
/// # Ok::<(), xlift::Error>(())
/// ```
pub struct Operation {
    session: Session,
    graph: Graph,
    step: Step,
    unit: Unit,
    /// The code for the first shapes that it was given, which are usually the only ones. This spares a lookup.
    first: OnceLock<Arc<Executable>>,
}

impl Operation {
    /// `inputs` is how many tensors the op takes. Attributes that give types, such as `T`, can be left out.
    pub fn new(op: &str, inputs: usize, attrs: impl Into<Attrs>, options: &Options) -> Result<Self> {
        let mut graph = Graph::default();
        let params = (0..inputs).map(|i| graph.add(&format!("input_{i}"), "_Arg", &[], [])).collect_vec();
        let result = graph.add(op, op, &params, attrs);
        let results =
            (0..graph.nodes[result.node].result_count()).map(|i| result.sibling(i)).collect::<Vec<Output>>();
        let function = xlift_graph::Function::new(&graph, &params, &results, &[result.node])?;
        let session = Session::new(Graph::default().into(), options)?;
        function.check_support(&session.0.model.library)?;
        let step = Schedule::new(&function, &[])?.steps.swap_remove(0);
        Ok(Self { session, graph: function.graph, step, unit: Unit::default(), first: OnceLock::new() })
    }

    /// Places the op on a device. As in a graph, every name stands for a local CPU.
    #[must_use]
    pub fn on(mut self, device: &str) -> Self {
        self.graph.nodes[self.step.nodes[0]].device = Arc::from(device);
        self
    }

    pub fn device(&self) -> &str {
        &self.node().device
    }

    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(code) =
            self.first.get().filter(|code| code.params().iter().eq(inputs.iter().map(Tensor::ty)))
        {
            return code.run(inputs);
        }
        let (context, count) = (self.session.context(), self.step.inputs.len());
        ensure!(inputs.len() == count, "this {} takes {count} inputs, not {}", self.node().op, inputs.len());
        let inputs = inputs.iter().cloned().map(Datum::Tensor).collect_vec();
        if self.first.get().is_none()
            && let Some(code) = self.unit.variant(context, &self.graph, &self.step, &inputs)?.plain()
        {
            self.first.get_or_init(|| code.clone());
        }
        let results = self.unit.run(context, &self.graph, &self.step, &inputs)??;
        results.iter().map(|result| result.tensor().cloned()).collect()
    }

    fn node(&self) -> &Node {
        &self.graph.nodes[self.step.nodes[0]]
    }
}
