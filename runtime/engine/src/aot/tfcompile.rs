//! What tfcompile does: a GraphDef and a `tf2xla.Config` become an object file and a C++ class.

use std::path::PathBuf;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_codegen::Object;
use xlift_codegen::kir::Unit;
use xlift_graph::{Config, Endpoint, Model, Request};
use xlift_hlo::{Error, Result, Tensor, Type, bail, ensure};

use super::class::{self, Class};
use super::interface::{Buffer, check_identifier};
use super::{Format, Library, header};
use crate::program::load_model;
use crate::{Options, Session, files};

/// The flags of tfcompile, by their names.
#[derive(Clone, Debug)]
pub struct Tfcompile {
    pub graph: PathBuf,
    pub config: PathBuf,
    pub cpp_class: String,
    /// Begins the name of each function in the object file.
    pub entry_point: String,
    pub out_header: PathBuf,
    pub out_function_object: PathBuf,
    /// These objects are written empty, for build rules that expect them.
    pub out_other_objects: Vec<PathBuf>,
}

impl Tfcompile {
    /// Writes all of the files, or none.
    pub fn run(&self, options: &Options) -> Result<Library> {
        class::split_path(&self.cpp_class)?;
        let (config, model) = (Config::load(&self.config)?, load_model(&self.graph)?);
        // An error that has no place in the graph comes from what the config asks of it.
        let placed = |error: Error| {
            let file = if error.origin().is_known() { &self.graph } else { &self.config };
            error.in_file(file)
        };
        let (library, class) = self.compile(&config, model, options).map_err(placed)?;
        let (header, object) = (header::header(&library.interface, &class), library.bytes(Format::Object)?);
        let empty = Object::compile(Unit::new(), &options.isa()?, Vec::new())?.relocatable()?;
        let others = self.out_other_objects.iter().map(|path| (&**path, &*empty));
        let outputs = [(&*self.out_function_object, &*object), (&*self.out_header, header.as_bytes())];
        files::write_together(outputs.into_iter().chain(others).map(|(path, bytes)| (path, [bytes])))?;
        Ok(library)
    }

    fn compile(&self, config: &Config, model: Model, options: &Options) -> Result<(Library, String)> {
        let endpoints = config.feeds.iter().chain(&config.fetches).chain(&config.variables);
        for Endpoint { name, .. } in endpoints.filter(|endpoint| !endpoint.name.is_empty()) {
            check_identifier(&format!("_{name}"))
                .map_err(|error| error.context("give this a plainer `name`"))?;
        }
        let variables: Vec<_> =
            config.variables.iter().map(|variable| variable.variable(&model.graph)).try_collect()?;
        let session = Session::new(model, options)?;
        for (name, ty) in &variables {
            session.assign(name, Tensor::try_zeros(ty.clone())?);
        }
        let [feeds, fetches] =
            [&config.feeds, &config.fetches].map(|list| list.iter().map(Endpoint::tensor).collect_vec());
        let variable_names = variables.into_iter().map(|(name, _)| name).collect_vec();
        // The class numbers the feeds, then the listed variables, then any state that the config does not know of.
        let mut positions: FxHashMap<_, _> = feeds.iter().chain(&variable_names).cloned().zip(0..).collect();
        let declared = feeds.len() + variable_names.len();
        ensure!(positions.len() == declared, "a feed or a variable is listed twice");

        let function = session.function(&Request { feeds, fetches, ..Request::default() })?;
        let feed_type = |input: &crate::TensorSpec| match positions.get(&input.name) {
            Some(&position) => config.feeds[position].ty(input.dtype),
            None => {
                bail!("the fetches depend on the placeholder `{}`, which is not among the feeds", input.name)
            }
        };
        let types: Vec<Type> = function.inputs().iter().map(feed_type).try_collect()?;
        let whole = function.module_taking(&types, &variable_names)?;
        ensure!(
            whole.outputs.len() == config.fetches.len() + whole.variables.len(),
            "a fetched node has no result"
        );
        let library = Library::compile(&whole, &self.entry_point, options)?;

        let position = |name: &String| {
            let next = positions.len();
            *positions.entry(name.clone()).or_insert(next)
        };
        let order = whole.inputs.iter().map(position).collect_vec();
        let first_written = order.len() - whole.variables.len();
        let mut parameters = Vec::new();
        for (argument, &position) in order.iter().enumerate().sorted_by_key(|&(_, position)| position) {
            let endpoint = config.feeds.iter().chain(&config.variables).nth(position);
            if let Some(endpoint) =
                endpoint.filter(|endpoint| endpoint.is_read_only && argument >= first_written)
            {
                bail!("the variable `{}` is `readonly`, but the graph assigns it", endpoint.node);
            }
            let name = endpoint.map(|endpoint| endpoint.name.clone()).unwrap_or_default();
            parameters.push(Buffer { name, ty: library.interface.arguments[argument].ty.clone() });
        }
        let results = config.fetches.iter().zip(&library.interface.results);
        let class = Class {
            path: &self.cpp_class,
            library: &self.entry_point,
            parameters: &parameters,
            feeds: config.feeds.len(),
            read_only: &config.variables.iter().map(|variable| variable.is_read_only).collect_vec(),
            fetches: &results
                .map(|(fetch, result)| Buffer { name: fetch.name.clone(), ty: result.ty.clone() })
                .collect_vec(),
            order: &order,
            written: &order[first_written..],
        };
        let source = class.source()?;
        Ok((library, source))
    }
}
