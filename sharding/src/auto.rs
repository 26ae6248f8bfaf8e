//! Automatic sharding: picks layouts for a program that has none.
//!
//! The mesh is spent one atom at a time. Each way of splitting the costliest op along it is a
//! candidate, which is propagated and then completed by splitting the heavy ops that it did not reach.
//! The candidate with the least work, traffic and memory on one device wins. Not splitting is one too.

use std::cmp::Reverse;

use itertools::Itertools;
use xlift_hlo::Func;

use crate::choose::choose;
use crate::cost;
use crate::grid::Grid;
use crate::layout::{Atom, Layout, parts, tile_type, uses};
use crate::network::{Network, Site};
use crate::propagate::{finest_split, offer, spread};
use crate::rule::{Factor, Role};

/// How many ways of splitting the costliest op are tried.
const CANDIDATES: usize = 4;

/// An op with less than this share of the work is split only by propagation.
const HEAVY_SHARE: f64 = 0.005;

pub fn choose_layouts(network: &Network, main: &Func, grid: &Grid, layouts: &mut Vec<Layout>) {
    let weight = |site: &Site| site.work * site.repeats;
    let threshold = HEAVY_SHARE * network.sites.iter().map(weight).sum::<f64>();
    let mut heavy = network.sites.iter().filter(|site| weight(site) > threshold).collect_vec();
    heavy.sort_by(|a, b| weight(b).total_cmp(&weight(a)));

    let mut least = price(network, main, layouts);
    for &atom in &grid.atoms {
        let start = layouts.clone();
        let seeds =
            heavy.iter().flat_map(|&site| splittable(network, site, &start, atom).map(move |f| (site, f)));
        for (site, factor) in seeds.take(CANDIDATES) {
            let mut candidate = start.clone();
            seed(network, site, factor, atom, &mut candidate);
            for &site in &heavy {
                if !site.slots.iter().any(|&slot| uses(&candidate[slot], atom))
                    && let Some(factor) = splittable(network, site, &candidate, atom).next()
                {
                    seed(network, site, factor, atom, &mut candidate);
                }
            }
            let cost = price(network, main, &candidate);
            if cost < least {
                (least, *layouts) = (cost, candidate);
            }
        }
    }
}

/// The factors with room for one more atom. Those that need no communication come first, then those that
/// divide evenly, then those that split the most memory.
fn splittable<'a>(
    network: &Network,
    site: &'a Site,
    layouts: &[Layout],
    atom: Atom,
) -> std::vec::IntoIter<&'a Factor> {
    let finer = |factor: &Factor| parts(&finest_split(network, site, factor, layouts)) * atom.size();
    let divides = |factor: &Factor| factor.size.is_multiple_of(finer(factor));
    let roomy = |factor: &&Factor| {
        let reachable =
            factor.places.iter().all(|&at| factor.project(at, &layouts[site.slots[at.tensor]]).is_some());
        reachable && factor.size >= finer(factor) && (divides(factor) || !factor.even)
    };
    let bytes = |factor: &Factor| {
        factor.places.iter().map(|at| network.slots[site.slots[at.tensor]].ty.bytes()).sum::<usize>()
    };
    let rank = |factor: &&Factor| (factor.role != Role::Parallel, !divides(factor), Reverse(bytes(factor)));
    site.rule.factors.iter().filter(roomy).sorted_by_key(rank)
}

fn seed(network: &Network, site: &Site, factor: &Factor, atom: Atom, layouts: &mut [Layout]) {
    let (mut split, mut changed) = (finest_split(network, site, factor, layouts), Vec::new());
    split.push(atom);
    offer(network, site, factor, &split, layouts, &mut changed);
    spread(network, layouts, changed);
}

fn price(network: &Network, main: &Func, layouts: &[Layout]) -> f64 {
    let run = |site: &Site| {
        let fetch_cost = |operand: usize, to: &Layout| {
            let slot = site.slots[operand];
            cost::reshard(&network.slots[slot].ty, &layouts[slot], to)
        };
        site.repeats * choose(network, site, layouts, &fetch_cost).cost
    };
    let held = |&param| tile_type(main.ty(param), &layouts[network.main.slots[param]]).bytes() as f64;
    network.sites.iter().map(run).sum::<f64>() + cost::HELD_BYTE * main.params().iter().map(held).sum::<f64>()
}
