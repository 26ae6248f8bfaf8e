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
fn suppress(
    c: &Call<'_>,
    boxes: Value,
    scores: Value,
    limit: usize,
    settings: [Value; 3],
) -> Result<[Value; 2]> {
    let ([groups, count], [most_overlap, least_score, sigma]) = (c.shape(scores)?, settings);
    ensure!(c.dims(boxes)[..] == [groups, count, 4], "each score must have one box of four numbers");
    let limit = limit.min(count);
    let indices = c.full(&Type::new(DType::I32, &[groups, limit]), 0)?;
    let best = c.full(&Type::new(DType::F32, &[groups, limit]), GONE)?;
    if limit == 0 {
        return Ok([indices, best]);
    }
    let scores = c.formula([scores, least_score], |[score, least]| passing(score, least))?;
    let boxes = c.transpose(boxes, &[0, 2, 1])?;
    let [indices, best, ..] = c.repeat(
        [indices, best, c.scalar(DType::I32, 0), scores, boxes, most_overlap, least_score, sigma],
        |c, [_, _, done, scores, ..]| {
            let highest = c.reduce(Binary::Max, scores, &[0, 1])?;
            c.formula([done, highest], |[done, highest]| done.lt(limit) & highest.gt(GONE))
        },
        |c, [indices, best, done, scores, boxes, most_overlap, least_score, sigma]| {
            let winners = c.argmax(scores, 1, DType::I32)?;
            let record =
                |list, x| c.dynamic_update_slice(list, expand(c, x, 1)?, &[c.scalar_like(done, 0), done]);
            let (indices, best) = (record(indices, winners)?, record(best, take(c, scores, winners, 1, 1)?)?);
            let picked = c.along_leading(take(c, boxes, winners, 2, 1)?, boxes)?;
            let is_winner =
                c.eq(c.positions(DType::I32, &[groups, count], 1)?, c.along(winners, 0, scores)?)?;
            let scores = c.formula(
                [scores, overlap(c, boxes, picked)?, is_winner, most_overlap, least_score, sigma],
                |[score, overlap, is_winner, most, least, sigma]| {
                    let lowered = passing(score * (overlap * overlap * (-0.5 / sigma)).exp(), least);
                    is_winner.select(GONE, sigma.gt(0).select(lowered, overlap.gt(most).select(GONE, score)))
                },
            )?;
            let done = c.add(done, c.scalar_like(done, 1))?;
            Ok([indices, best, done, scores, boxes, most_overlap, least_score, sigma])
        },
    )?;
    Ok([indices, best])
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
