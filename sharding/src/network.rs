//! A flattened program as propagation sees it: slots that each hold one layout, and sites whose rules
//! relate them. Loops, branches and manual computations become links between the slots on either side.

use itertools::Itertools;
use smallvec::SmallVec;
use xlift_hlo::{
    Axis, Error, Func, Manual, Module, Node, Op, Result, Sharding, Type, Value, ValueMap, ensure,
};

use crate::cost;
use crate::grid::Grid;
use crate::layout::{Layout, Split, parts, replicated, without};
use crate::rule::{Role, Rule};
use crate::rules::rule_of;

pub type SlotId = usize;

/// How many times a loop is taken to run, if that is not known.
const TRIPS: usize = 16;

pub struct Network {
    pub slots: Vec<Slot>,
    pub sites: Vec<Site>,
    pub main: Scope,
    /// Where the results of the program are wanted.
    pub results: Vec<SlotId>,
}

pub struct Slot {
    pub ty: Type,
    pub annotated: Layout,
    /// A bit for each dimension that propagation may split further.
    pub open: u64,
    /// The atoms that a manual computation has taken for itself.
    pub manual: Split,
    pub sites: SmallVec<usize, 4>,
}

pub struct Site {
    pub rule: Rule,
    /// One for each of the rule's tensors.
    pub slots: SmallVec<SlotId, 4>,
    pub operands: usize,
    /// Whether it only passes elements through, and so has the first say.
    pub direct: bool,
    /// The cost of the whole op, and how often it runs.
    pub work: f64,
    pub repeats: f64,
}

/// One use of a function.
pub struct Scope {
    pub slots: ValueMap<SlotId>,
    /// One for each node.
    pub steps: Vec<Step>,
}

pub enum Step {
    Dead,
    Site(usize),
    /// One for each region.
    Nested(Vec<Scope>),
}

impl Network {
    /// `main` is the module's function, flattened.
    pub fn new(module: &Module, main: &Func, grid: &Grid) -> Result<Self> {
        let mut weaver =
            Weaver { grid, slots: Vec::new(), sites: Vec::new(), manual: Split::new(), repeats: 1.0 };
        let params = main.param_types().zip(&module.param_shardings);
        let params = params.map(|(ty, sharding)| weaver.slot(ty, sharding.as_ref())).collect_vec();
        let scope = weaver.scope(main, &params)?;
        let result = |(&value, sharding): (&Value, &Option<Sharding>)| match sharding {
            None => scope.slots[value],
            Some(sharding) => {
                let slot = weaver.slot(main.ty(value), Some(sharding));
                weaver.link(scope.slots[value], slot);
                slot
            }
        };
        let results = main.results().iter().zip(&module.result_shardings).map(result).collect();
        Ok(Self { slots: weaver.slots, sites: weaver.sites, main: scope, results })
    }
}

/// The atoms along which a manual computation splits each dimension of an operand or a result.
pub fn manual_layout(grid: &Grid, manual: &Manual, sharding: &Sharding) -> Result<Layout> {
    let mut sharding = sharding.clone();
    sharding.dims.iter_mut().for_each(|dim| dim.axes.retain(|axis| manual.axes.contains(&axis.index)));
    grid.layout(&sharding).filter(|_| grid.same_order(&sharding.mesh)).ok_or_else(|| {
        Error::new(format!(
            "the mesh {} does not fit with that of an earlier manual computation",
            sharding.mesh
        ))
        .help("give all manual computations the same mesh")
    })
}

struct Weaver<'a> {
    grid: &'a Grid,
    slots: Vec<Slot>,
    sites: Vec<Site>,
    manual: Split,
    repeats: f64,
}

impl Weaver<'_> {
    /// An annotation that cuts the mesh differently from the others is left open.
    fn slot(&mut self, ty: &Type, sharding: Option<&Sharding>) -> SlotId {
        let (annotated, open) =
            match sharding.and_then(|sharding| Some((self.grid.layout(sharding)?, sharding))) {
                _ if ty.count() == 0 => (replicated(ty.rank()), 0),
                None => (replicated(ty.rank()), u64::MAX),
                Some((layout, sharding)) => (
                    layout.iter().map(|split| without(split, &self.manual)).collect(),
                    sharding.dims.iter().rev().fold(0, |open, dim| open << 1 | u64::from(dim.open)),
                ),
            };
        self.slots.push(Slot {
            ty: ty.clone(),
            annotated,
            open,
            manual: self.manual.clone(),
            sites: SmallVec::new(),
        });
        self.slots.len() - 1
    }

    fn site(
        &mut self,
        rule: Rule,
        slots: SmallVec<SlotId, 4>,
        operands: usize,
        direct: bool,
        work: f64,
    ) -> usize {
        let id = self.sites.len();
        slots.iter().for_each(|&slot| self.slots[slot].sites.push(id));
        self.sites.push(Site { rule, slots, operands, direct, work, repeats: self.repeats });
        id
    }

    fn link(&mut self, from: SlotId, to: SlotId) {
        let dims = &self.slots[from].ty.dims;
        if from != to && !dims.is_empty() {
            self.site(Rule::elementwise(dims, 2), [from, to][..].into(), 1, true, 0.0);
        }
    }

    fn scope(&mut self, func: &Func, params: &[SlotId]) -> Result<Scope> {
        let mut slots = ValueMap::new(func, 0);
        func.params().iter().zip(params).for_each(|(&param, &slot)| slots[param] = slot);
        let mut steps = Vec::with_capacity(func.nodes().len());
        for (node, live) in func.nodes().iter().zip(live_nodes(func)) {
            if !live {
                steps.push(Step::Dead);
                continue;
            }
            for (i, &result) in node.results.iter().enumerate() {
                let sharding = match &node.op {
                    Op::Shard(sharding) => Some(&**sharding),
                    Op::Manual(manual) => Some(&manual.results[i]),
                    _ => None,
                };
                slots[result] = self.slot(func.ty(result), sharding);
                if has_no_layout(func, node) {
                    self.slots[slots[result]].open = 0;
                }
            }
            let tensors = node.operands.iter().chain(&node.results).map(|&value| slots[value]).collect();
            steps.push(self.step(func, node, tensors).map_err(|error| error.at(&node.origin))?);
        }
        Ok(Scope { slots, steps })
    }

    fn step(&mut self, func: &Func, node: &Node, tensors: SmallVec<SlotId, 4>) -> Result<Step> {
        let (operands, results) = tensors.split_at(node.operands.len());
        let scopes = match &node.op {
            Op::While { cond, body } => {
                operands.iter().zip(results).for_each(|(&operand, &state)| self.link(operand, state));
                let outer = self.repeats;
                self.repeats *= cost::trips(func, node).unwrap_or(TRIPS) as f64;
                let scopes = vec![self.scope(cond, results)?, self.region(body, results, results)?];
                self.repeats = outer;
                scopes
            }
            Op::Case(branches) => branches
                .iter()
                .map(|branch| self.region(branch, &operands[1..], results))
                .collect::<Result<_>>()?,
            Op::Manual(manual) => vec![self.manual(manual, operands, results)?],
            op => {
                let direct =
                    matches!(op, Op::Map(_) | Op::Reshape(_) | Op::Transpose(_) | Op::Shard(_) | Op::Barrier);
                let (rule, work) = (rule_of(func, node), cost::work(func, node));
                return Ok(Step::Site(self.site(rule, tensors, node.operands.len(), direct, work)));
            }
        };
        Ok(Step::Nested(scopes))
    }

    fn region(&mut self, func: &Func, params: &[SlotId], results: &[SlotId]) -> Result<Scope> {
        let scope = self.scope(func, params)?;
        func.results()
            .iter()
            .zip(results)
            .for_each(|(&value, &result)| self.link(scope.slots[value], result));
        Ok(scope)
    }

    fn manual(&mut self, manual: &Manual, operands: &[SlotId], results: &[SlotId]) -> Result<Scope> {
        let mut taken = Split::new();
        if let Some(mesh) =
            manual.operands.iter().chain(&manual.results).map(|s| &s.mesh).find(|m| !m.axes.is_empty())
        {
            let axis =
                |&index: &usize| self.grid.split(mesh, Axis { index, before: 1, size: mesh.axes[index].1 });
            taken.extend(manual.axes.iter().filter_map(axis).flatten());
        }
        ensure!(
            without(&taken, &self.manual) == taken,
            "an axis is already manual in an enclosing computation"
        );
        let mut outside = Vec::new();
        for (&operand, sharding) in operands.iter().zip(&manual.operands) {
            outside.push(self.slot(&self.slots[operand].ty.clone(), Some(sharding)));
            self.link(operand, outside[outside.len() - 1]);
        }
        outside.extend(results);

        let enclosing = self.manual.len();
        self.manual.extend(taken);
        let mut inside = manual.body.param_types().map(|ty| self.slot(ty, None)).collect_vec();
        let scope = self.scope(&manual.body, &inside)?;
        inside.extend(manual.body.results().iter().map(|&result| scope.slots[result]));
        for ((outer, inner), sharding) in
            outside.into_iter().zip(inside).zip(manual.operands.iter().chain(&manual.results))
        {
            let mut rule = Rule::default();
            for (d, split) in manual_layout(self.grid, manual, sharding)?.iter().enumerate() {
                rule.add_part(
                    self.slots[inner].ty.dims[d],
                    Role::Parallel,
                    &[(0, d, parts(split)), (1, d, 1)],
                );
            }
            self.slots[outer].manual.clone_from(&self.manual);
            self.site(rule, [outer, inner][..].into(), 1, true, 0.0);
        }
        self.manual.truncate(enclosing);
        Ok(scope)
    }
}

/// Whether a node's result stays replicated. Those that any device can make for itself would otherwise
/// carry shardings between users that have nothing else in common.
fn has_no_layout(func: &Func, node: &Node) -> bool {
    match node.op {
        Op::Constant(_) | Op::Iota { .. } | Op::Collective(_) => true,
        Op::Broadcast { .. } => func.ty(node.operands[0]).count() == 1,
        _ => false,
    }
}

fn live_nodes(func: &Func) -> Vec<bool> {
    let (mut used, mut live) = (ValueMap::new(func, false), vec![false; func.nodes().len()]);
    func.results().iter().for_each(|&result| used[result] = true);
    for (id, node) in func.nodes().iter().enumerate().rev() {
        live[id] = node.results.iter().any(|&result| used[result]) || node.op.has_effects();
        node.operands.iter().for_each(|&operand| used[operand] |= live[id]);
    }
    live
}
