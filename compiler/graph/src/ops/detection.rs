//! The ops that choose among detected boxes.

use xlift_hlo::{DType, Op, Result, Value};

use super::indexing::take;
use super::padding::fitted;
use super::shape::expand;
use super::suppression::{GONE, suppress};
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
