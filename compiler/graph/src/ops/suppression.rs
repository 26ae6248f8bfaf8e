//! Non-maximum suppression: picks the best of some boxes in turn, dropping those that overlap each pick.
//!
//! Each round picks from a shortlist of the best boxes. Only if that runs out are the other boxes compared with
//! the round's picks, and of those only the ones that are still in the running.

use xlift_hlo::{Binary, DType, Expr, Formula, Op, Result, Type, Value, ensure};

use super::indexing::{scatter_rows, take};
use super::reduction::scan;
use super::shape::{expand, pick, stack};
use crate::lower::Call;

/// The score of a box that is out of the running, and of a place that no box took.
pub(super) const GONE: f64 = f64::NEG_INFINITY;

/// How many boxes of each row are worked on at a time.
const SHORTLIST: usize = 256;

/// The positions and the scores of at most `limit` picks from each row of boxes. The settings are the most
/// overlap that is allowed, the score that a box must pass, and a `sigma` that, unless it is zero, lowers
/// the scores of overlapping boxes instead of dropping them.
pub(super) fn suppress(
    c: &Call<'_>,
    boxes: Value,
    scores: Value,
    limit: usize,
    settings: [Value; 3],
) -> Result<[Value; 2]> {
    let ([groups, count], [_, least_score, sigma]) = (c.shape(scores)?, settings);
    ensure!(c.dims(boxes)[..] == [groups, count, 4], "each score must have one box of four numbers");
    ensure!(groups * (count + SHORTLIST) < 1 << 31, "{} has too many scores", c.ty(scores));
    let limit = limit.min(count);
    let picks = c.full(&Type::new(DType::I32, &[groups, limit]), 0)?;
    let best = c.full(&Type::new(DType::F32, &[groups, limit]), GONE)?;
    if limit == 0 {
        return Ok([picks, best]);
    }
    let is_hard = c.evaluate(sigma).is_some_and(|sigma| sigma.numbers().all(|x| x.to_f64() == 0.0));
    let search = Search { groups, count, limit, is_hard };
    let scores = c.formula([scores, least_score], |[score, least]| passing(score, least))?;
    let (boxes, settings, zero) =
        (c.transpose(boxes, &[0, 2, 1])?, stack(c, &settings, 0)?, c.scalar(DType::I32, 0));
    let [picks, best, ..] = c.repeat(
        [picks, best, zero, c.scalar(DType::Bool, true), zero, scores, boxes, settings],
        |c, [_, _, done, has_more, ..]| c.formula([done, has_more], |[done, more]| done.lt(limit) & more),
        |c, [picks, best, done, _, applied, scores, boxes, settings]| {
            // This loop runs once, but not at all in the first round.
            let [scores, ..] = c.repeat(
                [scores, applied, done, picks, boxes, settings],
                |c, [_, applied, done, ..]| c.lt(applied, done),
                |c, state @ [_, _, done, picks, boxes, settings]| {
                    Ok([search.catch_up(c, state)?, done, done, picks, boxes, settings])
                },
            )?;
            let top = c.push(Op::TopK(count.min(SHORTLIST)), &[scores])?;
            let bound = match count > SHORTLIST {
                true => pick(c, top[0], 1, SHORTLIST - 1)?,
                false => c.full(&Type::new(DType::F32, &[groups]), GONE)?,
            };
            let listed = take(c, boxes, top[1], 2, 1)?;
            let [picks, best, now, ..] =
                search.pick_above(c, [picks, best, done, top[0], bound, top[1], listed, settings])?;
            Ok([picks, best, now, has_any(c, bound)?, done, scores, boxes, settings])
        },
    )?;
    Ok([picks, best])
}

#[derive(Clone, Copy)]
struct Search {
    groups: usize,
    count: usize,
    limit: usize,
    /// Whether `sigma` is known to be zero.
    is_hard: bool,
}

impl Search {
    /// Picks from a shortlist while no box outside it, whose score is at most `bound`, could be better.
    fn pick_above(self, c: &Call<'_>, state: [Value; 8]) -> Result<[Value; 8]> {
        c.repeat(
            state,
            |c, [_, _, done, scores, bound, ..]| {
                let highest = c.reduce(Binary::Max, scores, &[1])?;
                let is_safe = c.reduce(Binary::And, c.ge(highest, bound)?, &[0])?;
                c.formula([done, is_safe, has_any(c, highest)?], |[done, safe, any]| {
                    done.lt(self.limit) & safe & any
                })
            },
            |c, [picks, best, done, scores, bound, positions, boxes, settings]| {
                let places = c.argmax(scores, 1, DType::I32)?;
                let (winners, picked) = (take(c, positions, places, 1, 1)?, take(c, boxes, places, 2, 1)?);
                let record =
                    |list, x| c.dynamic_update_slice(list, expand(c, x, 1)?, &[c.scalar_like(done, 0), done]);
                let (picks, best) = (record(picks, winners)?, record(best, take(c, scores, places, 1, 1)?)?);
                let scores = self.after_pick(c, [scores, positions, boxes], [winners, picked], settings)?;
                Ok([picks, best, plus(c, done, 1)?, scores, bound, positions, boxes, settings])
            },
        )
    }

    /// The scores of all boxes, once the picks from `applied` up to `done` have had their effect.
    fn catch_up(
        self,
        c: &Call<'_>,
        [scores, applied, done, picks, boxes, settings]: [Value; 6],
    ) -> Result<Value> {
        let [running, most] = self.running(c, scores)?;
        let [scores, ..] = c.repeat(
            [scores, c.scalar_like(most, 0), most, running, applied, done, picks, boxes, settings],
            |c, [_, start, most, ..]| c.lt(start, most),
            |c, [scores, start, most, running, applied, done, picks, boxes, settings]| {
                let positions = self.columns(c, running, start, SHORTLIST)?;
                let (some, listed) = (take(c, scores, positions, 1, 1)?, take(c, boxes, positions, 2, 1)?);
                let [some, ..] = c.repeat(
                    [some, applied, done, positions, listed, picks, boxes, settings],
                    |c, [_, next, done, ..]| c.lt(next, done),
                    |c, [some, next, done, positions, listed, picks, boxes, settings]| {
                        let winners = c.flat(self.columns(c, picks, next, 1)?)?;
                        let picked = take(c, boxes, winners, 2, 1)?;
                        let some =
                            self.after_pick(c, [some, positions, listed], [winners, picked], settings)?;
                        Ok([some, plus(c, next, 1)?, done, positions, listed, picks, boxes, settings])
                    },
                )?;
                let scores = put(c, scores, positions, some)?;
                Ok([scores, plus(c, start, SHORTLIST)?, most, running, applied, done, picks, boxes, settings])
            },
        )?;
        Ok(scores)
    }

    /// The positions in each row of the boxes that are in the running, followed by -1, and the most that a row has.
    fn running(self, c: &Call<'_>, scores: Value) -> Result<[Value; 2]> {
        let is_running = c.formula([scores], |[score]| score.gt(GONE))?;
        let counts = scan(c, Binary::Add, c.convert(is_running, DType::I32)?, 1, false)?;
        let places =
            c.formula([is_running, counts], |[is_running, count]| (!is_running).select(-1, count - 1))?;
        let empty =
            c.full(&Type::new(DType::I32, &[self.groups, self.count.next_multiple_of(SHORTLIST)]), -1)?;
        let most = c.reduce(Binary::Max, pick(c, counts, 1, self.count - 1)?, &[0])?;
        Ok([put(c, empty, places, c.positions(DType::I32, &c.dims(scores), 1)?)?, most])
    }

    fn columns(self, c: &Call<'_>, matrix: Value, start: Value, width: usize) -> Result<Value> {
        c.dynamic_slice(matrix, &[c.scalar_like(start, 0), start], &[self.groups, width])
    }

    /// The scores of some boxes, once the one at a position of each row is picked.
    fn after_pick(
        self,
        c: &Call<'_>,
        [scores, positions, boxes]: [Value; 3],
        [winners, picked]: [Value; 2],
        settings: Value,
    ) -> Result<Value> {
        let overlap = overlap(c, boxes, c.along_leading(picked, boxes)?)?;
        let is_winner = c.eq(positions, c.along(winners, 0, scores)?)?;
        let setting = |i| pick(c, settings, 0, i);
        c.formula(
            [scores, overlap, is_winner, setting(0)?, setting(1)?, setting(2)?],
            |[score, overlap, is_winner, most, least, sigma]| {
                let hard = overlap.gt(most).select(GONE, score);
                let soft = || passing(score * (overlap * overlap * (-0.5 / sigma)).exp(), least);
                is_winner.select(GONE, if self.is_hard { hard } else { sigma.gt(0).select(soft(), hard) })
            },
        )
    }
}

fn plus(c: &Call<'_>, x: Value, amount: usize) -> Result<Value> {
    c.add(x, c.scalar_like(x, amount))
}

/// Writes each row of `values` to these columns of that row of a matrix. Those for column -1 are dropped.
fn put(c: &Call<'_>, matrix: Value, columns: Value, values: Value) -> Result<Value> {
    let (dims, rows) = (c.dims(matrix), c.positions(DType::I32, &c.dims(columns), 0)?);
    let offsets =
        c.formula([rows, columns], |[row, column]| column.lt(0).select(-1, row * dims[1] + column))?;
    c.reshape(scatter_rows(c, c.flat(matrix)?, offsets, values, None)?, &dims)
}

/// Whether any score of a vector is in the running.
fn has_any(c: &Call<'_>, scores: Value) -> Result<Value> {
    c.reduce(Binary::Or, c.formula([scores], |[score]| score.gt(GONE))?, &[0])
}

fn passing<'a>(score: Expr<'a>, least: Expr<'a>) -> Expr<'a> {
    score.gt(least).select(score, score.constant(GONE))
}

/// The intersection over the union. Dimension 1 holds any two opposite corners of each box.
fn overlap(c: &Call<'_>, a: Value, b: Value) -> Result<Value> {
    let formula = Formula::new(c);
    let extent = |boxes, axis: usize| -> Result<_> {
        let (from, to) = (formula.of(pick(c, boxes, 1, axis)?), formula.of(pick(c, boxes, 1, axis + 2)?));
        Ok((from.min(to), from.max(to)))
    };
    let (a, b) = ([extent(a, 0)?, extent(a, 1)?], [extent(b, 0)?, extent(b, 1)?]);
    let shared = [0, 1].map(|axis| (a[axis].0.max(b[axis].0), a[axis].1.min(b[axis].1)));
    let [a, b, shared] = [a, b, shared].map(|[y, x]| (y.1 - y.0).max(0) * (x.1 - x.0).max(0));
    (a.le(0) | b.le(0)).select(0, shared / (a + b - shared)).finish()
}
