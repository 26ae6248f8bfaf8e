//! Post-training quantization to int8, as a rewrite from one GraphDef to another.
//!
//! Each *spot*, a product with constant weights along with its bias and activation, becomes a call of a
//! composite function that takes and gives floats. A real value is scale × (q − zero point). Weights are
//! symmetric, so an integer product needs just one correction: the input's zero point times each channel's sum.

mod activations;
mod body;
mod composite;
mod convolution;
mod dot;
mod freeze;
mod spots;
mod weights;

use std::str::FromStr;

use itertools::Itertools;
use prost::Message;
use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Error, Result, bail};

use self::spots::Spot;
use crate::format::{read_graph, write_graph};
use crate::{Attr, Function, Graph, Model, Node, Output, Request, TensorSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Activations are quantized by ranges that calibration found.
    Static,
    /// Activations are quantized by their range in each call.
    Dynamic,
    WeightOnly,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "static" => Ok(Self::Static),
            "dynamic" => Ok(Self::Dynamic),
            "weight-only" => Ok(Self::WeightOnly),
            _ => bail!("the mode is static, dynamic or weight-only, not `{text}`"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    /// One scale for each output channel, instead of one for all the weights.
    pub per_channel: bool,
    /// Outside static mode, smaller weights stay floats.
    pub min_weights: usize,
    /// Spots to leave as they are, each named by its function or by one of its nodes.
    pub skip: Vec<String>,
}

impl Settings {
    pub fn new(mode: Mode) -> Self {
        Self { mode, per_channel: true, min_weights: 1024, skip: Vec::new() }
    }
}

/// Which versions of each spot a graph computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Versions {
    Float,
    Quantized,
    /// Both, on the same input. The next layer is given the quantized result.
    BothThenQuantized,
    BothThenFloat,
}

/// The names by which a spot is known in the graphs that a [`Quantizer`] makes.
#[derive(Clone, Debug)]
pub struct SpotNames {
    /// Like `composite_matmul_with_bias_and_relu6_fn_1`.
    pub function: String,
    /// The node of the product in the original graph.
    pub node: String,
    /// The activations that static mode needs the range of.
    pub input: Option<String>,
    pub float_result: String,
    pub quantized_result: String,
}

/// A frozen graph and its spots.
pub struct Quantizer {
    model: Model,
    frozen: Function,
    spots: Vec<Spot>,
    settings: Settings,
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<String>,
}

impl Quantizer {
    pub fn new(model: Model, request: &Request, settings: Settings) -> Result<Self> {
        let selection = model.select(request)?;
        let (frozen, inputs, outputs) = freeze::freeze(&model, request, selection)?;
        let mut spots = spots::find(&frozen)?;
        let is_named = |spot: &Spot, name: &String| {
            *name == spot.function || spot.nodes.iter().any(|&id| *frozen.graph.nodes[id].name == **name)
        };
        if let Some(name) = settings.skip.iter().find(|name| !spots.iter().any(|spot| is_named(spot, name))) {
            return Err(Error::new(format!("cannot skip `{name}`: no spot has that name"))
                .help(format!("the spots are {}", spots.iter().map(|spot| &spot.function).join(", "))));
        }
        spots.retain(|spot| !settings.skip.iter().any(|name| is_named(spot, name)));
        spots.retain(|spot| {
            settings.mode == Mode::Static || spot.weights.ty().count() >= settings.min_weights
        });
        if spots.is_empty() {
            return Err(Error::new(
                "the model has no product or gather with large enough constant f32 weights",
            )
            .help("lower --min-weights, or skip fewer spots"));
        }
        Ok(Self { model, frozen, spots, settings, inputs, outputs })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn spots(&self) -> Vec<SpotNames> {
        let graph = &self.frozen.graph;
        let names = |spot: &Spot| SpotNames {
            function: spot.function.clone(),
            node: graph.nodes[spot.nodes[0]].name.to_string(),
            input: spot.has_activations().then(|| graph.name(spot.input)),
            float_result: format!("{}/float", spot.function),
            quantized_result: format!("{}/quantized", spot.function),
        };
        self.spots.iter().map(names).collect()
    }

    /// The bytes of the spots' weights as floats.
    pub fn weight_bytes(&self) -> usize {
        self.spots.iter().map(|spot| spot.weights.ty().bytes()).sum()
    }

    /// The quantized model as a binary GraphDef. Static mode needs the least and greatest input of each spot.
    pub fn graph_def(&self, ranges: &[[f32; 2]]) -> Result<Vec<u8>> {
        Ok(self.write(ranges, Versions::Quantized, false)?.encode_to_vec())
    }

    /// A model to calibrate or to debug. Each result of each spot is followed by a `DumpTensor`.
    pub fn instrumented(&self, ranges: &[[f32; 2]], versions: Versions) -> Result<Model> {
        read_graph(self.write(ranges, versions, true)?)
    }

    fn write(
        &self,
        ranges: &[[f32; 2]],
        versions: Versions,
        instrument: bool,
    ) -> Result<crate::format::proto::GraphDef> {
        let (mut graph, mut functions, mut kept) = (self.frozen.graph.clone(), Vec::new(), Vec::new());
        let mut stored = FxHashMap::default();
        let float = || [("T", Attr::from(DType::F32))];
        for (i, (spot, names)) in self.spots.iter().zip(self.spots()).enumerate() {
            // The spot's last node becomes an identity, so that its users and its name stay as they are.
            let last = spot.nodes[spot.nodes.len() - 1];
            let float_result = Output::first(
                graph.push(Node { name: names.float_result.into(), ..graph.nodes[last].clone() }),
            );
            let mut results = vec![("unquantized", float_result)];
            if versions != Versions::Float {
                let (function, mut call) =
                    composite::build(&mut graph, &mut stored, spot, &self.settings, ranges.get(i).copied())?;
                call.name = names.quantized_result.into();
                functions.push(function);
                results.retain(|_| versions != Versions::Quantized);
                results.push(("quantized", Output::first(graph.push(call))));
            }
            let passed_on =
                if versions == Versions::BothThenFloat { float_result } else { results[results.len() - 1].1 };
            let name = graph.nodes[last].name.clone();
            graph.nodes[last] = Node {
                name,
                op: "Identity".into(),
                inputs: vec![passed_on],
                attrs: float().into(),
                ..Node::default()
            };
            for (version, result) in results.into_iter().filter(|_| instrument) {
                let attrs = [
                    ("log_dir_path", spot.function.as_str().into()),
                    ("file_name", format!("{version}_tensor_data.pb").as_str().into()),
                    ("enabled", true.into()),
                    ("func_name", spot.function.as_str().into()),
                    ("node_name", names.node.as_str().into()),
                ];
                let dump =
                    graph.add(&format!("{}/dump_{version}", spot.function), "DumpTensor", &[result], attrs);
                graph.nodes[last].controls.push(dump.node);
                kept.push(result);
            }
        }
        let graph: Graph =
            Function::new(&graph, &[], &[&self.frozen.results[..], &kept].concat(), &[])?.graph;
        write_graph(&graph, functions, &self.model.library)
    }
}
