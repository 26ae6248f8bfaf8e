//! Collectives as ops on rows.
//!
//! Each device reads one row, or one piece of a row, from each of its sources. Rows that another process
//! holds are fetched first, by one call to the host. Rows are combined or joined once for all the devices
//! that read them, so the work grows with the number of devices, and not with its square.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Builder, Collective, CollectiveKind, Error, HostCall, Op, Origin, Region, Result, Routine, Type, Value,
};

use super::rows::{merge, take, unmerge, with_leading};
use super::{Devices, Stacked, Stacker};
use crate::flatten::apply_to_elements;
use crate::layout::{Atom, Split, holder, part_at, parts};
use crate::report::label;

/// What one process sends to and receives from each, in bytes, for the callback with this transfer's
/// index. The callback takes one tensor and returns one, each with its bytes in the order of the processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub send: Vec<usize>,
    pub receive: Vec<usize>,
    pub result: Type,
}

/// One piece of the tile at a position.
type Piece = (usize, usize);

/// One of [`Reads::sources`], and the piece that is read of each of its tiles.
type Reader = (usize, usize);

impl Stacker<'_> {
    pub fn crossed(&self, collective: &Collective) -> Split {
        let grid = self.context.grid;
        let differ = |atom: &Atom| {
            collective
                .groups
                .iter()
                .any(|group| !group.iter().map(|&device| atom.digit(grid.position(device))).all_equal())
        };
        grid.atoms.iter().copied().filter(differ).collect()
    }

    pub fn collective(&self, collective: &Collective, x: &Stacked) -> Result<Stacked> {
        let (b, reads) = (self.b, self.reads(collective)?);
        let (split, join) = collective.kind.split_and_join();
        let is_remote = self.crossed(collective).iter().any(|atom| self.context.remote.contains(atom));
        // Only pieces travel between processes. Within one, whole tiles are read, and the outcome is cut.
        let (cut_first, cut_last) = if is_remote { (split, None) } else { (None, split) };
        let pieces = |cut: Option<usize>| cut.map_or(1, |_| collective.groups[0].len());
        let cut = |rows, dim: Option<usize>| {
            dim.map_or(Ok(rows), |d| merge(b, unmerge(b, rows, d, pieces(dim), 1)?, 0, 0))
        };

        let mut pool = cut(self.rows(x, &x.along)?, cut_first.map(|dim| dim + 1))?;
        let own = |(position, piece): Piece| part_at(&x.along, position) * pieces(cut_first) + piece;
        let mut fetched = FxHashMap::default();
        if is_remote {
            pool = self.fetch_remote(pool, &reads, &own, &mut fetched)?;
        }
        let rows_read =
            |reader| reads.of(reader).map(|piece| fetched.get(&piece).copied().unwrap_or_else(|| own(piece)));
        let readers = self.positions(&self.devices.free).map(|position| reads.readers[position]);
        if has_one_source(collective.kind) {
            return self.distribute(pool, readers.map(|reader| rows_read(reader).next()));
        }

        let readers =
            readers.map(|(group, piece)| if is_remote { ((group, piece), 0) } else { ((group, 0), piece) });
        let distinct = readers.clone().map(|(reader, _)| reader).unique().collect_vec();
        let (lists, numbers) = numbered(distinct.iter().map(|&reader| rows_read(reader).collect()));
        let list_of: FxHashMap<Reader, usize> = distinct.into_iter().zip(numbers).collect();
        let rows = readers.map(|(reader, piece)| Some(list_of[&reader] * pieces(cut_last) + piece));
        if let Some(combiner) = &collective.combiner {
            let totals = combine(b, combiner, pool, &lists)?;
            return self.distribute(cut(totals, cut_last.map(|dim| dim + 1))?, rows);
        }
        let members = take(b, pool, &lists.iter().flatten().copied().map(Some).collect_vec())?;
        let members = cut(unmerge(b, members, 0, lists.len(), 0)?, cut_last.map(|dim| dim + 2))?;
        self.distribute(merge(b, members, 1, join.expect("the other kinds join") + 1)?, rows)
    }

    /// Gives each device the listed row of `pool`, or zeros for `None`.
    fn distribute(&self, pool: Value, rows: impl Iterator<Item = Option<usize>>) -> Result<Stacked> {
        let (along, rows) = self.compress(&self.devices.free, &rows.collect_vec());
        self.of_rows(take(self.b, pool, &rows)?, along)
    }

    /// A collective between barriers, all of whose ops have its label as their origin.
    pub fn traced_collective(&self, collective: &Collective, x: &Stacked) -> Result<Stacked> {
        let stored = |x: Stacked| self.b.op(Op::Barrier, &[x.value]).map(|value| Stacked { value, ..x });
        let origin = Origin::named(label(collective.kind.name(), &self.b.origin()));
        let mut collective = collective.clone();
        if let Some(combiner) = &mut collective.combiner {
            *combiner = self.b.region(combiner.param_types().cloned(), |b, args| {
                b.rewrite(combiner, args, |node, operands| {
                    b.set_origin(&origin);
                    b.push(node.op.clone(), operands)
                })
            })?;
        }
        self.b.set_origin(&origin);
        stored(self.collective(&collective, &stored(x.clone())?)?)
    }

    fn reads(&self, collective: &Collective) -> Result<Reads> {
        let (grid, kind) = (self.context.grid, collective.kind);
        let mut reads = Reads { sources: vec![Vec::new()], readers: vec![(0, 0); grid.size()] };
        for group in &collective.groups {
            let sources = if has_one_source(kind) { &group[..1] } else { group };
            for (member, &device) in group.iter().enumerate().skip((kind == CollectiveKind::Permute).into()) {
                let piece = if kind.split_and_join().0.is_some() { member } else { 0 };
                reads.readers[grid.position(device)] = (reads.sources.len(), piece);
            }
            reads.sources.push(sources.iter().map(|&device| grid.position(device)).collect());
        }
        match reads.readers.iter().position(|&(group, _)| group == 0).filter(|_| !has_one_source(kind)) {
            Some(position) => {
                Err(Error::new(format!("{}: device {} is in no group", kind.name(), grid.device(position)))
                    .help("list every device in the collective's groups"))
            }
            None => Ok(reads),
        }
    }

    /// Appends the pieces that this process reads from others to `pool`, and notes their rows in `fetched`.
    fn fetch_remote(
        &self,
        pool: Value,
        reads: &Reads,
        own: &dyn Fn(Piece) -> usize,
        fetched: &mut FxHashMap<Piece, usize>,
    ) -> Result<Value> {
        let (b, remote) = (self.b, &self.context.remote);
        let here = part_at(remote, self.devices.first);
        // Both ends work out the same list.
        let needed = |reader: usize, owner: usize| {
            let devices = Devices { first: holder(remote, reader, 0), free: self.devices.free.clone() };
            let there = Stacker { devices: &devices, ..*self };
            let readers = there.positions(&devices.free).map(|position| reads.readers[position]).unique();
            readers
                .flat_map(|reader| reads.of(reader))
                .filter(|&(source, _)| reader != owner && part_at(remote, source) == owner)
                .unique()
                .collect_vec()
        };
        let outgoing = (0..parts(remote)).map(|process| needed(process, here)).collect_vec();
        let incoming = (0..parts(remote)).map(|process| needed(here, process)).collect_vec();
        let ty = b.ty(pool);
        fetched.extend(incoming.iter().flatten().copied().zip(ty.dims[0]..));

        let bytes =
            |lists: &[Vec<Piece>]| lists.iter().map(|list| list.len() * ty.bytes() / ty.dims[0]).collect();
        let result = ty.with_dims(&with_leading(fetched.len(), &ty.dims[1..]));
        let mut transfers = self.context.transfers.borrow_mut();
        let routine = Routine::Callback { id: transfers.len() as u64, has_effects: true };
        transfers.push(Transfer {
            send: bytes(&outgoing),
            receive: bytes(&incoming),
            result: result.clone(),
        });
        let sent = take(b, pool, &outgoing.iter().flatten().map(|&piece| Some(own(piece))).collect_vec())?;
        let received = b.op(Op::Host(HostCall { routine, results: vec![result] }.into()), &[sent])?;
        b.concatenate(&[pool, received], 0)
    }
}

fn has_one_source(kind: CollectiveKind) -> bool {
    matches!(kind, CollectiveKind::Permute | CollectiveKind::Broadcast)
}

/// The distinct lists, shortest first, and the place among them of each that was given.
fn numbered(lists: impl Iterator<Item = Vec<usize>>) -> (Vec<Vec<usize>>, Vec<usize>) {
    let lists = lists.collect_vec();
    let distinct = lists.iter().unique().sorted_by_key(|list| list.len()).cloned().collect_vec();
    let place: FxHashMap<_, _> = distinct.iter().zip(0..).collect();
    let places = lists.iter().map(|list| place[list]).collect();
    (distinct, places)
}

/// A row for each list, which combines the listed rows of `pool` in order.
fn combine(b: &Builder, combiner: &Region, pool: Value, lists: &[Vec<usize>]) -> Result<Value> {
    let totals = lists.chunk_by(|a, b| a.len() == b.len()).map(|lists| {
        let member = |i: usize| take(b, pool, &lists.iter().map(|rows| Some(rows[i])).collect_vec());
        (1..lists[0].len())
            .try_fold(member(0)?, |total, i| apply_to_elements(b, combiner, &[total, member(i)?]))
    });
    match totals.collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only),
        ref totals => b.concatenate(totals, 0),
    }
}

struct Reads {
    /// Lists of positions. The first is empty.
    sources: Vec<Vec<usize>>,
    /// One for each position.
    readers: Vec<Reader>,
}

impl Reads {
    fn of(&self, (list, piece): Reader) -> impl Iterator<Item = Piece> {
        self.sources[list].iter().map(move |&source| (source, piece))
    }
}
