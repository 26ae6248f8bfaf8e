//! Removes the nodes that neither a result nor an effect needs, and the loop state that nothing needs.

use xlift_hlo::{Builder, Def, Func, Node, Op, Region, Value, ValueMap, Values};

pub fn dce(func: Func) -> Func {
    let live = Live::new(&func, func.results());
    let is_lean = |(node, &live): (&Node, &bool)| live && !matches!(node.op, Op::While { .. });
    if func.nodes().iter().zip(&live.nodes).all(is_lean) {
        func
    } else {
        live.copy(func.params(), func.results())
    }
}

/// A function from `params`, which may be values of any kind, to `results`, with only the nodes that it needs.
/// Nodes with effects are left behind unless `effects` is set.
pub fn extract(func: &Func, params: &[Value], results: &[Value], effects: bool) -> Func {
    let mut live = Live::empty(func);
    params.iter().for_each(|&param| live.values[param] = true);
    if effects {
        live.mark_effects();
    }
    live.mark(results);
    live.copy(params, results)
}

struct Live<'a> {
    func: &'a Func,
    values: ValueMap<bool>,
    nodes: Vec<bool>,
    /// The positions of the parameters found to be live, until someone takes them.
    found: Vec<usize>,
    /// The state that each live loop keeps.
    kept: rustc_hash::FxHashMap<usize, Vec<bool>>,
}

impl<'a> Live<'a> {
    fn empty(func: &'a Func) -> Self {
        let (found, kept) = Default::default();
        Self { func, values: ValueMap::new(func, false), nodes: vec![false; func.nodes().len()], found, kept }
    }

    /// Knowing all that is needed of a loop before looking at it lets the loop drop the rest of its state.
    fn new(func: &'a Func, results: &[Value]) -> Self {
        let mut live = Self::empty(func);
        results.iter().for_each(|&result| live.values[result] = true);
        for (id, node) in func.nodes().iter().enumerate().rev() {
            live.nodes[id] = node.op.has_effects() || node.results.iter().any(|&result| live.values[result]);
            match &node.op {
                _ if !live.nodes[id] => {}
                Op::While { cond, body } => {
                    let kept =
                        needed_state(cond, body, node.results.iter().map(|&result| live.values[result]));
                    select(&node.operands, &kept).iter().for_each(|&operand| live.values[operand] = true);
                    live.kept.insert(id, kept);
                }
                _ => node.operands.iter().for_each(|&operand| live.values[operand] = true),
            }
        }
        live
    }

    fn mark_effects(&mut self) {
        for (id, node) in self.func.nodes().iter().enumerate().filter(|(_, node)| node.op.has_effects()) {
            self.nodes[id] = true;
            self.mark(&node.operands);
        }
    }

    fn mark(&mut self, values: &[Value]) {
        let mut pending = values.to_vec();
        while let Some(value) = pending.pop() {
            match self.func.def(value) {
                _ if std::mem::replace(&mut self.values[value], true) => {}
                Def::Param(position) => self.found.push(position),
                Def::Node(id) if std::mem::replace(&mut self.nodes[id], true) => {}
                Def::Node(id) => pending.extend(&self.func.nodes()[id].operands),
            }
        }
    }

    fn copy(&self, params: &[Value], results: &[Value]) -> Func {
        let (func, b) = (self.func, Builder::new());
        let mut new = ValueMap::new(func, None);
        params.iter().for_each(|&param| new[param] = Some(b.param(func.ty(param).clone())));
        let lookup = |new: &ValueMap<Option<Value>>, old: &[Value]| {
            old.iter().flat_map(|&old| new[old]).collect::<Values>()
        };
        for (id, node) in func.nodes().iter().enumerate().filter(|&(id, _)| self.nodes[id]) {
            b.set_origin(&node.origin);
            let (old, results) = match (&node.op, self.kept.get(&id)) {
                (Op::While { cond, body }, Some(kept)) if kept.contains(&false) => {
                    let prune = |f: &Func, results: &[Value]| {
                        Region::from(extract(f, &select(f.params(), kept), results, true))
                    };
                    let op = Op::While {
                        cond: prune(cond, cond.results()),
                        body: prune(body, &select(body.results(), kept)),
                    };
                    let results = b.push(op, &lookup(&new, &select(&node.operands, kept)));
                    (select(&node.results, kept), results.expect("the state that is kept keeps its types"))
                }
                _ => (node.results.clone(), b.copy(func, node, &lookup(&new, &node.operands))),
            };
            old.iter().zip(results).for_each(|(&old, result)| new[old] = new[old].or(Some(result)));
        }
        b.finish(&lookup(&new, results))
    }
}

fn needed_state(cond: &Func, body: &Func, used: impl Iterator<Item = bool>) -> Vec<bool> {
    let (mut test, mut step) = (Live::empty(cond), Live::empty(body));
    test.mark_effects();
    test.mark(cond.results());
    step.mark_effects();
    step.found.extend(test.found);
    step.found.extend(used.enumerate().filter_map(|(i, used)| used.then_some(i)));
    let mut needed = vec![false; body.params().len()];
    while let Some(i) = step.found.pop() {
        if !std::mem::replace(&mut needed[i], true) {
            step.mark(&[body.results()[i]]);
        }
    }
    needed
}

fn select(values: &[Value], kept: &[bool]) -> Values {
    values.iter().zip(kept).filter_map(|(&value, &kept)| kept.then_some(value)).collect()
}
