//! Spreads layouts through a network, forwards and backwards, until nothing changes.
//!
//! A layout only ever gains atoms at the minor end of an open dimension, so this ends. Ops that pass
//! elements through go first, and the rest in program order, which settles conflicts in favour of the
//! layout that data arrives in.

use std::collections::BTreeSet;

use crate::layout::{Atom, Layout, Split, is_replicated, parts, uses};
use crate::network::{Network, Site, SlotId};
use crate::rule::Factor;

/// The layout of each slot, starting from the annotations.
pub fn propagate(network: &Network) -> Vec<Layout> {
    let mut layouts: Vec<Layout> = network.slots.iter().map(|slot| slot.annotated.clone()).collect();
    let split = (0..layouts.len()).filter(|&slot| !is_replicated(&layouts[slot])).collect();
    spread(network, &mut layouts, split);
    layouts
}

/// Propagates from the slots that have changed.
pub fn spread(network: &Network, layouts: &mut [Layout], mut changed: Vec<SlotId>) {
    let mut pending = BTreeSet::new();
    loop {
        let sites = changed.drain(..).flat_map(|slot| &network.slots[slot].sites);
        pending.extend(sites.map(|&site| (!network.sites[site].direct, site)));
        let Some((_, site)) = pending.pop_first() else { return };
        let site = &network.sites[site];
        for factor in &site.rule.factors {
            let split = finest_split(network, site, factor, layouts);
            offer(network, site, factor, &split, layouts, &mut changed);
        }
    }
}

/// The finest split that the site's tensors give a factor. Where they conflict, the largest tensor wins.
pub fn finest_split(network: &Network, site: &Site, factor: &Factor, layouts: &[Layout]) -> Split {
    let (mut best, mut weight): (&[Atom], usize) = (&[], 0);
    for &place in &factor.places {
        let slot = site.slots[place.tensor];
        let Some(split) = factor.project(place, &layouts[slot]).filter(|split| !best.starts_with(split))
        else {
            continue;
        };
        let count = network.slots[slot].ty.count();
        if split.starts_with(best) || count > weight {
            (best, weight) = (split, count);
        }
    }
    best.into()
}

/// Gives each of a factor's dimensions as much of `split` as it can take.
pub fn offer(
    network: &Network,
    site: &Site,
    factor: &Factor,
    split: &[Atom],
    layouts: &mut [Layout],
    changed: &mut Vec<SlotId>,
) {
    for &place in factor.places.iter().filter(|_| !split.is_empty()) {
        let id = site.slots[place.tensor];
        let (slot, layout) = (&network.slots[id], &mut layouts[id]);
        let Some(held) = factor.project(place, layout) else { continue };
        let is_last = parts(&layout[place.dim]) == place.before * parts(held);
        let Some(more) = split.strip_prefix(held).filter(|_| is_last && slot.open >> place.dim & 1 == 1)
        else {
            continue;
        };
        for &atom in more {
            let too_fine = parts(&layout[place.dim]) * atom.size() > slot.ty.dims[place.dim];
            if too_fine || uses(layout, atom) || slot.manual.contains(&atom) {
                break;
            }
            layout[place.dim].push(atom);
            changed.push(id);
        }
    }
}
