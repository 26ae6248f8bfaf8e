//! A loaded program, for `xlift.Program` to wrap.

use std::path::PathBuf;

use pyo3::prelude::*;
use xlift::{ClusterOptions, DType, Options, Request, TensorSpec};

use crate::array::{Incoming, Outgoing, to_arrays, to_tensors};
use crate::raise;

#[pyclass(frozen, module = "xlift._native")]
pub struct Program(xlift::Program);

/// The keyword arguments of `xlift.load`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    signature: Option<String>,
    feeds: Vec<String>,
    fetches: Vec<String>,
    auto_jit: Option<String>,
    threads: Option<usize>,
    shards: Option<usize>,
}

type Input = (String, Option<String>, Option<Vec<Option<usize>>>);

#[pymethods]
impl Program {
    #[new]
    fn load(py: Python, path: PathBuf, settings: Settings) -> PyResult<Self> {
        let Settings { signature, feeds, fetches, auto_jit, threads, shards } = settings;
        let auto_jit = auto_jit.map(|mode| mode.parse()).transpose().map_err(raise)?;
        let clustering = ClusterOptions { auto_jit, ..ClusterOptions::default() };
        let options = Options { threads, shards, clustering, ..Options::default() };
        let request = Request { signature, feeds, fetches, ..Request::default() };
        py.detach(|| xlift::Program::load_with(path, &request, &options)).map(Self).map_err(raise)
    }

    fn inputs(&self) -> Vec<Input> {
        let input =
            |spec: &TensorSpec| (spec.name.clone(), spec.dtype.map(DType::numpy_name), spec.dims.clone());
        self.0.inputs().iter().map(input).collect()
    }

    fn outputs(&self) -> Vec<String> {
        self.0.outputs().to_vec()
    }

    /// Takes inputs by name, and returns the outputs in order.
    fn run<'py>(
        &self,
        py: Python<'py>,
        names: Vec<String>,
        arrays: Vec<Incoming>,
    ) -> PyResult<Vec<Outgoing<'py>>> {
        let inputs = names.into_iter().zip(to_tensors(py, arrays)?).collect();
        let results = py.detach(|| self.0.call(&self.0.bind(&inputs)?)).map_err(raise)?;
        Ok(to_arrays(py, &results))
    }
}
