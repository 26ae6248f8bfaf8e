//! Reads a `tf2xla.Config`, with which tfcompile's users say what to feed and to fetch.

use std::path::Path;

use itertools::Itertools;
use xlift_hlo::{DType, Dims, Error, Result, Type, bail, ensure};

use super::proto;
use crate::variables::variable_name;
use crate::{DataType, Graph, Shape};

/// Each list is in the order of the arguments or results.
pub struct Config {
    pub feeds: Vec<Endpoint>,
    pub fetches: Vec<Endpoint>,
    pub variables: Vec<Endpoint>,
}

/// A feed, a fetch or a variable.
pub struct Endpoint {
    pub node: String,
    pub index: usize,
    /// Its name in generated code, which a feed or a fetch may lack.
    pub name: String,
    pub dtype: Option<DType>,
    pub dims: Dims,
    pub is_read_only: bool,
}

impl Config {
    /// Reads text if the file is named `.pbtxt`, and otherwise binary.
    pub fn load(path: &Path) -> Result<Self> {
        super::read_message(path)
            .and_then(Self::new)
            .map_err(|error| error.in_file(path).or_help("correct the config"))
    }

    fn new(config: proto::Config) -> Result<Self> {
        let feed = |feed: proto::Feed| Endpoint::new(feed.id, feed.name, &feed.shape, feed.r#type);
        let fetch = |fetch: proto::Fetch| Endpoint::new(fetch.id, fetch.name, &proto::Shape::default(), 0);
        let variable = |proto::ConfigVariable { node_name, name, shape, r#type, readonly }| {
            let name = if name.is_empty() { node_name.clone() } else { name };
            let endpoint =
                Endpoint::new(proto::TensorId { node_name, output_index: 0 }, name, &shape, r#type);
            endpoint.map(|endpoint| Endpoint { is_read_only: readonly, ..endpoint })
        };
        let config = Self {
            feeds: config.feed.into_iter().map(feed).try_collect()?,
            fetches: config.fetch.into_iter().map(fetch).try_collect()?,
            variables: config.variable.into_iter().map(variable).try_collect()?,
        };
        ensure!(!config.fetches.is_empty(), "the config has no fetch, and needs at least one");
        for (kind, endpoints) in
            [("feeds", &config.feeds), ("fetches", &config.fetches), ("variables", &config.variables)]
        {
            let names = endpoints.iter().map(|endpoint| &endpoint.name).filter(|name| !name.is_empty());
            if let Some(name) = names.duplicates().next() {
                bail!("two {kind} are named `{name}`");
            }
        }
        Ok(config)
    }
}

impl Endpoint {
    fn new(id: proto::TensorId, name: String, shape: &proto::Shape, dtype: i32) -> Result<Self> {
        let proto::TensorId { node_name: node, output_index } = id;
        ensure!(!node.is_empty(), "a feed, a fetch or a variable has no node_name");
        let Ok(index) = usize::try_from(output_index) else {
            bail!("the output_index of `{node}` is negative")
        };
        let Some(dims) = Shape::from(shape).fixed() else {
            bail!("the shape of `{node}` must have no unknown size")
        };
        let dtype = (dtype != 0).then(|| DataType(dtype).numeric()).transpose()?;
        Ok(Self { node, index, name, dtype, dims, is_read_only: true })
    }

    /// The name of the tensor in the graph.
    pub fn tensor(&self) -> String {
        format!("{}:{}", self.node, self.index)
    }

    /// Its type. `declared` is what the graph says of its elements.
    pub fn ty(&self, declared: Option<DType>) -> Result<Type> {
        let missing = || {
            Error::new(format!("the type of `{}` is unknown", self.node))
                .help("give it a `type` in the config")
        };
        let ty = Type::new(self.dtype.or(declared).ok_or_else(missing)?, &self.dims);
        ty.check_limits().map(|()| ty)
    }

    /// The name by which a session knows this variable, and its type.
    pub fn variable(&self, graph: &Graph) -> Result<(String, Type)> {
        let Some(node) = graph.nodes.iter().find(|node| *node.name == self.node) else {
            bail!("the graph has no node for the variable `{}`", self.node)
        };
        let declared = node.attrs.get::<DataType>("dtype").and_then(|dtype| dtype.numeric().ok());
        Ok((variable_name(node).to_string(), self.ty(declared)?))
    }
}
