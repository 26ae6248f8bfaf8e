//! Where an executable spends its time.

use std::time::Instant;

use itertools::Itertools;
use xlift_codegen::kir::Unit;
use xlift_codegen::{Jit, driver};
use xlift_hlo::{Origin, Result, Tensor};
use xlift_passes::plan::Step;

use super::{Code, Executable, no_callbacks};
use crate::host::Clock;
use crate::timeline::Timeline;

/// Where one step of a program spends its time, in one run.
#[derive(Clone, Debug)]
pub struct KernelProfile {
    pub name: String,
    /// The source of the last op of each kernel in the step.
    pub origins: Vec<Origin>,
    pub seconds: f64,
    pub flops: f64,
}

impl Executable {
    /// The float operations of a run, if each loop and branch ran once.
    pub fn flops(&self) -> f64 {
        self.total_flops(&self.plan.steps)
    }

    fn total_flops(&self, steps: &[Step]) -> f64 {
        let flops = |step: &Step| match step {
            Step::Run(run) => {
                run.stages.iter().map(|stage| self.plan.kernels[stage.kernel].work().flops).sum()
            }
            Step::Call(callee) => self.total_flops(&self.plan.callees[*callee]),
            _ => step.nested().map(|steps| self.total_flops(steps)).sum(),
        };
        // An empty `sum` is -0.
        steps.iter().map(flops).fold(0.0, |total, flops: f64| total + flops)
    }

    /// Times each step, as a mean over `runs` runs, in program order.
    pub fn profile(&self, args: &[Tensor], runs: usize) -> Result<Vec<KernelProfile>> {
        self.profile_on(args, runs, None)
    }

    pub(crate) fn profile_on(
        &self,
        args: &[Tensor],
        runs: usize,
        timeline: Option<&Timeline>,
    ) -> Result<Vec<KernelProfile>> {
        let unit = Unit::new();
        let (entry, steps) = driver::emit_profiled(&self.plan, &unit);
        let code = Code { jit: Jit::compile(unit, &self.isa)?, entry };
        let mut totals = vec![(0.0, 0); steps.len()];
        for _ in 0..runs {
            let clock = Clock { last_mark: Instant::now(), steps: &mut totals, timeline };
            self.execute(&code, args.into(), &no_callbacks, Some(clock))?;
        }
        let describe = |(step, (seconds, times)): (&Step, (f64, u64))| {
            let (name, origins) = match step {
                Step::Run(run) => {
                    let mut names = run
                        .stages
                        .iter()
                        .map(|stage| format!("{} {}", stage.op, self.plan.kernels[stage.kernel].name()));
                    (names.join(" + "), run.stages.iter().map(|stage| stage.origin.clone()).collect())
                }
                Step::Host { site, .. } => {
                    let site = &self.plan.host_calls[*site];
                    (site.call.routine.name().into(), vec![site.origin.clone()])
                }
                _ => ("small loop".into(), Vec::new()),
            };
            KernelProfile {
                name,
                origins,
                seconds: seconds / runs as f64,
                flops: self.total_flops(std::slice::from_ref(step)) * times as f64 / runs as f64,
            }
        };
        Ok(steps.iter().zip(totals).map(describe).collect())
    }
}
