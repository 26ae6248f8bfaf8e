//! Generic MLIR operations, as the text parser and the bytecode reader both produce them.
//!
//! Nothing here knows what an op means. Every region is one block, and every value is defined before
//! its first use. Values are numbered in the order of the source, across the whole document.

mod attribute;
mod elements;
mod types;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub(crate) use xlift_hlo::MAX_NESTING;
use xlift_hlo::{Origin, Result, bail};

pub use attribute::{Attribute, AxisRef, Dictionary, Integers, MeshSpec, ShardingSpec};
pub use elements::Elements;
pub use types::{Quantization, Ty, TyKind};
pub(crate) use types::{dims_accept, write_tensor_type};

use crate::{bytecode, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type ValueIds = SmallVec<ValueId, 4>;

#[derive(Clone, Debug, Default)]
pub struct Operation<'a> {
    /// With its dialect, as in `stablehlo.add`.
    pub name: &'a str,
    pub operands: ValueIds,
    pub results: ValueIds,
    /// Properties and discardable attributes alike.
    pub attributes: Dictionary<'a>,
    pub regions: Vec<Block<'a>>,
    /// The text of a trailing `loc(…)`.
    pub(crate) location: &'a str,
    pub(crate) line: u32,
    pub(crate) column: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Block<'a> {
    pub params: ValueIds,
    pub ops: Vec<Operation<'a>>,
    /// Values numbered below this are defined outside the block.
    pub(crate) first_value: usize,
}

/// The contents of one file.
pub struct Document<'a> {
    pub name: Arc<str>,
    pub ops: Vec<Operation<'a>>,
    pub(crate) types: Vec<Ty>,
    pub(crate) aliases: FxHashMap<&'a str, Attribute<'a>>,
    pub(crate) resources: FxHashMap<&'a str, xlift_hlo::Bytes>,
}

impl<'a> Document<'a> {
    /// Reads MLIR text or bytecode. Errors and origins carry `name`.
    pub fn parse(name: &str, bytes: &'a [u8]) -> Result<Self> {
        if bytecode::is_bytecode(bytes) {
            bytecode::parse(name, bytes)
                .map_err(|error| error.or_help("check that the file is whole, or export it again as text"))
        } else {
            text::parse(name, text::decode(name, bytes)?, 1)
        }
    }

    pub(crate) fn new(name: &str) -> Self {
        let (aliases, resources) = Default::default();
        Self { name: name.into(), ops: Vec::new(), types: Vec::new(), aliases, resources }
    }

    pub(crate) fn new_value(&mut self, ty: Ty) -> ValueId {
        self.types.push(ty);
        ValueId(self.types.len() as u32 - 1)
    }

    pub fn ty(&self, value: ValueId) -> &Ty {
        &self.types[value.index()]
    }

    pub fn origin(&self, op: &Operation<'_>) -> Origin {
        Origin { name: Some(self.name.clone()), line: op.line, column: op.column }
    }

    /// The `builtin.module` around everything, if there is one, and the ops in it.
    pub fn module(&self) -> (Option<&Operation<'a>>, &[Operation<'a>]) {
        let (mut module, mut ops) = (None, &self.ops[..]);
        while let [op @ Operation { name: "builtin.module", .. }] = ops
            && let [body] = &op.regions[..]
        {
            (module, ops) = (Some(op), &body.ops);
        }
        (module, ops)
    }

    /// The name in an op's location, which is `n` in both `loc("n")` and `loc(fused["Op:", "n"])`.
    pub fn location_name(&self, op: &Operation<'_>) -> Option<String> {
        text::location_name(op.location, &self.aliases)
    }

    /// The contents of a `dense` or `dense_resource` attribute.
    pub fn elements(&self, attribute: &Attribute<'_>) -> Result<Elements> {
        match attribute {
            Attribute::Elements(elements) => Ok(Elements::clone(elements)),
            Attribute::Resource(ty, key) => match self.resources.get(key) {
                Some(bytes) => Elements::from_raw(ty.to_static()?, bytes.clone()),
                None => bail!("the data of the constant `{key}` is not in the file"),
            },
            Attribute::Opaque { name, .. } => bail!("a constant written as `{name}` cannot be read"),
            _ => bail!("a constant must be a dense tensor of numbers"),
        }
    }
}
