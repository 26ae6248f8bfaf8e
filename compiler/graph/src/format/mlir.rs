//! Reads MLIR text in the TensorFlow dialect: functions of `tf` ops, bare or in `tf_executor` islands.
//!
//! Every function joins the library, and each public one is also a signature. MLIR leaves out the attributes
//! that follow from an op's types, so they are derived here.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Error, Result, bail, ensure};
use xlift_mlir::ir::{Attribute, Block, Document, Operation, Ty, TyKind, ValueId};

use crate::{
    Attr, Attrs, Binding, DataType, Function, Graph, Library, Model, Node, NodeId, Output, Shape, Signature,
    ops,
};

/// Whether MLIR text holds TensorFlow's ops, as opposed to StableHLO's.
pub fn is_tensorflow_mlir(text: &str) -> bool {
    // A location may have the name of such an op too, but no operands.
    let is_op = |rest: &str| {
        let operands = rest.split_once('"').and_then(|(_, after)| after.strip_prefix('('));
        operands.is_some_and(|operands| operands.trim_start().starts_with(['%', ')']))
    };
    let has_ops = |code: &str| code.contains("tf_executor.graph") || code.split("\"tf.").skip(1).any(is_op);
    (text.contains("\"tf.") || text.contains("tf_executor"))
        && text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with("//")).any(has_ops)
}

pub(crate) fn read_mlir(file: &str, text: &[u8]) -> Result<Model> {
    let document = Document::parse(file, text)?;
    let (mut model, mut library, mut names) = (Model::default(), Library::default(), FxHashSet::default());
    let functions = document.module().1.iter().filter(|op| op.name == "func.func" && !op.regions.is_empty());
    let is_private = |op: &&Operation<'_>| text_of(op, "sym_visibility").is_some_and(|word| word != "public");
    for op in functions.sorted_by_key(|op| text_of(op, "sym_name") != Some("main")) {
        let (name, body) = (text_of(op, "sym_name").unwrap_or_default(), &op.regions[0]);
        let function = read_function(&document, body, &[], &mut library)?;
        let attrs = read_attrs(&document, op)?;
        library.insert(name.into(), move || Ok(Function { attrs, ..function }));
        if !is_private(&op) {
            let mut reader = Reader::new(&document, &mut model.graph, &mut names, &mut library);
            model.signatures.insert(name.into(), reader.entry_point(op, body)?);
        }
    }
    ensure!(!model.signatures.is_empty(), "the module has no public function");
    if let Some(main) = model.signatures.get("main").cloned() {
        model.signatures.entry("serving_default".into()).or_insert(main);
    }
    Ok(Model { library: library.into(), ..model })
}

fn text_of<'a>(op: &'a Operation<'_>, name: &str) -> Option<&'a str> {
    op.attributes.get(name)?.as_str()
}

/// `captures` are values from outside the block, which become further parameters.
fn read_function(
    document: &Document<'_>,
    block: &Block<'_>,
    captures: &[ValueId],
    library: &mut Library,
) -> Result<Function> {
    let (mut graph, mut names) = (Graph::default(), FxHashSet::default());
    let mut reader = Reader::new(document, &mut graph, &mut names, library);
    let params = block
        .params
        .iter()
        .chain(captures)
        .map(|&value| reader.param(value, "arg", "_Arg", [].into()))
        .collect_vec();
    let (results, targets) = reader.block(block, &[])?;
    Function::new(&graph, &params, &results, &targets)
}

struct Reader<'a, 'd> {
    document: &'a Document<'d>,
    graph: &'a mut Graph,
    names: &'a mut FxHashSet<Arc<str>>,
    library: &'a mut Library,
    values: FxHashMap<ValueId, Output>,
    /// The nodes that each control token waits for.
    tokens: FxHashMap<ValueId, Vec<NodeId>>,
}

impl<'a, 'd> Reader<'a, 'd> {
    fn new(
        document: &'a Document<'d>,
        graph: &'a mut Graph,
        names: &'a mut FxHashSet<Arc<str>>,
        library: &'a mut Library,
    ) -> Self {
        Self { document, graph, names, library, values: FxHashMap::default(), tokens: FxHashMap::default() }
    }

    fn add(&mut self, name: &str, node: Node) -> NodeId {
        let numbered = (self.graph.nodes.len()..).map(|i| format!("{name}_{i}").into());
        let name =
            std::iter::once(name.into()).chain(numbered).find(|name| self.names.insert(Arc::clone(name)));
        self.graph.push(Node { name: name.unwrap_or_default(), ..node })
    }

    fn param(&mut self, value: ValueId, name: &str, op: &str, attrs: Attrs) -> Output {
        let output = Output::first(self.add(name, Node { op: op.into(), attrs, ..Node::default() }));
        self.values.insert(value, output);
        output
    }

    /// Adds a function to the graph, between placeholders and identities.
    fn entry_point(&mut self, op: &Operation<'_>, body: &Block<'_>) -> Result<Signature> {
        let listed = |side: &str, i: usize| {
            let names = op.attributes.get("tf.entry_function")?.as_dictionary()?.get(side)?.as_str()?;
            names
                .split(',')
                .nth(i)
                .filter(|name| !name.is_empty())
                .map(|name| name.trim_end_matches(":0").to_owned())
        };
        let mut signature = Signature::default();
        let arg_attrs = op.attributes.get("arg_attrs").and_then(Attribute::as_array).unwrap_or_default();
        for (i, &param) in body.params.iter().enumerate() {
            let (name, ty) =
                (listed("inputs", i).unwrap_or_else(|| format!("arg{i}")), self.document.ty(param));
            let mut attrs =
                Attrs::from([("dtype", Attr::Type(data_type(ty))), ("shape", shape_of(ty).into())]);
            let placeholder = self.param(param, &name, "Placeholder", attrs.clone());
            let own = arg_attrs.get(i).and_then(Attribute::as_dictionary);
            if let Some(Attribute::String(sharding)) =
                own.and_then(|own| own.get("mhlo.sharding").or(own.get("tf._XlaSharding")))
            {
                attrs = [("sharding", Attr::Bytes(sharding.to_vec()))].into();
                let node =
                    Node { op: "XlaSharding".into(), inputs: vec![placeholder], attrs, ..Node::default() };
                let sharded = self.add("XlaSharding", node);
                self.values.insert(param, Output::first(sharded));
            }
            signature.inputs.insert(
                name,
                Binding { tensor: self.graph.name(placeholder), dtype: data_type(ty), shape: shape_of(ty) },
            );
        }
        let (results, controls) = self.block(body, &[])?;
        for (i, result) in results.into_iter().enumerate() {
            let node = Node {
                op: "Identity".into(),
                inputs: vec![result],
                controls: controls.clone(),
                ..Node::default()
            };
            let end = if controls.is_empty() { result } else { Output::first(self.add("result", node)) };
            let binding = Binding { tensor: self.graph.name(end), ..Binding::default() };
            signature.outputs.insert(listed("outputs", i).unwrap_or_else(|| format!("out{i}")), binding);
        }
        Ok(signature)
    }

    /// An op's data operands, and the nodes that its control operands wait for.
    fn operands(&self, operands: &[ValueId]) -> Result<(Vec<Output>, Vec<NodeId>)> {
        let data = operands.iter().filter(|value| !self.tokens.contains_key(value)).map(|value| {
            self.values
                .get(value)
                .copied()
                .ok_or_else(|| Error::new("an operand is not a tensor of this function"))
        });
        let controls = operands.iter().filter_map(|value| self.tokens.get(value)).flatten().copied();
        Ok((data.try_collect()?, controls.collect()))
    }

    /// Adds a block's ops, which wait for `after`. Returns what it yields, and the nodes that must run besides.
    fn block(&mut self, block: &Block<'_>, after: &[NodeId]) -> Result<(Vec<Output>, Vec<NodeId>)> {
        let mut effects = after.to_vec();
        let has_switches = block.ops.iter().any(|op| op.name == "tf_executor.Switch");
        for op in &block.ops {
            let placed = |error: Error| error.at(&self.document.origin(op));
            let (inputs, mut controls) = self.operands(&op.operands).map_err(placed)?;
            if ["return", "fetch", "yield", "Yield"].iter().any(|end| op.name.ends_with(end)) {
                return Ok((inputs, [controls, effects].concat()));
            }
            controls.extend(after);
            let (results, done) = match (op.name, &op.regions[..]) {
                ("tf_executor.graph", [inner]) => {
                    let (results, done) = self.block(inner, &controls)?;
                    effects.extend(&done);
                    (results, done)
                }
                ("tf_executor.island", [inner]) => {
                    let first = self.graph.nodes.len();
                    if has_switches && inner.ops.len() > 2 {
                        controls = self.gate(inner, controls)?;
                    }
                    (self.block(inner, &controls)?.0, (first..self.graph.nodes.len()).collect())
                }
                ("tf_executor.NextIteration.Sink", _) => {
                    let &[source, value] = &inputs[..] else {
                        bail!("NextIteration.Sink takes a token and a value")
                    };
                    let node = &mut self.graph.nodes[source.node];
                    (node.inputs, node.controls) = (vec![value], controls);
                    continue;
                }
                _ => {
                    let origin = self.document.origin(op);
                    let id = self.node(op, inputs, controls).map_err(|error| error.at(&origin))?;
                    // Outside a graph of islands, the order of the text is the order of the effects.
                    let node = &mut self.graph.nodes[id];
                    let has_effects =
                        ops::access(node) != ops::Access::None || op.results.is_empty() || node.is_call();
                    if has_effects && !op.name.starts_with("tf_executor") {
                        node.controls.extend(std::mem::replace(&mut effects, vec![id]));
                    }
                    ((0..op.results.len()).map(|index| Output { node: id, index }).collect(), vec![id])
                }
            };
            for (i, &value) in op.results.iter().enumerate() {
                let is_token = self.document.ty(value).to_string() == "!tf_executor.control";
                match results.get(i).filter(|_| !is_token) {
                    Some(&result) => drop(self.values.insert(value, result)),
                    None => drop(self.tokens.insert(value, done.clone())),
                }
            }
        }
        bail!("a region has no terminator")
    }

    /// In a v1 loop or branch, all of an island runs only when it has every value that it takes from outside.
    fn gate(&mut self, island: &Block<'_>, controls: Vec<NodeId>) -> Result<Vec<NodeId>> {
        let (inputs, _) = self.operands(&free_values(island).into_iter().unique().collect_vec())?;
        Ok(vec![self.add("island", Node { op: "IdentityN".into(), inputs, controls, ..Node::default() })])
    }

    fn node(&mut self, op: &Operation<'_>, mut inputs: Vec<Output>, controls: Vec<NodeId>) -> Result<NodeId> {
        let mut kind = match op.name.split('.').collect_vec()[..] {
            ["func", "call"] | ["tf", "LegacyCall"] => "PartitionedCall",
            ["arith", "constant"] => "Const",
            ["tf" | "tf_executor", kind, ..] => kind,
            _ => bail!("`{}` is not an op of the TensorFlow dialect", op.name),
        };
        let own = read_attrs(self.document, op)?;
        let mut attrs: BTreeMap<&str, Attr> = self.derived_attrs(op, kind).into_iter().collect();
        attrs
            .extend(own.iter().map(|(name, attr)| (if name == "callee" { "f" } else { name }, attr.clone())));
        if let Some(plain) = kind.strip_suffix("Region") {
            kind = plain;
            let captures = op.regions.iter().flat_map(free_values).unique().collect_vec();
            inputs.extend(self.operands(&captures)?.0);
            let mut functions = Vec::new();
            for (i, region) in op.regions.iter().enumerate() {
                let mut function = read_function(self.document, region, &captures, self.library)?;
                match (kind, i) {
                    ("While", 0) => function.results.truncate(1),
                    ("While", _) => {
                        function.results.extend((region.params.len()..function.params).map(Output::first))
                    }
                    _ => {}
                }
                let name = format!("{}#{i}", self.document.origin(op));
                functions.push(Attr::Func(name.clone()));
                self.library.insert(name, move || Ok(function));
            }
            attrs.extend(match kind {
                "If" => ["then_branch", "else_branch"].into_iter().zip(functions).collect(),
                "While" => ["cond", "body"].into_iter().zip(functions).collect(),
                _ => vec![("branches", Attr::List(functions))],
            });
        }
        let name = self.document.location_name(op).or_else(|| own.get::<&str>("name").map(Into::into));
        let name = name.as_deref().map_or(kind, |name| name.split('@').next().unwrap_or(name));
        let device = own.get::<&str>("device").unwrap_or_default().into();
        let attrs = attrs.into_iter().collect();
        Ok(self.add(name, Node { op: kind.into(), inputs, controls, device, attrs, ..Node::default() }))
    }

    fn derived_attrs(&self, op: &Operation<'_>, kind: &str) -> Vec<(&'static str, Attr)> {
        let types = |values: &[ValueId]| {
            values.iter().map(|&value| Attr::Type(data_type(self.document.ty(value)))).collect_vec()
        };
        let (operands, results) = (types(&op.operands), types(&op.results));
        let count = Attr::Int(results.len() as i64);
        let mut attrs = vec![("num", count.clone()), ("num_split", count.clone()), ("num_partitions", count)];
        if kind.ends_with("Call")
            || kind == "XlaCallModule"
            || ["If", "Case", "While"].iter().any(|word| kind.contains(word))
        {
            return vec![("Tin", Attr::List(operands)), ("Tout", Attr::List(results))];
        }
        let Some(&result) = op.results.first().filter(|_| !op.name.starts_with("tf_executor")) else {
            return attrs;
        };
        let (ty, first, last) = (self.document.ty(result), &results[0], &results[results.len() - 1]);
        let names = [
            "dtype",
            "DstT",
            "type",
            "Tout",
            "out_type",
            "output_type",
            "output_dtype",
            "shape_type",
            "preferred_element_type",
        ];
        attrs.extend(names.map(|name| (name, first.clone())));
        attrs.extend(["out_idx", "index_type"].map(|name| (name, last.clone())));
        // A list's type names its elements' type, as in `!tf_type.variant<tensor<?xf32>>`.
        let text = ty.element().to_string();
        let element =
            text.trim_end_matches('>').rsplit(['x', '<']).next().and_then(xlift_hlo::DType::from_name);
        attrs.extend(element.map(|dtype| ("element_dtype", dtype.into())));
        attrs.extend(kind.starts_with("Placeholder").then(|| ("shape", shape_of(ty).into())));
        attrs
    }
}

/// The values that a block uses but does not define.
fn free_values(block: &Block<'_>) -> Vec<ValueId> {
    let defined: FxHashSet<_> = block.ops.iter().flat_map(|op| &op.results).chain(&block.params).collect();
    let used = block
        .ops
        .iter()
        .flat_map(|op| op.operands.iter().copied().chain(op.regions.iter().flat_map(free_values)));
    used.filter(|value| !defined.contains(value)).collect()
}

fn data_type(ty: &Ty) -> DataType {
    let opaque = |name: &str| {
        let name = name.rsplit_once("tf_type.").or(name.rsplit_once("tf."))?.1.split('<').next()?;
        DataType::from_name(&format!("DT_{}", name.to_uppercase()))
    };
    match ty.element().kind() {
        TyKind::Scalar(dtype) => (*dtype).into(),
        TyKind::Opaque(name) => opaque(name).unwrap_or(DataType(0)),
        _ => DataType(0),
    }
}

fn shape_of(ty: &Ty) -> Shape {
    Shape(ty.dims().map(Vec::from))
}

fn read_attrs(document: &Document<'_>, op: &Operation<'_>) -> Result<Attrs> {
    let entries = op
        .attributes
        .iter()
        .map(|(name, attribute)| Ok((name.trim_start_matches("tf."), read_attr(document, attribute)?)));
    entries.collect()
}

fn read_attr(document: &Document<'_>, attribute: &Attribute<'_>) -> Result<Attr> {
    Ok(match attribute {
        Attribute::Unit => Attr::Bool(true),
        Attribute::Bool(x) => Attr::Bool(*x),
        Attribute::Int(x) => Attr::Int(*x),
        Attribute::Float(x) => Attr::Float(*x as f32),
        Attribute::String(bytes) => Attr::Bytes(bytes.to_vec()),
        Attribute::Symbol(name) => Attr::Func(name.to_string()),
        Attribute::Type(ty) => Attr::Type(data_type(ty)),
        Attribute::Strings(_, strings) => {
            Attr::Strings(strings.iter().map(|string| string.to_vec()).collect())
        }
        Attribute::Elements(_) | Attribute::Resource(..) => match document.elements(attribute)? {
            elements if elements.data.ty() == &elements.ty => Attr::Tensor(elements.data),
            elements => Attr::Splat(elements.data, elements.ty.dims),
        },
        Attribute::Opaque { name, body } if name.ends_with(".shape") => Attr::Shape(match body.trim() {
            "*" => Shape(None),
            sizes => Shape(Some(sizes.split_terminator('x').map(|size| size.trim().parse().ok()).collect())),
        }),
        Attribute::Opaque { name, body } if name.ends_with(".func") => {
            Attr::Func(body.split(',').next().unwrap_or(body).trim_matches([' ', '@', '"']).into())
        }
        _ => match attribute.as_array() {
            Some(items) => Attr::List(items.iter().map(|item| read_attr(document, item)).try_collect()?),
            None => Attr::Unknown,
        },
    })
}
