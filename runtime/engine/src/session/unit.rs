//! The compiled forms of one step: one for each set of input types, and of values that decide shapes.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use itertools::{Either, Itertools};
use xlift_graph::{Datum, Dump, Environment, Graph, Place, Source, Step, lock, lower, tensors_of};
use xlift_hlo::{Func, Module, Region, Result, Tensor, Type};

use super::{Context, Launch};
use crate::cache::Cache;
use crate::{Executable, Options};

/// How many sets of input types a step keeps compiled, and how many variants for each.
const SHAPES: usize = 32;
const VARIANTS: usize = 32;

pub(super) struct Unit(Cache<Vec<Datum<Type>>, Mutex<Variants>>);

/// Newest first. The list is replaced whole, so that probes run outside the lock.
type Variants = Arc<[Arc<Variant>]>;

/// What lowering gave, and what it assumed.
pub(super) struct Variant {
    probes: Vec<(Probe, Tensor)>,
    /// A step that does not lower is remembered too, as it may still run in pieces.
    pub program: Result<Program>,
}

#[derive(Clone, PartialEq)]
struct Probe {
    func: Region,
    params: Vec<Source>,
}

pub(super) struct Program {
    code: Option<(Arc<Module>, Arc<Executable>)>,
    params: Vec<Source>,
    outputs: Vec<Datum<Place>>,
    writes: Vec<(Arc<str>, Place)>,
    /// The type of each variable that it depends on, or `None` if it must have no value.
    variables: Vec<(Arc<str>, Option<Type>)>,
    epoch: Option<usize>,
}

impl Default for Unit {
    fn default() -> Self {
        Self(Cache::new(SHAPES))
    }
}

impl Unit {
    /// Runs the step. The inner error says why it does not lower, in which case it may still run in pieces.
    pub fn run(
        &self,
        context: Context<'_>,
        graph: &Graph,
        step: &Step,
        inputs: &[Datum<Tensor>],
    ) -> Result<Result<Vec<Datum<Tensor>>>> {
        loop {
            let version = context.variables.version();
            let variant = self.variant(context, graph, step, inputs)?;
            let program = match &variant.program {
                Ok(program) => program,
                Err(error) => return Ok(Err(error.clone())),
            };
            program.trace(context, graph, step, inputs)?;
            let _updating = (!program.writes.is_empty()).then(|| lock(&context.session.updating));
            let args = arguments(context, &program.params, inputs)?;
            // Another thread may have changed a variable since its value decided a shape.
            if !variant.probes_variables() || version == context.variables.version() {
                return program.run(context, &args).map(Ok);
            }
        }
    }

    /// Finds or compiles the variant for these inputs.
    pub fn variant(
        &self,
        context: Context<'_>,
        graph: &Graph,
        step: &Step,
        inputs: &[Datum<Tensor>],
    ) -> Result<Arc<Variant>> {
        let types = inputs.iter().map(|input| input.map(&mut |tensor| tensor.ty().clone())).collect_vec();
        let variants = self.0.get_or_try(&types[..], || Ok(Mutex::default()))?;
        let prober = Prober { context, inputs, answers: RefCell::default() };
        let known = lock(&variants).clone();
        let holds = |variant: &&Arc<Variant>| {
            variant.program.as_ref().map_or(true, |program| program.is_current(context))
                && variant
                    .probes
                    .iter()
                    .all(|(probe, expected)| prober.ask(probe).is_ok_and(|answer| answer == *expected))
        };
        if let Some(variant) = known.iter().find(holds) {
            return Ok(variant.clone());
        }

        let probes = RefCell::new(Vec::new());
        let probe = |func: Func, params| {
            let probe = Probe { func: func.into(), params };
            prober.ask(&probe).inspect(|answer| probes.borrow_mut().push((probe, answer.clone())))
        };
        let environment = Environment {
            library: &context.session.model.library,
            variables: context.variables,
            probe: Some(&probe),
        };
        let named = step.inputs.iter().map(|input| input.0).zip(types).collect_vec();
        let program = match lower(
            graph,
            &step.nodes,
            &named,
            &step.outputs.iter().map(|output| output.0).collect_vec(),
            environment,
        ) {
            Ok(lowered) => Ok(Program::compile(lowered, &context.session.options)?),
            Err(error) if step.has_control_flow => Err(error),
            Err(error) => return Err(error),
        };
        let variant = Arc::new(Variant { probes: probes.take(), program });
        let mut variants = lock(&variants);
        let is_usable =
            |old: &&Arc<Variant>| !old.program.as_ref().is_ok_and(|program| program.is_stale(context));
        *variants =
            [&variant].into_iter().chain(variants.iter().filter(is_usable)).take(VARIANTS).cloned().collect();
        Ok(variant)
    }
}

impl Variant {
    fn probes_variables(&self) -> bool {
        self.probes
            .iter()
            .flat_map(|(probe, _)| &probe.params)
            .any(|param| matches!(param, Source::Variable(_)))
    }

    /// The code, if all there is to do is to run it on the inputs and return its results.
    pub fn plain(&self) -> Option<&Arc<Executable>> {
        let program = self.program.as_ref().ok().filter(|program| program.writes.is_empty())?;
        let is_result = |(i, output): (usize, &Datum<Place>)| matches!(output, Datum::Tensor(Place::Result(k)) if *k == i);
        let is_plain = self.probes.is_empty()
            && are_inputs(&program.params)
            && program.outputs.iter().enumerate().all(is_result);
        Some(&program.code.as_ref().filter(|_| is_plain)?.1)
    }
}

fn are_inputs(params: &[Source]) -> bool {
    params.iter().enumerate().all(|(i, param)| *param == Source::Input(i))
}

/// Runs the probes for one call's inputs, each at most once.
struct Prober<'a> {
    context: Context<'a>,
    inputs: &'a [Datum<Tensor>],
    answers: RefCell<Vec<(Probe, Tensor)>>,
}

impl Prober<'_> {
    fn ask(&self, probe: &Probe) -> Result<Tensor> {
        let mut args = arguments(self.context, &probe.params, self.inputs)?;
        if probe.func.nodes().is_empty() {
            return Ok(args.swap_remove(0));
        }
        if let Some((_, answer)) = self.answers.borrow().iter().find(|asked| asked.0 == *probe) {
            return Ok(answer.clone());
        }
        let session = self.context.session;
        let options = Options { shards: None, ..session.options.clone() };
        let executable = session
            .probes
            .get_or_try(&probe.func, || Executable::compile(&Func::clone(&probe.func).into(), &options))?;
        let answer = executable.run(&args)?.swap_remove(0);
        self.answers.borrow_mut().push((probe.clone(), answer.clone()));
        Ok(answer)
    }
}

fn arguments(context: Context<'_>, params: &[Source], inputs: &[Datum<Tensor>]) -> Result<Vec<Tensor>> {
    let args = tensors_of(inputs);
    if params.len() == args.len() && are_inputs(params) {
        return Ok(args);
    }
    let view = context.variables.view();
    params.iter().map(|param| param.value(&args, &view)).collect()
}

impl Program {
    fn compile(lowered: xlift_graph::Lowered, options: &Options) -> Result<Self> {
        let read =
            lowered.params.iter().zip(lowered.module.main.param_types()).filter_map(
                |(param, ty)| match param {
                    Source::Variable(name) => Some((name.clone(), Some(ty.clone()))),
                    Source::Input(_) => None,
                },
            );
        let variables = read.chain(lowered.absent.iter().map(|name| (name.clone(), None))).collect();
        let executable =
            lowered.has_work().then(|| Executable::compile(&lowered.module, options)).transpose()?;
        let xlift_graph::Lowered { module, params, outputs, writes, epoch, .. } = lowered;
        Ok(Self {
            code: executable.map(|code| (module.into(), code.into())),
            params,
            outputs,
            writes,
            variables,
            epoch,
        })
    }

    fn is_stale(&self, context: Context<'_>) -> bool {
        self.epoch.is_some_and(|epoch| epoch != context.variables.epoch())
    }

    fn is_current(&self, context: Context<'_>) -> bool {
        let types_hold = || {
            let view = context.variables.view();
            self.variables.iter().all(|(name, ty)| view.get(name).map(Tensor::ty) == ty.as_ref())
        };
        !self.is_stale(context) && (self.variables.is_empty() || types_hold())
    }

    /// Lists the program, if the call is being traced and has not used it before.
    pub fn trace(
        &self,
        context: Context<'_>,
        graph: &Graph,
        step: &Step,
        inputs: &[Datum<Tensor>],
    ) -> Result<()> {
        let (Some(launches), Some((module, executable))) = (context.launches, self.code.clone()) else {
            return Ok(());
        };
        let mut launches = lock(launches);
        if !launches.iter().any(|launch| Arc::ptr_eq(&launch.executable, &executable)) {
            let name = step
                .cluster
                .map_or_else(|| graph.nodes[step.nodes[0]].name.to_string(), |i| format!("cluster_{i}"));
            let args = arguments(context, &self.params, inputs)?;
            launches.push(Launch { name, is_cluster: step.cluster.is_some(), module, executable, args });
        }
        Ok(())
    }

    fn run(&self, context: Context<'_>, args: &[Tensor]) -> Result<Vec<Datum<Tensor>>> {
        let results = self.code.as_ref().map_or(Ok(Vec::new()), |(_, executable)| executable.run(args))?;
        let mut tensor = |place: &Place| place.find(&results, args, Tensor::clone);
        if !self.writes.is_empty() {
            let (variables, dumps): (Vec<_>, Vec<_>) =
                self.writes.iter().partition_map(|(name, place)| match Dump::from_variable(name) {
                    None => Either::Left((name.clone(), tensor(place))),
                    Some(dump) => Either::Right((dump, tensor(place))),
                });
            context.variables.write(variables);
            if context.session.options.dump_dir.is_some() && context.launches.is_none() {
                dumps.into_iter().for_each(|(dump, tensor)| lock(&context.session.dumps).add(dump, tensor));
            }
        }
        Ok(self.outputs.iter().map(|output| output.map(&mut tensor)).collect())
    }
}
