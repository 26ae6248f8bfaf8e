//! The entry points for JAX, and the way back from its programs to Python functions.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use xlift::{Error, Result};
use xlift_pjrt::{Api, Callback};

use crate::array::{to_arrays, to_tensors};

// SAFETY: no other symbol in this library has the name.
#[unsafe(export_name = "GetPjrtApi")]
extern "C" fn pjrt_api() -> &'static Api {
    xlift_pjrt::set_callback_source(find_callback);
    xlift_pjrt::api()
}

/// Compiles a module, and returns what JAX must load to get it.
#[pyfunction]
pub fn precompile(py: Python, code: &[u8], options: &[u8]) -> PyResult<Vec<u8>> {
    py.detach(|| xlift_pjrt::precompile(code, options)).map_err(crate::raise)
}

fn find_callback(id: u64, shardings: Vec<Vec<u8>>) -> Result<Callback> {
    let function =
        in_python(|py| Ok(py.import("xlift._callbacks")?.call_method1("find", (id, shardings))?.unbind()))?;
    Ok(Box::new(move |operands| {
        in_python(|py| to_tensors(py, function.call1(py, (to_arrays(py, operands),))?.extract(py)?))
    }))
}

/// An exception keeps its traceback, its type's name and its text, by which libraries recognize their own.
fn in_python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| {
        work(py).map_err(|exception| {
            let traceback =
                exception.traceback(py).and_then(|frames| frames.format().ok()).unwrap_or_default();
            Error::new(format!("a Python callback failed:\n{traceback}{exception}"))
        })
    })
}
