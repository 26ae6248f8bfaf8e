//! Runs self-checking StableHLO programs, such as those of StableHLO's own test suite.
//!
//! Their inputs are constants, so a compiler that folded them would test only its evaluator. They are
//! therefore hidden behind barriers, and the checks are made outside the program, by callbacks.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Builder, Error, Func, Module, Op, Region, Result, Tensor, Value, Values};

use crate::program::Kind;
use crate::{Executable, Options};

/// What runs the programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    Compiled,
    /// The plain evaluator, which is the oracle of the other tests.
    Evaluator,
}

#[derive(Debug)]
pub enum Verdict {
    Pass,
    Fail(Error),
    /// The file is marked `RUN-DISABLED`.
    Skip,
}

/// Runs each program of a file, and gives its first line and its verdict.
pub fn check_file(path: &Path, runner: Runner, options: &Options) -> Vec<(u32, Verdict)> {
    let fail = |error: Error| Verdict::Fail(error.in_file(path));
    let bytes = match Kind::of(path) {
        Ok(Kind::StableHlo(bytes)) => bytes,
        Ok(_) => {
            let error = Error::new("this is not a self-checking StableHLO program");
            return vec![(
                1,
                fail(error.help("name StableHLO files, or give a TensorFlow model to `xlift run`")),
            )];
        }
        Err(error) => return vec![(1, fail(error))],
    };
    let name = path.display().to_string();
    let verdict = |case: &xlift_mlir::Case<'_>| match case.disabled {
        true => Verdict::Skip,
        false => case
            .parse(&name)
            .and_then(|program| run(&program, runner, options))
            .map_or_else(fail, |()| Verdict::Pass),
    };
    xlift_mlir::cases(&bytes).iter().map(|case| (case.line, verdict(case))).collect()
}

fn run(program: &xlift_mlir::Program<'_>, runner: Runner, options: &Options) -> Result<()> {
    let (module, checks) = program.import_checks()?;
    if !module.main.params().is_empty() {
        return Err(
            Error::new("a self-checking program takes no inputs").help("use `xlift run` for this one")
        );
    }
    let verify = |id: u64, tensors: &[Tensor]| match (checks.get(id as usize), tensors) {
        (Some(check), [actual, expected]) => check.verify(actual, expected).map(|()| Vec::new()),
        _ => Err(Error::new("a self-checking program cannot call its host")),
    };
    match runner {
        Runner::Compiled => {
            let main = hide_constants(&module.main, &mut FxHashMap::default())?;
            Executable::compile(&Module { main, ..module }, options)?.run_with(&[], &verify)?
        }
        Runner::Evaluator => {
            let whole = xlift_sharding::partition(&module, options.shards)?.whole()?;
            xlift_hlo::evaluate_with(&whole, &[], &verify)?
        }
    };
    Ok(())
}

/// Leaves nothing to fold. Scalars, splats and iotas stay in sight of the simplifier, except where an
/// op would otherwise see all its operands, and where they enter or leave a region.
fn hide_constants(func: &Func, done: &mut FxHashMap<Region, Region>) -> Result<Func> {
    let b = Builder::new();
    let params: Values = func.param_types().map(|ty| b.param(ty.clone())).collect();
    let mut visible = FxHashSet::default();
    let hide = |values: &mut [Value], visible: &FxHashSet<Value>| {
        for value in values.iter_mut().filter(|value| visible.contains(value)) {
            *value = b.op(Op::Barrier, &[*value])?;
        }
        Ok::<_, Error>(())
    };
    let mut results = b.rewrite(func, &params, |node, operands| {
        let (mut op, mut operands) = (node.op.clone(), Values::from(operands));
        let sees_all = operands.iter().all(|operand| visible.contains(operand));
        let stays_visible =
            sees_all && matches!(op, Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. });
        if op.is_control_flow() {
            hide(&mut operands, &visible)?;
            for region in op.regions_mut() {
                if !done.contains_key(region) {
                    let hidden = hide_constants(region, done)?.into();
                    done.insert(region.clone(), hidden);
                }
                *region = done[region].clone();
            }
        } else if sees_all && !stays_visible && !operands.is_empty() {
            hide(&mut operands[..1], &visible)?;
        }
        let mut results = b.push(op, &operands)?;
        visible.extend(results.iter().filter(|_| stays_visible));
        if matches!(&node.op, Op::Constant(tensor) if tensor.splat().is_none()) {
            hide(&mut results, &visible)?;
        }
        Ok(results)
    })?;
    hide(&mut results, &visible)?;
    Ok(b.finish(&results))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two replicas sum their values, the first into itself, and then both take the second's.
    const COLLECTIVES: &str = r#"
        func.func private @each(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
          %sum = "stablehlo.collective_reduce"(%x) ({
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %total = stablehlo.add %a, %b : tensor<i32>
            stablehlo.return %total : tensor<i32>
          }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xi32>) -> tensor<2xi32>
          %root = stablehlo.constant dense<1> : tensor<1xi32>
          %copy = "stablehlo.collective_broadcast"(%x, %root)
            {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, has_dynamic_root}
            : (tensor<2xi32>, tensor<1xi32>) -> tensor<2xi32>
          return %sum, %copy : tensor<2xi32>, tensor<2xi32>
        }
        func.func @main() {
          %first = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
          %second = stablehlo.constant dense<[10, -20]> : tensor<2xi32>
          %all:4 = "interpreter.run_parallel"(%first, %second) {programs = [[@each], [@each]]}
            : (tensor<2xi32>, tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>)
          check.expect_eq_const %all#0, dense<[11, -18]> : tensor<2xi32>
          check.expect_eq_const %all#2, dense<0> : tensor<2xi32>
          check.expect_eq %all#1, %second : tensor<2xi32>
          return
        }"#;

    fn verdicts(text: &str, runner: Runner) -> Vec<Verdict> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        check_file(file.path(), runner, &Options::default()).into_iter().map(|(_, verdict)| verdict).collect()
    }

    #[test]
    fn each_case_gets_its_own_verdict() {
        let text = format!("{COLLECTIVES}\n// -----\n{}", COLLECTIVES.replace("-18", "-19"));
        for runner in [Runner::Compiled, Runner::Evaluator] {
            let verdicts = verdicts(&text, runner);
            let [Verdict::Pass, Verdict::Fail(error)] = &verdicts[..] else { panic!("{verdicts:?}") };
            assert_eq!(error.problem(), "element 1 of tensor<2xi32> is -18, not -19; 1 of 2 differ");
        }
        assert!(matches!(verdicts("// RUN-DISABLED\nnonsense", Runner::Compiled)[..], [Verdict::Skip]));
    }

    #[test]
    fn no_op_sees_only_constants_but_a_literal_divisor_stays() {
        let text = b"func.func @main() -> (tensor<2xi32>, tensor<i32>) {
            %data = stablehlo.constant dense<[8, 9]> : tensor<2xi32>
            %threes = stablehlo.constant dense<3> : tensor<2xi32>
            %one = stablehlo.constant dense<1> : tensor<i32>
            %quotient = stablehlo.divide %data, %threes : tensor<2xi32>
            %two = stablehlo.add %one, %one : tensor<i32>
            return %quotient, %two : tensor<2xi32>, tensor<i32>
        }";
        let module = xlift_mlir::Program::parse("test", text).unwrap().import_static().unwrap();
        let hidden = hide_constants(&module.main, &mut FxHashMap::default()).unwrap();
        let sources = |result: usize| -> Vec<_> {
            let operands = &hidden.producer(hidden.results()[result]).unwrap().operands;
            operands.iter().map(|&operand| hidden.producer(operand).unwrap().op.name()).collect()
        };
        assert_eq!(sources(0), ["optimization_barrier", "broadcast_in_dim"]);
        assert_eq!(sources(1), ["optimization_barrier", "constant"]);
    }
}
