//! Takes a mutant as far as it goes.

use std::fmt;

use xlift::{Executable, Program, Result, Tensor, TensorSpec, Type};
use xlift_hlo::{DType, Func, Op};

use super::Mutant;

/// A valid program may run for as long as it likes, so only those with no loop and no larger tensor are run.
const MAX_ELEMENTS: usize = 1 << 16;

/// The last stage that a mutant passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Refused,
    Read,
    Compiled,
    Ran,
}

impl Mutant {
    pub fn try_out(&self) -> Stage {
        let mut stage = Stage::Refused;
        if let Err(error) = self.advance(&mut stage) {
            let names_file = error.to_string().starts_with(&*self.path.to_string_lossy());
            assert!(names_file || stage != Stage::Refused, "an error names no file: {error}");
        }
        stage
    }

    fn advance(&self, stage: &mut Stage) -> Result<()> {
        let program = Program::load(&self.path, &self.options)?;
        let types: Vec<_> = program.inputs().iter().map(some_type).collect();
        *stage = Stage::Read;
        types.iter().try_for_each(Type::check_limits)?;
        let module = program.module(&types)?.module;
        xlift_hlo::verify(&module.main).expect("a front end makes valid HLO");
        let executable = Executable::compile(&module, &self.options)?;
        *stage = Stage::Compiled;
        if is_brief(&module.main) {
            executable.run(&arguments(executable.params()))?;
            if program.graph().is_some() {
                program.call(&arguments(&types))?;
            }
            *stage = Stage::Ran;
        }
        Ok(())
    }
}

impl fmt::Display for Mutant {
    /// As the arguments of `xlift`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.options.mesh.iter().try_for_each(|mesh| write!(f, " --mesh {mesh:?}"))?;
        self.options.input_shardings.iter().try_for_each(|shard| write!(f, " --shard {shard:?}"))
    }
}

fn some_type(input: &TensorSpec) -> Type {
    let dims: Vec<_> = input.dims.iter().flatten().map(|size| size.unwrap_or(4)).collect();
    Type::new(input.dtype.unwrap_or(DType::F32), &dims)
}

/// Among the values are indices that lie far outside any tensor.
fn arguments(types: &[Type]) -> Vec<Tensor> {
    const VALUES: [i64; 7] = [1, i32::MAX as i64, -1, 0, i64::MIN, 3, i64::MAX];
    let tensor = |(k, ty): (usize, &Type)| Tensor::from_fn(ty.clone(), |i| VALUES[(i + k) % VALUES.len()]);
    types.iter().enumerate().map(tensor).collect()
}

fn is_brief(func: &Func) -> bool {
    let has_large_window = |op: &Op| match op {
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            window.iter().fold(1, |count, dim| dim.size.saturating_mul(count)) > 1 << 10
        }
        _ => false,
    };
    func.values().all(|value| func.ty(value).count() <= MAX_ELEMENTS)
        && func.nodes().iter().all(|node| {
            !matches!(node.op, Op::While { .. })
                && !has_large_window(&node.op)
                && node.op.regions().into_iter().all(|region| is_brief(region))
        })
}
