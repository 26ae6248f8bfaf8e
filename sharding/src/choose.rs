//! Chooses how to split an op's factors, when the layouts around it may disagree.

use itertools::Itertools;

use crate::cost;
use crate::layout::{Layout, Split, is_replicated, parts, tile_type, union, uses};
use crate::network::{Network, Site};
use crate::rule::{Assignment, Role};

pub struct Choice {
    /// The layout in which the op takes each operand and leaves each result.
    pub layouts: Vec<Layout>,
    pub assignment: Assignment,
    /// The work on one device, and all the communication.
    pub cost: f64,
}

/// `fetch_cost` prices bringing an operand into a layout.
pub fn choose(
    network: &Network,
    site: &Site,
    layouts: &[Layout],
    fetch_cost: &dyn Fn(usize, &Layout) -> f64,
) -> Choice {
    let ty = |tensor: usize| &network.slots[site.slots[tensor]].ty;
    let layout = |tensor: usize| &layouts[site.slots[tensor]];
    let tensors = 0..site.slots.len();
    // A choice, and whether it suits its neighbours as they are.
    let priced = |mut assignment: Assignment| {
        let layouts = site.rule.layouts(&mut assignment, tensors.clone().map(|tensor| ty(tensor).rank()));
        let fetches: f64 = (0..site.operands).map(|operand| fetch_cost(operand, &layouts[operand])).sum();
        let partial = !site.rule.reduced(&assignment).is_empty();
        let (mut moves, mut sums) = (fetches, 0.0);
        for (result, made) in layouts.iter().enumerate().skip(site.operands) {
            moves += cost::reshard(ty(result), made, layout(result));
            sums += if partial { cost::exchange(&tile_type(ty(result), made)) } else { 0.0 };
        }
        let factors = site.rule.factors.iter().zip(&assignment);
        let halos =
            factors.clone().filter(|(factor, split)| factor.role == Role::Halo && !split.is_empty()).count();
        let share: f64 =
            factors.map(|(f, split)| f.size.div_ceil(parts(split)) as f64 / f.size as f64).product();
        let cost = site.work * share + moves + sums + halos as f64 * cost::LATENCY;
        (Choice { layouts, assignment, cost }, moves == 0.0)
    };

    let (mut best, suits) = priced(following(site, layouts, site.operands));
    if suits {
        return best;
    }
    let leaders = (0..site.operands).filter(|&operand| !is_replicated(layout(operand))).take(3);
    let mut candidates = leaders.map(|leader| following(site, layouts, leader)).collect_vec();
    candidates.push(with_stranded(site, &best.assignment, union(tensors.clone().flat_map(layout))));
    for (choice, _) in candidates.into_iter().map(priced) {
        if choice.cost < best.cost {
            best = choice;
        }
    }
    best
}

/// Splits the factors as one tensor does, and then further as the others do.
fn following(site: &Site, layouts: &[Layout], leader: usize) -> Assignment {
    let mut assignment = site.rule.unassigned();
    for leading in [true, false] {
        for (f, factor) in site.rule.factors.iter().enumerate() {
            for &place in factor.places.iter().filter(|place| (place.tensor == leader) == leading) {
                let split = factor.project(place, &layouts[site.slots[place.tensor]]).unwrap_or_default();
                let more = split.strip_prefix(&assignment[f][..]).unwrap_or_default();
                let free = more.iter().take_while(|&&atom| !uses(&assignment, atom)).count();
                assignment[f].extend(&more[..free]);
            }
        }
    }
    assignment
}

/// Moves the atoms that no factor took to independent factors, which trades an all-gather for an all-to-all.
fn with_stranded(site: &Site, assignment: &Assignment, atoms: Split) -> Assignment {
    let mut assignment = assignment.clone();
    for atom in atoms {
        let free = !uses(&assignment, atom);
        let mut factors = site.rule.factors.iter().zip(&mut assignment);
        let roomy = factors.find(|(factor, split)| {
            free && factor.role == Role::Parallel && factor.size.is_multiple_of(parts(split) * atom.size())
        });
        roomy.into_iter().for_each(|(_, split)| split.push(atom));
    }
    assignment
}
