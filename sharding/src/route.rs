//! The cheapest sequence of moves from one layout to another.
//!
//! Slices are free and shrink what later moves carry, so they come first. An all-to-all or a permute
//! keeps the size of a tile. An all-gather multiplies it, and is used only when nothing else applies.

use itertools::Itertools;

use crate::layout::{Atom, Layout, Split, parts, uses};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Slice {
        dim: usize,
        atoms: Split,
    },
    AllToAll {
        from: usize,
        to: usize,
        atoms: Split,
    },
    /// Tiles keep their shape and change devices.
    Permute,
    AllGather {
        dim: usize,
        atoms: Split,
    },
}

/// Each move, with the layout that it leaves.
pub fn route(dims: &[usize], from: &Layout, to: &Layout) -> Vec<(Move, Layout)> {
    let mut moves: Vec<(Move, Layout)> = Vec::new();
    loop {
        let now = moves.last().map_or(from, |(_, layout)| layout);
        let Some(next) = next_move(dims, now, to) else { return moves };
        moves.push(next);
    }
}

/// Whether the tiles of `fine` subdivide those of its first `count` atoms. Padding can spoil that.
pub fn nests(size: usize, fine: &[Atom], count: usize) -> bool {
    count == 0 || size.div_ceil(parts(&fine[..count])) == size.div_ceil(parts(fine)) * parts(&fine[count..])
}

fn next_move(dims: &[usize], now: &Layout, goal: &Layout) -> Option<(Move, Layout)> {
    if now == goal {
        return None;
    }
    // The atoms of each dimension that can stay where they are.
    let kept = |d: usize| {
        let common = now[d].iter().zip(&goal[d]).take_while(|(a, b)| a == b).count();
        (0..=common)
            .rfind(|&count| nests(dims[d], &now[d], count) && nests(dims[d], &goal[d], count))
            .unwrap_or(0)
    };
    // The most of the atoms that a dimension still lacks which pass a test.
    let gained = |d: usize, test: &dyn Fn(&[Atom]) -> bool| {
        let held = now[d].len();
        let ends =
            (held + 1..=goal[d].len()).rev().filter(|&end| kept(d) == held && nests(dims[d], &goal[d], end));
        ends.map(|end| &goal[d][held..end]).find(|atoms| test(atoms)).map(Split::from)
    };
    let mut next = now.clone();

    for dim in 0..dims.len() {
        if let Some(atoms) = gained(dim, &|atoms| atoms.iter().all(|&atom| !uses(now, atom))) {
            next[dim].extend(&atoms);
            return Some((Move::Slice { dim, atoms }, next));
        }
    }
    if now.iter().zip(goal).all(|(now, goal)| parts(now) == parts(goal)) {
        return Some((Move::Permute, goal.clone()));
    }
    let crowded = || (0..dims.len()).filter(|&d| kept(d) < now[d].len());
    for (from, to) in crowded().cartesian_product(0..dims.len()) {
        let can_leave = |atoms: &[Atom]| {
            now[from].strip_suffix(atoms).is_some_and(|rest| nests(dims[from], &now[from], rest.len()))
        };
        if let Some(atoms) = gained(to, &can_leave) {
            next[from].truncate(now[from].len() - atoms.len());
            next[to].extend(&atoms);
            return Some((Move::AllToAll { from, to, atoms }, next));
        }
    }
    // Atoms that the goal does not use must be gathered anyway, and may be in the way of the others.
    let dim = crowded().min_by_key(|&d| now[d][kept(d)..].iter().any(|&atom| uses(goal, atom)))?;
    let atoms = next[dim].drain(kept(dim)..).collect();
    Some((Move::AllGather { dim, atoms }, next))
}
