//! The way from a module to a plan.

use xlift_hlo::{Func, Module, Result};
use xlift_passes::Target;
use xlift_passes::plan::{Packing, Plan};

use crate::{Executable, Isa, Options};

/// One function on whole tensors that runs all the shards of a module.
pub(crate) fn unshard(module: &Module, options: &Options) -> Result<Func> {
    xlift_sharding::partition(module, options.shards)?.whole()
}

/// `observe` sees the function after each pass.
pub(crate) fn plan(
    func: &Func,
    donated: &[usize],
    target: &Target,
    packing: Packing,
    options: &Options,
    observe: &mut dyn FnMut(&'static str, &Func),
) -> Result<Plan> {
    let precompute = |constants: &Func| {
        let isa = Some(options.isa()?).filter(Isa::runs_here).map_or_else(Isa::host, Ok)?;
        Executable::from_plan(
            xlift_passes::plan::plan(constants, &[], &isa.target(), packing)?,
            isa,
            options,
        )?
        .run(&[])
    };
    xlift_passes::plan::plan(
        &xlift_passes::optimize(func, target, &precompute, observe)?,
        donated,
        target,
        packing,
    )
}

/// The name of each stage of compiling, and the program after it.
pub fn stages(module: &Module, options: &Options) -> Result<Vec<(&'static str, String)>> {
    let mut stages = vec![("imported", format!("{module:#}"))];
    let partitioned = xlift_sharding::partition(module, options.shards)?;
    let whole = partitioned.whole()?;
    if partitioned.shards() > 1 {
        stages.push(("propagated", format!("{:#}", partitioned.propagated()?)));
        stages.push(("partitioned", format!("{:#}", partitioned.per_device())));
        stages.push(("stacked", format!("{whole:#}")));
    }
    let plan = plan(&whole, &[], &options.isa()?.target(), Packing::Arena, options, &mut |pass, func| {
        stages.push((pass, format!("{func:#}")))
    })?;
    stages.push(("planned", plan.to_string()));
    Ok(stages)
}
