//! Checks a random program against the evaluator, and shrinks one that fails.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use xlift_hlo::{Builder, Func, Result, Tensor, Value, ValueMap, evaluate};

use super::Accuracy;

/// Runs a function in the way that is under test.
pub type Runner<'a> = dyn Fn(&Func, &[Tensor]) -> Result<Vec<Tensor>> + 'a;

#[derive(Clone)]
pub struct Program {
    pub func: Func,
    pub args: Vec<Tensor>,
    /// For the results, and for the other values that could be results.
    pub(super) accuracies: HashMap<Value, Accuracy>,
}

impl Program {
    /// Panics, showing a shrunken program, if `run` fails or is too far from the evaluator.
    pub fn check(&self, name: &str, run: &Runner) {
        if let Some(fault) = self.fault(run) {
            let smallest = self.shrink(run);
            let fault = smallest.fault(run).unwrap_or(fault);
            panic!("{name}: {fault}\n{:#}\narguments: {:#?}", smallest.func, smallest.args);
        }
    }

    pub fn fault(&self, run: &Runner) -> Option<String> {
        let expected = evaluate(&self.func, &self.args).expect("the evaluator runs every random program");
        let actual = match catch_unwind(AssertUnwindSafe(|| run(&self.func, &self.args))) {
            Ok(Ok(results)) => results,
            Ok(Err(error)) => return Some(error.to_string()),
            Err(_) => return Some("panicked".into()),
        };
        assert_eq!(actual.len(), expected.len());
        self.func.results().iter().enumerate().find_map(|(i, result)| {
            Some(format!("result {i}: {}", self.accuracies[result].mismatch(&expected[i], &actual[i])?))
        })
    }

    /// Drops results, and then turns values into parameters, for as long as the fault stays.
    fn shrink(&self, run: &Runner) -> Self {
        let size = |program: &Self| (program.func.nodes().len(), program.func.results().len());
        let mut smallest = self.clone();
        loop {
            let (func, results) = (&smallest.func, smallest.func.results());
            let computed = || func.values().filter(|&value| func.producer(value).is_some());
            let alone =
                computed().filter(|value| smallest.accuracies.contains_key(value) && results != [*value]);
            let fewer = (0..results.len()).map(|i| [&results[..i], &results[i + 1..]].concat());
            let inner: Vec<_> = computed().filter(|value| !results.contains(value)).collect();
            let smaller =
                (alone.map(|value| vec![value]).chain(fewer).map(|kept| smallest.keeping(&kept, None)))
                    .chain(inner.into_iter().rev().map(|cut| smallest.keeping(results, Some(cut))))
                    .find(|candidate| size(candidate) < size(&smallest) && candidate.fault(run).is_some());
            match smaller {
                Some(smaller) => smallest = smaller,
                None => return smallest,
            }
        }
    }

    /// What `results` need of the program, with a parameter in place of `cut`.
    pub(super) fn keeping(&self, results: &[Value], cut: Option<Value>) -> Self {
        let mut inputs: Vec<_> = self.func.params().iter().copied().zip(self.args.iter().cloned()).collect();
        if let Some(cut) = cut {
            let before = prune(&self.func, &[cut], self.func.params()).0;
            inputs.push((cut, evaluate(&before, &self.args).expect("it is part of the program").remove(0)));
        }
        let needed = needed(&self.func, results, cut.as_slice());
        let (params, args): (Vec<_>, _) = inputs.into_iter().filter(|(value, _)| needed[*value]).unzip();
        let (func, new) = prune(&self.func, results, &params);
        let accuracies = self.accuracies.iter().filter_map(|(&old, &accuracy)| Some((new[old]?, accuracy)));
        Self { func, args, accuracies: accuracies.collect() }
    }
}

/// The function from `params` to `results`, which may be any of `func`'s values, and what became of each.
pub(super) fn prune(func: &Func, results: &[Value], params: &[Value]) -> (Func, ValueMap<Option<Value>>) {
    let (b, needed, mut new) = (Builder::new(), needed(func, results, params), ValueMap::new(func, None));
    params.iter().for_each(|&param| new[param] = Some(b.param(func.ty(param).clone())));
    for node in func.nodes() {
        if node.results.iter().any(|&result| needed[result] && new[result].is_none()) {
            let operands: Vec<_> = node.operands.iter().filter_map(|&operand| new[operand]).collect();
            for (&old, result) in node.results.iter().zip(b.copy(func, node, &operands)) {
                new[old].get_or_insert(result);
            }
        }
    }
    (b.finish(&results.iter().filter_map(|&result| new[result]).collect::<Vec<_>>()), new)
}

fn needed(func: &Func, results: &[Value], given: &[Value]) -> ValueMap<bool> {
    let mut needed = ValueMap::new(func, false);
    results.iter().for_each(|&result| needed[result] = true);
    for node in func.nodes().iter().rev() {
        if node.results.iter().any(|result| needed[*result] && !given.contains(result)) {
            node.operands.iter().for_each(|&operand| needed[operand] = true);
        }
    }
    needed
}
