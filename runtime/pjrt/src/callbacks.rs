//! The functions of the host language that programs call back.
//!
//! A program names a callback by a number. The function is looked up when the program is compiled, and lives as
//! long as the code that calls it.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use itertools::Itertools;
use xlift::hlo::{Func, Op, OpSharding, Routine};
use xlift::{Error, Result, Tensor};
use xlift_sharding::Partitioned;

/// A function that a program calls with its operands.
pub type Callback = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// Finds a callback by its number. If the program is sharded, it is told an encoded `OpSharding` for each operand.
pub type CallbackSource = fn(u64, Vec<Vec<u8>>) -> Result<Callback>;

static SOURCE: OnceLock<CallbackSource> = OnceLock::new();

/// Only the first call has an effect.
pub fn set_callback_source(source: CallbackSource) {
    SOURCE.get_or_init(|| source);
}

pub struct Callbacks(HashMap<u64, Callback>);

impl Callbacks {
    pub fn of(main: &Func, partitioned: &Partitioned) -> Result<Self> {
        let mut ids = Vec::new();
        collect_ids(main, &mut HashSet::new(), &mut ids);
        let mut shardings: HashMap<_, _> = partitioned.callback_operands().into_iter().collect();
        let find = |id| {
            let shardings = shardings.remove(&id).unwrap_or_default();
            let encoded = shardings.iter().map(|sharding| OpSharding::from(sharding).encode()).collect();
            Ok((id, SOURCE.get().ok_or_else(|| unknown(id))?(id, encoded)?))
        };
        ids.into_iter().unique().map(find).collect::<Result<_>>().map(Self)
    }

    pub fn call(&self, id: u64, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.get(&id).ok_or_else(|| unknown(id))?(operands)
    }
}

fn collect_ids(func: &Func, seen: &mut HashSet<*const Func>, ids: &mut Vec<u64>) {
    for node in func.nodes() {
        if let Op::Host(call) = &node.op
            && let Routine::Callback { id, .. } = call.routine
        {
            ids.push(id);
        }
        for region in node.op.regions() {
            if seen.insert(&raw const **region) {
                collect_ids(region, seen, ids);
            }
        }
    }
}

fn unknown(id: u64) -> Error {
    Error::new(format!("the program calls back function {id}, which this process does not have"))
}
