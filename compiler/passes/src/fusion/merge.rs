//! Greedy merging of tasks with their producers that can never form a cycle.
//!
//! A group is open until a task outside it reads one of its values. Nothing depends on an open group,
//! so it can move down to any later task and join it.

use itertools::Itertools;

pub(super) struct Side<'a, S> {
    pub members: &'a [usize],
    pub state: &'a S,
}

/// `edges[i]` lists the earlier tasks that task `i` reads, or with `None`, that it would only gain from joining. `start` gives a lone task's state, or `None` for a
/// task that nothing may move past. `join` sees a reader, a writer and the edges between them.
/// The groups come in an order in which they can run.
pub(super) fn merge<S, E>(
    edges: &[Vec<(usize, Option<E>)>],
    start: impl Fn(usize) -> Option<S>,
    join: impl Fn(Side<S>, Side<S>, &[&E]) -> Option<S>,
) -> Vec<(Vec<usize>, Option<S>)> {
    // A group is known by its last member, and each task points to a later member of its group.
    let mut later: Vec<usize> = (0..edges.len()).collect();
    let mut groups: Vec<(Vec<usize>, Option<S>)> = Vec::with_capacity(edges.len());
    let mut open = vec![true; edges.len()];
    let mut fence = 0;
    for (task, edges) in edges.iter().enumerate() {
        let (mut members, mut state) = (vec![task], start(task));
        let writers = edges.iter().map(|(writer, edge)| (last_member(&mut later, *writer), edge));
        let writers =
            writers.sorted_by_key(|&(group, _)| std::cmp::Reverse(group)).chunk_by(|&(group, _)| group);
        for (group, edges) in &writers {
            let edges = edges.filter_map(|(_, edge)| edge.as_ref()).collect_vec();
            let (theirs, their_state) = &mut groups[group];
            let joined = state.as_ref().zip(their_state.as_ref()).filter(|_| open[group] && group >= fence);
            let joined = joined.and_then(|(state, their_state)| {
                join(Side { members: &members, state }, Side { members: theirs, state: their_state }, &edges)
            });
            open[group] &= edges.is_empty();
            if joined.is_some() {
                if theirs.len() > members.len() {
                    std::mem::swap(theirs, &mut members);
                }
                members.append(theirs);
                (later[group], state) = (task, joined);
            }
        }
        if state.is_none() {
            fence = task;
        }
        groups.push((members, state));
    }
    groups.retain(|(members, _)| !members.is_empty());
    groups.iter_mut().for_each(|(members, _)| members.sort_unstable());
    groups
}

fn last_member(later: &mut [usize], mut task: usize) -> usize {
    while later[task] != task {
        later[task] = later[later[task]];
        task = later[task];
    }
    task
}
