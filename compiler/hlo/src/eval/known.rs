//! The values, in a function under construction, that depend on no parameter.

use itertools::Itertools;

use super::Evaluator;
use crate::{Builder, Op, Tensor, Value};

/// How many elements one node may touch. Shape arithmetic stays far below this.
const BUDGET: usize = 1 << 20;

impl Builder {
    /// The tensor that `value` holds on every run, if that is quick to compute. This is for values
    /// that decide shapes, so it looks through barriers. Each node is evaluated at most once.
    pub fn evaluate(&self, value: Value) -> Option<Tensor> {
        let (func, mut known) = (self.func(), self.known.borrow_mut());
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let Some(node) = func.producer(next).filter(|_| !known.contains_key(&next)) else {
                known.entry(next).or_insert(None);
                pending.pop();
                continue;
            };
            let hopeless = node.operands.iter().any(|operand| matches!(known.get(operand), Some(None)));
            let waiting = pending.len();
            pending.extend(node.operands.iter().filter(|operand| !hopeless && !known.contains_key(operand)));
            if pending.len() > waiting {
                continue;
            }
            let results = match &node.op {
                _ if hopeless => None,
                Op::Constant(tensor) => Some(vec![tensor.clone()]),
                op => {
                    let operands = node.operands.iter().flat_map(|operand| &known[operand]).collect_vec();
                    let types = node.results.iter().map(|&result| func.ty(result).clone()).collect_vec();
                    Evaluator::new(BUDGET).op(op, &operands, &types).ok()
                }
            };
            let mut results = results.into_iter().flatten();
            known.extend(node.results.iter().map(|&result| (result, results.next())));
        }
        known[&value].clone()
    }
}
