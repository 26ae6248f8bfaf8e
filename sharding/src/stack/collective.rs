//! Collectives as ops on rows.
//!
//! Each device reads one row, or one piece of a row, from each of its sources. Rows that another process
//! holds are fetched first, by one call to the host.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Collective, CollectiveKind, DType, Error, HostCall, Op, Origin, Result, Routine, Type, Value,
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
        let b = self.b;
        let reads = self.reads(collective)?;
        let (split, join) = collective.kind.split_and_join();
        let (mut pool, mut pieces) = (self.rows(x, &x.along)?, 1);
        if let Some(dim) = split {
            pieces = collective.groups[0].len();
            pool = merge(b, unmerge(b, pool, dim + 1, pieces, 1)?, 0, 0)?;
        }
        let own = |(position, piece): Piece| part_at(&x.along, position) * pieces + piece;
        let mut fetched = FxHashMap::default();
        if self.crossed(collective).iter().any(|atom| self.context.remote.contains(atom)) {
            pool = self.fetch_remote(pool, &reads, &own, &mut fetched)?;
        }

        let row = |piece: Piece| fetched.get(&piece).copied().unwrap_or_else(|| own(piece));
        let table =
            self.positions(&self.devices.free).map(|position| reads.of(position).map(row).collect_vec());
        let (along, table) = self.compress(&self.devices.free, &table.collect_vec());
        let member = |i: usize| take(b, pool, &table.iter().map(|rows| rows.get(i).copied()).collect_vec());
        let members = table.iter().map(Vec::len).max().unwrap_or(0);
        let result = match (&collective.combiner, join) {
            (Some(combiner), _) => (1..members).try_fold(member(0)?, |total, i| {
                let next = apply_to_elements(b, combiner, &[total, member(i)?])?;
                if table.iter().all(|rows| i < rows.len()) {
                    return Ok(next);
                }
                let has_member = |position| Ok((i < table[part_at(&along, position)].len()).into());
                let has_member =
                    self.rows(&self.table(&Type::scalar(DType::Bool), &along, has_member)?, &along)?;
                b.select(b.broadcast(has_member, &b.dims(total), &[0])?, next, total)
            })?,
            (None, Some(dim)) => {
                let rows = take(b, pool, &table.iter().flatten().map(|&row| Some(row)).collect_vec())?;
                merge(b, unmerge(b, rows, 0, table.len(), 0)?, 1, dim + 1)?
            }
            (None, None) => member(0)?,
        };
        self.of_rows(result, along)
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
        let has_one_source = matches!(kind, CollectiveKind::Permute | CollectiveKind::Broadcast);
        for group in &collective.groups {
            let sources = if has_one_source { &group[..1] } else { group };
            for (member, &device) in group.iter().enumerate().skip((kind == CollectiveKind::Permute).into()) {
                let piece = if kind.split_and_join().0.is_some() { member } else { 0 };
                reads.readers[grid.position(device)] = (reads.sources.len(), piece);
            }
            reads.sources.push(sources.iter().map(|&device| grid.position(device)).collect());
        }
        match reads.readers.iter().position(|&(group, _)| group == 0).filter(|_| !has_one_source) {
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
            let pieces = there.positions(&devices.free).flat_map(|position| reads.of(position));
            pieces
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

struct Reads {
    /// Lists of positions. The first is empty.
    sources: Vec<Vec<usize>>,
    /// For each position, the list that it reads, and the piece that it reads of each.
    readers: Vec<(usize, usize)>,
}

impl Reads {
    fn of(&self, position: usize) -> impl Iterator<Item = Piece> {
        let (list, piece) = self.readers[position];
        self.sources[list].iter().map(move |&source| (source, piece))
    }
}
