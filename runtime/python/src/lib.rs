//! `xlift._native`, the one shared library of the Python package.
//!
//! Python imports it for the NumPy API, and JAX opens the same file as a PJRT plugin, so the compiler is there once.

mod array;
mod plugin;
mod program;

use pyo3::prelude::*;

pyo3::create_exception!(
    xlift,
    Error,
    pyo3::exceptions::PyValueError,
    "A bad program, or a bad input for one."
);

fn raise(error: xlift::Error) -> PyErr {
    Error::new_err(error.to_string())
}

#[pymodule(name = "_native")]
fn native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_function(wrap_pyfunction!(plugin::precompile, module)?)?;
    module.add_class::<program::Program>()
}
