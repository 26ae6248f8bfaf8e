//! The functions of the host language that programs call back.
//!
//! A program names a callback by a number. The function is looked up when the program is compiled, and lives as
//! long as the code that calls it.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::OnceLock;

use xlift::hlo::{Func, Op, Routine};
use xlift::{Error, Result, Tensor};

/// A function that a program calls with its operands.
pub type Callback = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

static SOURCE: OnceLock<fn(u64) -> Result<Callback>> = OnceLock::new();

/// Says how to find a callback by its number. Only the first call has an effect.
pub fn set_callback_source(source: fn(u64) -> Result<Callback>) {
    SOURCE.get_or_init(|| source);
}

#[derive(Default)]
pub struct Callbacks(HashMap<u64, Callback>);

impl Callbacks {
    pub fn of(func: &Func) -> Result<Self> {
        let mut callbacks = Self::default();
        callbacks.collect(func, &mut Default::default())?;
        Ok(callbacks)
    }

    fn collect(&mut self, func: &Func, seen: &mut std::collections::HashSet<*const Func>) -> Result<()> {
        for node in func.nodes() {
            if let Op::Host(call) = &node.op
                && let Routine::Callback { id, .. } = call.routine
                && let Entry::Vacant(entry) = self.0.entry(id)
            {
                entry.insert(SOURCE.get().ok_or_else(|| unknown(id))?(id)?);
            }
            for region in node.op.regions() {
                if seen.insert(&raw const **region) {
                    self.collect(region, seen)?;
                }
            }
        }
        Ok(())
    }

    pub fn call(&self, id: u64, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0.get(&id).ok_or_else(|| unknown(id))?(operands)
    }
}

fn unknown(id: u64) -> Error {
    Error::new(format!("the program calls back function {id}, which this process does not have"))
}
