//! Turns a function into a sequence of kernels, in three steps:
//!
//! 1. `stored` decides which values go to memory. Each other value is computed inside the loops that need it.
//! 2. Stored values that are computed element for element from each other share one loop nest.
//! 3. Kernels that hand each other whole rows form a [`Group`], which runs a few rows at a time.

mod access;
mod merge;
mod stored;

use itertools::Itertools;
use num_integer::{gcd, lcm};
use xlift_hlo::{Def, Error, Func, NodeId, Op, Result, Value, ValueMap, Values};

pub(crate) use access::{base, sliding_dim, updates_in_place};
use merge::merge;
use stored::{Read, Stored};

use crate::cost::FORK_CYCLES;
use crate::nest::{self, Nest};
use crate::scalar_region::is_scalar_region;
use crate::{Claim, Input, Kernel, Target, Uses};

/// Fewer tiles than this would leave cores idle.
const MIN_TILES: usize = 8;

/// The most kernels in a group, which is one function of the driver.
const MAX_GROUP: usize = 100;

pub(crate) enum Task {
    Group(Group),
    /// Control flow, a host call, an assertion, or a slice that is only an address.
    Node(NodeId),
}

/// One kernel, or several whose units are the same rows.
pub(crate) type Group = Vec<Fusion>;

/// A kernel and the values that it is applied to.
pub(crate) struct Fusion {
    pub kernel: Kernel,
    pub inputs: Vec<Input>,
    pub outputs: Values,
    /// What each output holds before the kernel updates it. Empty if the outputs are written whole.
    pub updated: Values,
    /// The node that it is named after.
    pub node: NodeId,
}

/// A task before grouping. It can divide its work into any divisor of `max_rows` units, and each unit then
/// keeps to its own piece of a tensor if the units also divide that tensor's rows.
struct Single {
    fusion: Option<Fusion>,
    node: NodeId,
    input_rows: Vec<(Value, usize)>,
    output_rows: usize,
    max_rows: usize,
}

pub(crate) fn fuse(func: &Func, target: &Target) -> Result<Vec<Task>> {
    check_ops(func)?;
    let mut claims = claim_all(func, target);
    let stored = Stored::new(func, &claims);
    let mut singles = Vec::new();
    for nodes in share_loops(func, &stored) {
        let node = nodes[nodes.len() - 1];
        singles.push(match claims[node].take() {
            Some(claim) => claimed(func, claim, target),
            None if stored.is_nest[node] => nest(func, &nodes, &stored, target)?,
            None => Single { fusion: None, node, input_rows: Vec::new(), output_rows: 1, max_rows: 1 },
        });
    }
    Ok(share_rows(func, singles, target))
}

fn check_ops(func: &Func) -> Result<()> {
    for node in func.nodes() {
        let fault = |problem: &str| Error::new(problem).context(node.op.name()).at(&node.origin);
        if let Op::Shard(_) | Op::Manual(_) | Op::Collective(_) | Op::DeviceId = node.op {
            return Err(fault("the program must be partitioned before it is compiled"));
        }
        if !node.op.is_control_flow() && !node.op.regions().iter().all(|region| is_scalar_region(region)) {
            return Err(fault("its region holds a loop, an effect or work on a large tensor")
                .help("move that out of the region, which runs once for each element"));
        }
    }
    Ok(())
}

/// Each claim stands at its last node.
fn claim_all(func: &Func, target: &Target) -> Vec<Option<Claim>> {
    let uses = Uses::new(func);
    let mut taken = vec![false; func.nodes().len()];
    let mut claims: Vec<Option<Claim>> = func.nodes().iter().map(|_| None).collect();
    for id in 0..func.nodes().len() {
        if let Some(claim) = Claim::find(func, id, &uses, &taken, target) {
            claim.absorbed.iter().for_each(|&absorbed| taken[absorbed] = true);
            let last = claim.absorbed.iter().copied().max().unwrap_or(id);
            claims[last] = Some(claim);
        }
    }
    claims
}

/// The nodes that become tasks, with those of one loop nest together.
fn share_loops(func: &Func, stored: &Stored) -> Vec<Vec<NodeId>> {
    let roots = &stored.roots;
    let position = |node| roots.binary_search(&node).expect("only roots read memory");
    let mut edges = vec![Vec::new(); roots.len()];
    for value in func.values() {
        // Tasks that read a tensor in the same way can share one pass over it.
        for (first, next) in stored.reads[value].iter().tuple_windows() {
            if first.path.is_some() && first.path == next.path && func.ty(value).count() > 1 {
                edges[position(next.reader)].push((position(first.reader), None));
            }
        }
        let source = base(func, value);
        let Def::Node(producer) = func.def(source) else { continue };
        let Ok(producer) = roots.binary_search(&producer) else { continue };
        for read in &stored.reads[value] {
            edges[position(read.reader)].push((producer, Some(read.same_element && source == value)));
        }
    }
    let start = |i: usize| {
        let node = &func.nodes()[roots[i]];
        let shape = node.results.first().filter(|_| stored.is_nest[roots[i]]).map(|&result| {
            func.dims(result).iter().copied().filter(|&size| size > 1).collect::<xlift_hlo::Dims>()
        });
        (!overwrites(func, roots[i])).then_some((shape, stored.size[roots[i]]))
    };
    let groups = merge(&edges, start, |reader, writer, same_element| {
        let (shape, size) = (&reader.state.0, reader.state.1 + writer.state.1);
        let fits = shape.is_some() && *shape == writer.state.0 && size <= stored::MAX_SIZE;
        (fits && same_element.iter().all(|&&same| same)).then(|| (shape.clone(), size))
    });
    groups.into_iter().map(|(members, _)| members.into_iter().map(|i| roots[i]).collect()).collect()
}

/// Whether a node may take over its operands' memory. A read that moved past it would force a copy.
fn overwrites(func: &Func, node: NodeId) -> bool {
    let node = &func.nodes()[node];
    node.op.is_control_flow() || updates_in_place(func, node)
}

fn claimed(func: &Func, claim: Claim, target: &Target) -> Single {
    let Claim { kernel, inputs, outputs, absorbed } = claim;
    let tensors = outputs
        .iter()
        .take(1)
        .chain(inputs.iter().take(2).map(|input| &input.value))
        .map(|&value| func.dims(value));
    let candidates =
        tensors.flat_map(|dims| (1..dims.len()).map(|depth| dims[..depth].iter().product::<usize>()));
    let candidates = candidates.filter(|&rows| rows >= MIN_TILES).sorted_unstable().rev().dedup();
    let by_rows = candidates.filter_map(|rows| Some((rows, kernel.by_rows(rows, target)?))).collect_vec();
    let rows_of = |(k, input): (usize, &Input)| {
        let bytes = (input.offset == 0).then(|| func.ty(input.value).bytes());
        let is_aligned = |(rows, kernel): &&(usize, Kernel)| {
            kernel.row_bytes(k).is_some_and(|row| Some(row * rows) == bytes)
        };
        (input.value, by_rows.iter().find(is_aligned).map_or(1, |&(rows, _)| rows))
    };
    let output_rows = by_rows.iter().find(|(_, kernel)| kernel.writes_rows()).map_or(1, |&(rows, _)| rows);
    let input_rows = inputs.iter().enumerate().map(rows_of).collect();
    let node = absorbed.into_iter().min().expect("a claim absorbs its own node");
    let outputs = outputs.into_iter().map(|output| base(func, output)).collect();
    let fusion = Fusion { kernel, inputs, outputs, updated: Values::new(), node };
    Single {
        fusion: Some(fusion),
        node,
        input_rows,
        output_rows,
        max_rows: by_rows.first().map_or(1, |&(rows, _)| rows),
    }
}

fn nest(func: &Func, nodes: &[NodeId], stored: &Stored, target: &Target) -> Result<Single> {
    let id = nodes[nodes.len() - 1];
    let node = &func.nodes()[id];
    let is_member = |node: &NodeId| nodes.binary_search(node).is_ok();
    let is_input =
        |value| stored.values[value] && !matches!(func.def(value), Def::Node(id) if is_member(&id));
    let memory = nest::Memory { is_input: &is_input, layouts: &stored.layouts };
    let (lowered, outputs, updated) = if updates_in_place(func, node) {
        (
            nest::lower_update(func, node, memory),
            node.results.clone(),
            node.operands[..node.results.len()].into(),
        )
    } else {
        let is_output = |&value: &Value| {
            stored.required[value] || !stored.reads[value].iter().all(|read| is_member(&read.reader))
        };
        let outputs: Values =
            nodes.iter().flat_map(|&id| &func.nodes()[id].results).copied().filter(is_output).collect();
        (nest::lower(func, &outputs, memory), outputs, Values::new())
    };
    let (body, inputs) = lowered.map_err(|error| error.at(&node.origin))?;
    let rows_of = |&input: &Value| {
        let reads: &[Read] = &stored.reads[input];
        let own = nodes.iter().filter_map(|node| reads.binary_search_by_key(node, |read| read.reader).ok());
        (input, own.fold(0, |rows, at| gcd(rows, reads[at].rows)).max(1))
    };
    let input_rows = inputs.iter().map(rows_of).collect();
    let nest = Nest::new(body, target);
    let max_rows = if updated.is_empty() { nest.max_rows() } else { 1 };
    let inputs = inputs.into_iter().map(|value| Input { value, offset: 0 }).collect();
    let blocks = outputs.iter().filter_map(|&output| Some(stored.layouts[output]?.blocks(func.dims(output))));
    let output_rows = blocks.fold(max_rows, gcd);
    let fusion = Fusion { kernel: Kernel::Nest(nest), inputs, outputs, updated, node: id };
    Ok(Single { fusion: Some(fusion), node: id, input_rows, output_rows, max_rows })
}

fn share_rows(func: &Func, singles: Vec<Single>, target: &Target) -> Vec<Task> {
    let mut writer = ValueMap::new(func, None);
    let mut edges = Vec::new();
    for (i, single) in singles.iter().enumerate() {
        let (whole, outputs) = match &single.fusion {
            Some(fusion) => (&fusion.updated, &fusion.outputs),
            None => (&func.nodes()[single.node].operands, &func.nodes()[single.node].results),
        };
        let reads = single.input_rows.iter().copied().chain(whole.iter().map(|&value| (value, 1)));
        let edge = |(value, rows)| {
            writer[base(func, value)]
                .map(|writer: usize| (writer, Some(gcd(rows, singles[writer].output_rows))))
        };
        edges.push(reads.filter_map(edge).collect_vec());
        outputs.iter().for_each(|&output| writer[output] = Some(i));
    }
    let by_rows = |i: usize, rows| singles[i].fusion.as_ref()?.kernel.by_rows(rows, target);
    // A group's state is its rows, and the least tile that suits all its kernels.
    let start = |i: usize| (!overwrites(func, singles[i].node)).then_some((singles[i].max_rows, None));
    let groups = merge(&edges, start, |reader, writer, edge_rows| {
        let rows = edge_rows.iter().fold(gcd(reader.state.0, writer.state.0), |rows, &&edge| gcd(rows, edge));
        if rows < MIN_TILES || reader.members.len() + writer.members.len() > MAX_GROUP {
            return None;
        }
        let granule = |side: merge::Side<(usize, Option<usize>)>| match *side.state {
            (same, Some(granule)) if same == rows => Some(granule),
            _ => side
                .members
                .iter()
                .try_fold(1, |granule, &i| Some(lcm(granule, by_rows(i, rows)?.work().granule))),
        };
        let granule = lcm(granule(reader)?, granule(writer)?);
        (rows >= MIN_TILES * granule).then_some((rows, Some(granule)))
    });

    let mut singles = singles.into_iter().map(|single| (single.node, single.fusion)).collect_vec();
    let mut tasks = Vec::new();
    for (members, rows) in groups {
        let mut group = members.iter().filter_map(|&i| singles[i].1.take()).collect_vec();
        let cycles: f64 = group.iter().map(|fusion| fusion.kernel.work().cycles).sum();
        match rows {
            _ if group.is_empty() => tasks.push(Task::Node(singles[members[0]].0)),
            // Work too small to fork is also too small to leave the cache.
            Some((rows, _)) if group.len() > 1 && cycles >= FORK_CYCLES => {
                for fusion in &mut group {
                    fusion.kernel =
                        fusion.kernel.by_rows(rows, target).expect("checked when it joined the group");
                }
                tasks.push(Task::Group(group));
            }
            _ => tasks.extend(group.into_iter().map(|fusion| Task::Group(vec![fusion]))),
        }
    }
    tasks
}
