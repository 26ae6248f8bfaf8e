//! Reverse-mode differentiation that appends nodes to the graph, as TensorFlow's `AddSymbolicGradients` does.

mod math;
mod structure;

use std::cell::{Cell, RefCell};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{DType, Error, Result, Tensor, Type, bail, ensure};

use crate::function::needed_in_order;
use crate::{Attr, Attrs, Graph, Node, NodeId, Output};

/// Ops whose results do not change when their inputs change a little, or that are meant to pass no gradient.
const FLAT: &str = "All Any ArgMax ArgMin BroadcastArgs BroadcastGradientArgs Ceil ConcatOffset Equal Floor \
    FloorDiv Greater GreaterEqual InTopKV2 IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr \
    NotEqual OneHot OnesLike Range Rank Rint Round Shape ShapeN Sign Size StopGradient VariableShape Where ZerosLike";

impl Graph {
    /// Adds nodes that compute, for each of `xs`, the gradient of the sum of all the elements of `ys`.
    /// An `x` may be the handle of a variable.
    pub fn add_gradients(&mut self, ys: &[Output], xs: &[Output]) -> Result<Vec<Output>> {
        let ones =
            ys.iter().map(|&y| self.add(&format!("gradients_{}", self.nodes.len()), "OnesLike", &[y], []));
        let ones = ones.collect_vec();
        self.add_gradients_from(ys, &ones, xs)
    }

    /// The same, given the gradient of each of `ys`.
    pub fn add_gradients_from(
        &mut self,
        ys: &[Output],
        seeds: &[Output],
        xs: &[Output],
    ) -> Result<Vec<Output>> {
        ensure!(ys.len() == seeds.len(), "{} tensors cannot have {} gradients", ys.len(), seeds.len());
        let order = needed_in_order(self, &FxHashMap::default(), ys, &[])?;
        let (wanted, mut dependent): (FxHashSet<_>, _) =
            (xs.iter().copied().collect(), vec![false; self.nodes.len()]);
        for &id in &order {
            dependent[id] =
                self.nodes[id].inputs.iter().any(|input| wanted.contains(input) || dependent[input.node]);
        }
        let used: FxHashSet<_> = order.iter().flat_map(|&id| &self.nodes[id].inputs).chain(ys).collect();
        if let Some(&x) = xs.iter().find(|x| !used.contains(x)) {
            bail!(
                "`{}` does not depend on `{}`",
                ys.iter().map(|&y| self.name(y)).join("`, `"),
                self.name(x)
            );
        }

        let mut terms: FxHashMap<Output, Vec<Output>> = FxHashMap::default();
        ys.iter().zip(seeds).for_each(|(&y, &seed)| terms.entry(y).or_default().push(seed));
        let (graph, dtypes) = (RefCell::new(self), RefCell::default());
        for &id in order.iter().rev().filter(|&&id| dependent[id]) {
            let mut g = Gradient::new(&graph, &dtypes, id);
            let sums =
                (0..g.node.result_count()).map(|index| g.total(&mut terms, Output { node: id, index }));
            g.incoming = sums.collect();
            if g.incoming.iter().all(Option::is_none) || FLAT.split_whitespace().contains(&*g.node.op) {
                continue;
            }
            let gradients = g.of_inputs().map_err(|error| g.node.blame(error))?;
            for (&input, gradient) in g.node.inputs.iter().zip(gradients) {
                terms.entry(input).or_default().extend(gradient);
            }
        }
        let total = |&x: &Output| {
            let g = Gradient::new(&graph, &dtypes, x.node);
            let value = || if &*g.node.op == "VarHandleOp" { g.op("ReadVariableOp", &[x]) } else { x };
            g.total(&mut terms, x).unwrap_or_else(|| g.op("ZerosLike", &[value()]))
        };
        Ok(xs.iter().map(total).collect())
    }
}

/// The gradients of a node's first inputs. `None` is no gradient.
type Gradients = Vec<Option<Output>>;

fn some<const N: usize>(gradients: [Output; N]) -> Gradients {
    gradients.map(Some).into()
}

/// Adds the nodes that differentiate one node.
struct Gradient<'a, 'g> {
    graph: &'a RefCell<&'g mut Graph>,
    /// The element types that have been worked out.
    dtypes: &'a RefCell<FxHashMap<Output, DType>>,
    id: NodeId,
    node: Node,
    /// The gradient of each result.
    incoming: Gradients,
    is_malformed: Cell<bool>,
}

impl<'a, 'g> Gradient<'a, 'g> {
    fn new(
        graph: &'a RefCell<&'g mut Graph>,
        dtypes: &'a RefCell<FxHashMap<Output, DType>>,
        id: NodeId,
    ) -> Self {
        let node = graph.borrow().nodes[id].clone();
        Self { graph, dtypes, id, node, incoming: Vec::new(), is_malformed: Cell::new(false) }
    }

    fn of_inputs(&self) -> Result<Gradients> {
        let registered = self.node.attrs.get::<&str>("_gradient_op_type");
        if registered.is_some_and(|name| name.starts_with("CustomGradient")) {
            return Err(Error::new("its gradient is a tf.custom_gradient, which only TensorFlow can apply")
                .help("save the gradient from TensorFlow as a signature"));
        }
        let gradients = math::rule(self).transpose().or_else(|| structure::rule(self).transpose());
        ensure!(!self.is_malformed.get(), "the node has too few inputs");
        gradients.unwrap_or_else(|| {
            Err(Error::new(format!("no gradient is defined for {}", self.node.op)).help(
                "save the gradient from TensorFlow as a signature, or put a StopGradient after the node",
            ))
        })
    }

    fn total(&self, terms: &mut FxHashMap<Output, Vec<Output>>, output: Output) -> Option<Output> {
        let terms = terms.get_mut(&output)?;
        if terms.len() > 1 {
            *terms = vec![self.with("AddN", terms, [("N", (terms.len() as i64).into())])];
        }
        terms.first().copied()
    }

    fn x(&self, i: usize) -> Output {
        self.node.inputs.get(i).copied().unwrap_or_else(|| {
            self.is_malformed.set(true);
            self.y(0)
        })
    }

    fn y(&self, index: usize) -> Output {
        Output { node: self.id, index }
    }

    fn dy(&self, index: usize) -> Output {
        self.incoming.get(index).copied().flatten().unwrap_or_else(|| self.op("ZerosLike", &[self.y(index)]))
    }

    fn with(&self, op: &str, inputs: &[Output], attrs: impl Into<Attrs>) -> Output {
        let mut graph = self.graph.borrow_mut();
        let name = format!("gradients/{}/{op}_{}", self.node.name, graph.nodes.len());
        let output = graph.add(&name, op, inputs, attrs);
        graph.nodes[output.node].device = self.node.device.clone();
        output
    }

    fn op(&self, op: &str, inputs: &[Output]) -> Output {
        self.with(op, inputs, [])
    }

    /// Adds a node with the public attributes of the one that is differentiated.
    fn alike(&self, op: &str, inputs: &[Output]) -> Output {
        let public = self.node.attrs.iter().filter(|(name, _)| !name.starts_with('_'));
        self.with(op, inputs, public.map(|(name, attr)| (name, attr.clone())).collect::<Attrs>())
    }

    fn constant(&self, tensor: Tensor) -> Output {
        self.with("Const", &[], [("dtype", tensor.dtype().into()), ("value", tensor.into())])
    }

    fn int(&self, value: i32) -> Output {
        self.constant(Tensor::scalar(DType::I32, value))
    }

    fn ints(&self, values: &[i32]) -> Output {
        self.constant(Tensor::from_fn(Type::new(DType::I32, &[values.len()]), |i| values[i]))
    }

    /// The element type of a tensor: the first that a node states on the way back through its operands.
    fn dtype(&self, mut x: Output) -> DType {
        let (graph, mut dtypes, mut path) = (self.graph.borrow(), self.dtypes.borrow_mut(), Vec::new());
        let dtype = loop {
            let node = &graph.nodes[x.node];
            let stated =
                || ["DstT", "T", "Tparams", "dtype"].into_iter().find_map(|name| node.attrs.get(name));
            let operand = match &*node.op {
                "Select" | "SelectV2" | "Fill" | "Split" | "Concat" | "Conv2DBackpropInput" => 1,
                "IdentityN" => x.index,
                _ => 0,
            };
            path.push(x);
            match (dtypes.get(&x).copied().or_else(stated), node.inputs.get(operand)) {
                (Some(dtype), _) => break dtype,
                // The bound ends a walk around a v1 loop.
                (None, Some(&input)) if path.len() < graph.nodes.len() => x = input,
                (None, _) => break DType::F32,
            }
        };
        dtypes.extend(path.into_iter().map(|x| (x, dtype)));
        dtype
    }

    /// A scalar of the type of the node's result.
    fn number(&self, value: f64) -> Output {
        self.constant(Tensor::scalar(self.dtype(self.y(0)), value))
    }

    fn cast(&self, x: Output, dtype: DType) -> Output {
        self.with("Cast", &[x], [("DstT", Attr::from(dtype))])
    }

    fn mul(&self, x: Output, y: Output) -> Output {
        self.op("Mul", &[x, y])
    }

    fn div(&self, x: Output, y: Output) -> Output {
        self.op("RealDiv", &[x, y])
    }

    fn shape(&self, x: Output) -> Output {
        self.op("Shape", &[x])
    }

    fn shaped_like(&self, gradient: Output, x: Output) -> Output {
        self.op("Reshape", &[gradient, self.shape(x)])
    }

    /// Sums a gradient over the dimensions along which `x` was broadcast.
    fn unbroadcast(&self, gradient: Output, x: Output) -> Output {
        let axes = self.op("BroadcastGradientArgs", &[self.shape(x), self.shape(gradient)]);
        self.shaped_like(self.op("Sum", &[gradient, axes]), x)
    }

    /// The same for the first two inputs.
    fn unbroadcast_both(&self, left: Output, right: Output) -> Gradients {
        some([self.unbroadcast(left, self.x(0)), self.unbroadcast(right, self.x(1))])
    }
}
