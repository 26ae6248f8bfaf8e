//! What goes into a program, and the pieces that it is compiled in.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{DType, Module, Result, Tensor, Type, ensure};

use crate::Executable;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub signature: Option<String>,
    pub feeds: Vec<String>,
    pub fetches: Vec<String>,
    pub gradients: Vec<String>,
}

/// What is known of an input before it is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorSpec {
    pub name: String,
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Option<usize>>>,
}

impl TensorSpec {
    pub fn fixed(&self) -> Option<Type> {
        Some(Type { dtype: self.dtype?, dims: self.dims.as_ref()?.iter().copied().collect::<Option<_>>()? })
    }

    pub fn check(&self, ty: &Type) -> Result<()> {
        let admits = |dims: &Vec<Option<usize>>| {
            dims.len() == ty.rank() && dims.iter().zip(&ty.dims).all(|(a, b)| a.is_none_or(|a| a == *b))
        };
        let fits = self.dtype.is_none_or(|dtype| dtype == ty.dtype) && self.dims.as_ref().is_none_or(admits);
        ensure!(fits, "the input `{}` must be {self}, not {ty}", self.name);
        Ok(())
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Option<usize>| size.map_or("?x".into(), |size| format!("{size}x"));
        let dims = self.dims.as_ref().map_or("*x".into(), |dims| dims.iter().map(size).join(""));
        write!(f, "tensor<{dims}{}>", self.dtype.map_or("?", DType::name))
    }
}

pub struct Launch {
    pub name: String,
    pub is_cluster: bool,
    pub module: Arc<Module>,
    pub executable: Arc<Executable>,
    pub args: Vec<Tensor>,
}

pub struct WholeModule {
    pub module: Module,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}
