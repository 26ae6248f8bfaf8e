//! Follows a function's schedule.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use xlift_graph::{Control, Datum, Function, Item, Loop, MAX_NESTING, Node, NodeId, Schedule, Step, cluster};
use xlift_hlo::{DType, Error, Result, Tensor, bail, ensure};

use super::Context;
use super::unit::Unit;

type Data = Vec<Datum<Tensor>>;

/// `None` is dead: it lies on a branch that was not taken.
type Slots = [Option<Datum<Tensor>>];

pub(super) struct Runner {
    function: Function,
    schedule: Schedule,
    units: Vec<Unit>,
}

/// One run of one function.
struct Frame<'a> {
    runner: &'a Runner,
    context: Context<'a>,
    /// How many loops and branches that the session steps through are around it.
    depth: usize,
}

impl Runner {
    pub fn new(function: Function, clusters: &[Vec<NodeId>]) -> Result<Self> {
        let schedule = Schedule::new(&function, clusters)?;
        Ok(Self { units: schedule.steps.iter().map(|_| Unit::default()).collect(), function, schedule })
    }

    pub fn run(&self, context: Context<'_>, args: Data) -> Result<Data> {
        Frame { runner: self, context, depth: 0 }.call(args)
    }

    /// Runs all but the last step, and compiles that.
    pub fn prepare(&self, context: Context<'_>, args: Data) -> Result<()> {
        let (frame, mut slots) = (Frame { runner: self, context, depth: 0 }, self.slots(args)?);
        let Some((last, earlier)) = self.schedule.items.split_last() else { return Ok(()) };
        frame.run(earlier, &mut slots)?;
        if let Item::Step(id) = *last
            && let step = &self.schedule.steps[id]
            && let Some(inputs) = live_inputs(step, &slots).filter(|_| !step.is_steering)
            && let Ok(program) =
                &self.units[id].variant(context, &self.function.graph, step, &inputs)?.program
        {
            return program.trace(context, &self.function.graph, step, &inputs);
        }
        frame.run(std::slice::from_ref(last), &mut slots)
    }

    fn slots(&self, args: Data) -> Result<Vec<Option<Datum<Tensor>>>> {
        self.function.check_arity(args.len())?;
        Ok(args.into_iter().map(Some).pad_using(self.schedule.slots, |_| None).collect())
    }
}

fn live_inputs(step: &Step, slots: &Slots) -> Option<Data> {
    step.inputs.iter().map(|input| slots[input.1].clone()).collect()
}

impl Frame<'_> {
    fn call(&self, args: Data) -> Result<Data> {
        let Runner { function, schedule, .. } = self.runner;
        let mut slots = self.runner.slots(args)?;
        self.run(&schedule.items, &mut slots)?;
        let result = |(&slot, &output): (&usize, _)| {
            let dead = || {
                Error::new(format!(
                    "`{}` has no value: its branch was not taken",
                    function.graph.name(output)
                ))
            };
            slots[slot].clone().ok_or_else(dead)
        };
        schedule.results.iter().zip(&function.results).map(result).collect()
    }

    fn step(&self, id: usize) -> (&Step, &Node) {
        let step = &self.runner.schedule.steps[id];
        (step, &self.runner.function.graph.nodes[step.nodes[0]])
    }

    fn store(&self, id: usize, outputs: Vec<Option<Datum<Tensor>>>, slots: &mut Slots) {
        self.step(id).0.outputs.iter().zip(outputs).for_each(|(output, datum)| slots[output.1] = datum);
    }

    fn run(&self, items: &[Item], slots: &mut Slots) -> Result<()> {
        for item in items {
            match item {
                Item::Step(id) => self.run_steps(&[*id], slots)?,
                Item::Parallel(ids) => {
                    let outputs =
                        ids.par_iter().map(|&id| self.outputs(id, slots)).collect::<Result<Vec<_>>>()?;
                    ids.iter().zip(outputs).for_each(|(&id, outputs)| self.store(id, outputs, slots));
                }
                Item::Loop(frame) => self.repeat(frame, slots)?,
                Item::Release(released) => released.iter().for_each(|&slot| slots[slot] = None),
            }
        }
        Ok(())
    }

    fn run_steps(&self, ids: &[usize], slots: &mut Slots) -> Result<()> {
        ids.iter().try_for_each(|&id| self.outputs(id, slots).map(|outputs| self.store(id, outputs, slots)))
    }

    fn repeat(&self, frame: &Loop, slots: &mut Slots) -> Result<()> {
        let written = |id: &usize| self.step(*id).0.outputs.iter().map(|output| output.1);
        frame.nexts.iter().flat_map(written).for_each(|slot| slots[slot] = None);
        self.run_steps(&frame.enters, slots)?;
        loop {
            self.run(&frame.body, slots)?;
            self.run_steps(&frame.nexts, slots)?;
            if frame.nexts.iter().flat_map(written).all(|slot| slots[slot].is_none()) {
                return self.run_steps(&frame.exits, slots);
            }
            let first_only = frame.enters.iter().filter(|&&id| !self.step(id).1.attrs.flag("is_constant"));
            first_only.flat_map(written).for_each(|slot| slots[slot] = None);
        }
    }

    fn outputs(&self, id: usize, slots: &Slots) -> Result<Vec<Option<Datum<Tensor>>>> {
        let ((step, node), graph) = (self.step(id), &self.runner.function.graph);
        if step.is_steering {
            let results = self.steer(step, node, slots).map_err(|error| node.blame(error))?;
            return Ok(pick_outputs(step, results));
        }
        let Some(inputs) = live_inputs(step, slots) else { return Ok(pick_outputs(step, None)) };
        match self.runner.units[id].run(self.context, graph, step, &inputs)? {
            Ok(results) => Ok(results.into_iter().map(Some).collect()),
            Err(_) if step.pieces.is_empty() => {
                let slot_of = |input| step.inputs.iter().position(|own| own.0 == input);
                let args =
                    node.inputs.iter().filter_map(|&input| Some(inputs[slot_of(input)?].clone())).collect();
                let results = self.step_through(node, args).map_err(|error| node.blame(error))?;
                Ok(pick_outputs(step, Some(results.into_iter().map(Some).collect())))
            }
            Err(_) => {
                let mut own = slots.to_vec();
                self.run_steps(&step.pieces, &mut own)?;
                Ok(step.outputs.iter().map(|output| own[output.1].take()).collect())
            }
        }
    }

    /// The results of a node of v1 control flow, or `None` if the node is dead.
    fn steer(&self, step: &Step, node: &Node, slots: &Slots) -> Result<Option<Vec<Option<Datum<Tensor>>>>> {
        let mut data = step.inputs.iter().take(node.inputs.len()).map(|input| &slots[input.1]);
        Ok(match (node.kind(), live_inputs(step, slots).as_deref()) {
            ("ControlTrigger", _) => Some(Vec::new()),
            ("Merge", _) => data
                .find_position(|datum| datum.is_some())
                .map(|(i, datum)| vec![datum.clone(), Some(Datum::Tensor(Tensor::scalar(DType::I32, i)))]),
            (_, None) => None,
            ("Switch", Some([datum, predicate, ..])) => {
                let taken = Control::is_true(&self.tensor(predicate)?);
                Some([false, true].map(|side| (side == taken).then(|| datum.clone())).into())
            }
            (kind, Some([datum, ..])) if kind != "Switch" => Some(vec![Some(datum.clone())]),
            _ => bail!("it has too few inputs"),
        })
    }

    fn tensor(&self, datum: &Datum<Tensor>) -> Result<Tensor> {
        match datum {
            Datum::Reference(name) => self.context.variables.view().read(name),
            _ => datum.tensor().cloned(),
        }
    }

    /// Runs an `If`, a `Case` or a `While` by calling its functions.
    fn step_through(&self, node: &Node, mut args: Data) -> Result<Data> {
        ensure!(self.depth < MAX_NESTING, "loops and branches nest more than {MAX_NESTING} deep");
        let call =
            |runner: &Runner, args| Frame { runner, context: self.context, depth: self.depth + 1 }.call(args);
        match Control::of(node)? {
            Some(Control::Loop { cond, body }) => {
                let (cond, body) = (self.body(cond)?, self.body(body)?);
                loop {
                    let [verdict] = &call(&cond, args.clone())?[..] else {
                        bail!("the condition must return one value")
                    };
                    if !Control::is_true(&self.tensor(verdict)?) {
                        return Ok(args);
                    }
                    args = call(&body, args)?;
                }
            }
            Some(Control::Branches(names)) if !args.is_empty() => {
                let selector = self.tensor(&args.remove(0))?;
                call(&*self.body(Control::choose(node, &selector, &names)?)?, args)
            }
            _ => bail!("it has too few inputs"),
        }
    }

    fn body(&self, name: &str) -> Result<Arc<Runner>> {
        let session = self.context.session;
        session.bodies.get_or_try(name, || {
            let library = &session.model.library;
            let mut function = library.get(name)?.inlined(library)?;
            let clustering = cluster(&mut function, library, &session.policy)?;
            Runner::new(function, &clustering.clusters)
        })
    }
}

/// The outputs that a lone node's step needs, from all its results. Its control output is live if it is.
fn pick_outputs(step: &Step, results: Option<Vec<Option<Datum<Tensor>>>>) -> Vec<Option<Datum<Tensor>>> {
    let pick = |index: usize| results.as_ref()?.get(index).map_or(Some(Datum::NOTHING), Clone::clone);
    step.outputs.iter().map(|output| pick(output.0.index)).collect()
}
