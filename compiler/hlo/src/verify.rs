//! Checks that a function is valid HLO: every operand and result is defined before its use, and
//! every node, in nested regions too, has the types that inference gives it.

use rustc_hash::FxHashSet;

use crate::infer::infer;
use crate::{Def, Error, Func, Region, Result, Value};

pub fn verify(func: &Func) -> Result<()> {
    verify_func(func, &mut FxHashSet::default())
}

fn verify_func<'a>(func: &'a Func, seen: &mut FxHashSet<&'a Region>) -> Result<()> {
    let defined_before = |value: &Value, position| match func.values.get(value.index()) {
        Some((_, Def::Param(_))) => true,
        Some((_, Def::Node(id))) => *id < position,
        None => false,
    };
    for (position, node) in func.nodes().iter().enumerate() {
        let fault = |problem: &str| Err(Error::new(problem).context(node.op.name()).at(&node.origin));
        if !node.operands.iter().all(|operand| defined_before(operand, position)) {
            return fault("an operand is used before it is defined");
        }
        let operands: Vec<_> = node.operands.iter().map(|&operand| func.ty(operand)).collect();
        let inferred = infer(&node.op, &operands).map_err(|error| error.at(&node.origin))?;
        if !inferred.iter().eq(node.results.iter().map(|&result| func.ty(result))) {
            return fault("the result types are not the inferred ones");
        }
        for region in node.op.regions() {
            if seen.insert(region) {
                verify_func(region, seen)?;
            }
        }
    }
    crate::ensure!(
        func.results().iter().all(|result| defined_before(result, func.nodes().len())),
        "a function returns a value that it does not define"
    );
    Ok(())
}
