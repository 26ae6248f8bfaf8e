//! The values, in a function under construction, that depend on no parameter.

use itertools::Itertools;

use crate::{Builder, Tensor, Value, evaluate_op};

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
            let results = (!hopeless).then(|| {
                let operands = node.operands.iter().flat_map(|operand| &known[operand]).collect_vec();
                let types = node.results.iter().map(|&result| func.ty(result).clone()).collect_vec();
                evaluate_op(&node.op, &operands, &types).ok()
            });
            let mut results = results.flatten().into_iter().flatten();
            known.extend(node.results.iter().map(|&result| (result, results.next())));
        }
        known[&value].clone()
    }
}
