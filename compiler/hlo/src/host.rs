//! Calls from generated code to its host.

use crate::{Result, Type};

/// A routine and the types that it returns. Operands and results are whole row-major buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostCall {
    pub routine: Routine,
    pub results: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// A function that the caller of the program supplies under this number.
    Callback { id: u64, has_effects: bool },
}

impl Routine {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Callback { .. } => "callback",
        }
    }

    pub fn has_effects(&self) -> bool {
        matches!(self, Self::Callback { has_effects: true, .. })
    }
}

impl HostCall {
    pub(crate) fn infer(&self, _operands: &[&Type]) -> Result<Vec<Type>> {
        Ok(self.results.clone())
    }
}
