//! An acyclic graph whose edges can be contracted. It keeps a topological order, as Pearce and Kelly's
//! algorithm does, so that the search for a cycle only visits what lies between the two ends of an edge.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::function::topological_order;

pub(super) struct Dag {
    rank: Vec<usize>,
    pub successors: Vec<FxHashSet<usize>>,
    pub predecessors: Vec<FxHashSet<usize>>,
    /// Leads from each vertex to the one that absorbed it.
    absorber: Vec<usize>,
}

impl Dag {
    /// `None` if the edges form a cycle.
    pub fn new(count: usize, edges: &[(usize, usize)]) -> Option<Self> {
        let none = vec![FxHashSet::default(); count];
        let mut dag = Self {
            rank: vec![0; count],
            successors: none.clone(),
            predecessors: none,
            absorber: (0..count).collect(),
        };
        topological_order(count, edges)
            .ok()?
            .into_iter()
            .enumerate()
            .for_each(|(rank, v)| dag.rank[v] = rank);
        for &(from, to) in edges {
            dag.successors[from].insert(to);
            dag.predecessors[to].insert(from);
        }
        Some(dag)
    }

    /// The vertex that `vertex` is now part of.
    pub fn find(&mut self, mut vertex: usize) -> usize {
        while self.absorber[vertex] != vertex {
            self.absorber[vertex] = self.absorber[self.absorber[vertex]];
            vertex = self.absorber[vertex];
        }
        vertex
    }

    pub fn in_order(&self, vertices: impl IntoIterator<Item = usize>) -> Vec<usize> {
        vertices.into_iter().sorted_unstable_by_key(|&vertex| self.rank[vertex]).collect()
    }

    /// Joins the ends of an edge and returns the vertex that is left, unless another path connects them.
    pub fn contract(&mut self, from: usize, to: usize) -> Option<usize> {
        let after = self.between(from, to, &self.successors)?;
        let mut rank = self.rank[to];
        if !after.is_empty() {
            // Deal the same ranks out again: first to what leads to `to`, last to what follows `from`.
            let before = self.between(to, from, &self.predecessors)?;
            let moved = [before, vec![from, to], after].concat();
            let ranks = moved.iter().map(|&vertex| self.rank[vertex]).sorted_unstable();
            moved.iter().zip(ranks).for_each(|(&vertex, rank)| self.rank[vertex] = rank);
            rank = self.rank[to];
        }
        self.successors[from].remove(&to);
        self.predecessors[to].remove(&from);
        let degree = |vertex: usize| self.successors[vertex].len() + self.predecessors[vertex].len();
        let (kept, gone) = if degree(from) > degree(to) { (from, to) } else { (to, from) };
        move_edges(&mut self.successors, &mut self.predecessors, gone, kept);
        move_edges(&mut self.predecessors, &mut self.successors, gone, kept);
        (self.rank[kept], self.absorber[gone]) = (rank, kept);
        Some(kept)
    }

    /// In order, what `start` reaches among the ranks up to `end`'s. `None` if any of that leads to `end`.
    fn between(&self, start: usize, end: usize, edges: &[FxHashSet<usize>]) -> Option<Vec<usize>> {
        let (a, b) = (self.rank[start], self.rank[end]);
        let (mut seen, mut stack) = (FxHashSet::default(), vec![start]);
        while let Some(vertex) = stack.pop() {
            if vertex != start && edges[vertex].contains(&end) {
                return None;
            }
            let inside =
                edges[vertex].iter().filter(|&&next| (a.min(b) + 1..a.max(b)).contains(&self.rank[next]));
            stack.extend(inside.filter(|&&next| seen.insert(next)));
        }
        Some(self.in_order(seen))
    }
}

fn move_edges(forward: &mut [FxHashSet<usize>], backward: &mut [FxHashSet<usize>], gone: usize, kept: usize) {
    for other in std::mem::take(&mut forward[gone]) {
        backward[other].remove(&gone);
        backward[other].insert(kept);
        forward[kept].insert(other);
    }
}
