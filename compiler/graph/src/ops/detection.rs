//! Non-maximum suppression: picks the best of some boxes in turn, dropping those that overlap each pick.

use xlift_hlo::{Binary, DType, Expr, Formula, Op, Result, Type, Value, ensure};

use super::indexing::take;
use super::padding::fitted;
use super::shape::{expand, pick};
use super::{Named, OpDef, many};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    many("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", Named("selected_indices"), |c| {
        of_one_image(c).map(|[indices, ..]| vec![indices])
    })
    .data_dependent(),
    many("NonMaxSuppressionV4", Named("selected_indices valid_outputs"), |c| {
        of_one_image(c).map(|[indices, _, count]| vec![indices, count])
    })
    .data_dependent(),
    many("NonMaxSuppressionV5", Named("selected_indices selected_scores valid_outputs"), |c| {
        of_one_image(c).map(Vec::from)
    })
    .data_dependent(),
    many(
        "CombinedNonMaxSuppression",
        Named("nmsed_boxes nmsed_scores nmsed_classes valid_detections"),
        combined,
    ),
];

/// The score of a box that is out of the running, and of a place that no box took.
const GONE: f64 = f64::NEG_INFINITY;

/// How many of the best boxes are searched at a time.
const SHORTLIST: usize = 256;

/// Each version of the op adds one of the settings that [`suppress`] takes.
fn of_one_image(c: &Call<'_>) -> Result<[Value; 3]> {
    let ([boxes, scores], limit) = (c.args()?, c.size(2)?);
    let setting = |i: usize, default: f64| match i < c.inputs.len() {
        true => c.convert(c.arg(i)?, DType::F32),
        false => Ok(c.scalar(DType::F32, default)),
    };
    let settings =
        [setting(3, c.attr_or("iou_threshold", 0.5_f32)?.into())?, setting(4, GONE)?, setting(5, 0.0)?];
    let group = |x| expand(c, c.convert(x, DType::F32)?, 0);
    let [indices, best] = suppress(c, group(boxes)?, group(scores)?, limit, settings)?;
    let is_taken = c.formula([best], |[score]| score.gt(GONE))?;
    let count = c.sum(c.convert(is_taken, DType::I32)?, &[0, 1])?;
    let size = if c.flag("pad_to_max_output_size") { limit } else { c.known_size(count)? };
    let result = |x| fitted(c, c.flat(c.only_where(is_taken, x)?)?, &[size]);
    Ok([result(indices)?, c.convert(result(best)?, c.dtype(scores))?, count])
}

/// Treats each class of each image alone, and then keeps each image's best.
fn combined(c: &Call<'_>) -> Result<Vec<Value>> {
    let [boxes, scores, _, _, most_overlap, least_score] = c.args()?;
    let ([images, count, classes], per_class, mut size) = (c.shape(scores)?, c.size(2)?, c.size(3)?);
    if c.flag("pad_per_class") {
        size = size.min(per_class.saturating_mul(classes));
    }
    let boxes = c.transpose(c.broadcast_to(boxes, &[images, count, classes, 4])?, &[0, 2, 1, 3])?;
    let boxes = c.reshape(boxes, &[images * classes, count, 4])?;
    let scores = c.reshape(c.transpose(scores, &[0, 2, 1])?, &[images * classes, count])?;
    let settings = [most_overlap, least_score, c.scalar(DType::F32, 0)];
    let [indices, scores] = suppress(c, boxes, scores, per_class, settings)?;

    let picks = c.dims(indices)[1];
    let top =
        c.push(Op::TopK(size.min(classes * picks)), &[c.reshape(scores, &[images, classes * picks])?])?;
    let is_taken = c.formula([top[0]], |[score]| score.gt(GONE))?;
    let boxes = c.reshape(take(c, boxes, indices, 1, 1)?, &[images, classes * picks, 4])?;
    let mut boxes = take(c, boxes, top[1], 1, 1)?;
    if c.attr_or("clip_boxes", true)? {
        boxes = c.formula([boxes], |[x]| x.max(0).min(1))?;
    }
    let boxes = c.only_where(c.along_leading(is_taken, boxes)?, boxes)?;
    let labels = c.formula([top[1]], |[place]| (place / picks.max(1)).convert(DType::F32))?;
    let padded = |x| fitted(c, c.only_where(is_taken, x)?, &[size]);
    let counts = c.sum(c.convert(is_taken, DType::I32)?, &[1])?;
    Ok(vec![fitted(c, boxes, &[size, 4])?, padded(top[0])?, padded(labels)?, counts])
}

/// The positions and the scores of at most `limit` picks from each row of boxes. The settings are the most
/// overlap that is allowed, the score that a box must pass, and a `sigma` that, unless it is zero, lowers
/// the scores of overlapping boxes instead of dropping them.
///
/// Each round picks from a shortlist of the best boxes. The others are touched only if it runs out.
fn suppress(
    c: &Call<'_>,
    boxes: Value,
    scores: Value,
    limit: usize,
    settings: [Value; 3],
) -> Result<[Value; 2]> {
    let ([groups, count], [_, least_score, sigma]) = (c.shape(scores)?, settings);
    ensure!(c.dims(boxes)[..] == [groups, count, 4], "each score must have one box of four numbers");
    let limit = limit.min(count);
    let indices = c.full(&Type::new(DType::I32, &[groups, limit]), 0)?;
    let best = c.full(&Type::new(DType::F32, &[groups, limit]), GONE)?;
    if limit == 0 {
        return Ok([indices, best]);
    }
    let is_hard = c.evaluate(sigma).is_some_and(|sigma| sigma.numbers().all(|x| x.to_f64() == 0.0));
    let search = Search { groups, limit, is_hard };
    let scores = c.formula([scores, least_score], |[score, least]| passing(score, least))?;
    let boxes = c.transpose(boxes, &[0, 2, 1])?;
    let settings = settings.into_iter().map(|x| c.reshape(x, &[1])).collect::<Result<Vec<_>>>()?;
    let (settings, zero) = (c.concatenate(&settings, 0)?, c.scalar(DType::I32, 0));
    let [indices, best, ..] = c.repeat(
        [indices, best, zero, c.scalar(DType::Bool, true), zero, scores, boxes, settings],
        |c, [_, _, done, has_more, ..]| c.formula([done, has_more], |[done, more]| done.lt(limit) & more),
        |c, [indices, best, done, _, applied, scores, boxes, settings]| {
            let scores = search.catch_up(c, [scores, applied, done, indices, boxes, settings])?;
            let top = c.push(Op::TopK(count.min(SHORTLIST)), &[scores])?;
            let bound = match count > SHORTLIST {
                true => pick(c, top[0], 1, SHORTLIST - 1)?,
                false => c.full(&Type::new(DType::F32, &[groups]), GONE)?,
            };
            let listed = take(c, boxes, top[1], 2, 1)?;
            let [indices, best, now, ..] =
                search.pick_above(c, [indices, best, done, top[0], bound, top[1], listed, settings])?;
            Ok([indices, best, now, has_any(c, bound)?, done, scores, boxes, settings])
        },
    )?;
    Ok([indices, best])
}

#[derive(Clone, Copy)]
struct Search {
    groups: usize,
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
            |c, [indices, best, done, scores, bound, positions, boxes, settings]| {
                let winners = c.argmax(scores, 1, DType::I32)?;
                let record = |list, values| {
                    let column = expand(c, take(c, values, winners, 1, 1)?, 1)?;
                    c.dynamic_update_slice(list, column, &[c.scalar_like(done, 0), done])
                };
                let (indices, best) = (record(indices, positions)?, record(best, scores)?);
                let scores = self.after_pick(c, [scores, boxes, winners, settings])?;
                Ok([
                    indices,
                    best,
                    c.add(done, c.scalar_like(done, 1))?,
                    scores,
                    bound,
                    positions,
                    boxes,
                    settings,
                ])
            },
        )
    }

    /// The scores of all boxes, once the picks from `next` up to `done` have had their effect.
    fn catch_up(self, c: &Call<'_>, state: [Value; 6]) -> Result<Value> {
        let [scores, ..] = c.repeat(
            state,
            |c, [_, next, done, ..]| c.lt(next, done),
            |c, [scores, next, done, indices, boxes, settings]| {
                let winners = c.dynamic_slice(indices, &[c.scalar_like(next, 0), next], &[self.groups, 1])?;
                let scores = self.after_pick(c, [scores, boxes, c.flat(winners)?, settings])?;
                Ok([scores, c.add(next, c.scalar_like(next, 1))?, done, indices, boxes, settings])
            },
        )?;
        Ok(scores)
    }

    fn after_pick(self, c: &Call<'_>, [scores, boxes, winners, settings]: [Value; 4]) -> Result<Value> {
        let picked = c.along_leading(take(c, boxes, winners, 2, 1)?, boxes)?;
        let is_winner = c.eq(c.positions(DType::I32, &c.dims(scores), 1)?, c.along(winners, 0, scores)?)?;
        let setting = |i| pick(c, settings, 0, i);
        c.formula(
            [scores, overlap(c, boxes, picked)?, is_winner, setting(0)?, setting(1)?, setting(2)?],
            |[score, overlap, is_winner, most, least, sigma]| {
                let hard = overlap.gt(most).select(GONE, score);
                let soft = || passing(score * (overlap * overlap * (-0.5 / sigma)).exp(), least);
                is_winner.select(GONE, if self.is_hard { hard } else { sigma.gt(0).select(soft(), hard) })
            },
        )
    }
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
