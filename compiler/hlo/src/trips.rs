//! Recognizes counted loops.

use crate::{Binary, Direction, Func, Op, Region, Scalar, Value};

/// The trips of a loop that counts up by one between known limits. `initial` gives the elements of a
/// part of the starting state, if it is a constant.
pub fn trip_count(cond: &Region, body: &Func, initial: impl Fn(usize) -> Option<Vec<i64>>) -> Option<usize> {
    let known = |func: &Func, value: Value| match func.producer(value).map(|node| &node.op) {
        Some(Op::Constant(tensor)) => tensor.to_integers(),
        Some(_) => None,
        None => {
            let i = func.params().iter().position(|&param| param == value)?;
            initial(i).filter(|_| body.results()[i] == body.params()[i])
        }
    };
    let test = cond.producer(cond.results()[0]).filter(|_| !cond.has_effects())?;
    let Op::Map(Scalar::Compare { direction: Direction::Lt, .. }) = test.op else { return None };
    let counter = cond.params().iter().position(|&param| param == test.operands[0])?;
    let step = body.producer(body.results()[counter])?;
    let counts =
        step.op == Op::Map(Scalar::Binary(Binary::Add)) && step.operands[0] == body.params()[counter];
    if !counts || known(body, step.operands[1])? != [1] {
        return None;
    }
    let (start, limit) = (initial(counter)?[0], known(cond, test.operands[1])?[0]);
    // The largest unsigned limits do not survive being read as i64.
    (limit < i64::MAX).then(|| limit.saturating_sub(start).max(0) as usize)
}
