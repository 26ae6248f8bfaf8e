//! The three batch normalization ops, expanded as the specification defines them.

use xlift_hlo::{Binary, Dims, Result, Value, Values};

use super::one;
use super::site::Site;
use crate::ir::Attribute;

pub(super) fn import(site: &Site<'_, '_, '_>) -> Result<Values> {
    let (b, x) = (site.b, site.first(1)?.0[0]);
    let (dims, feature) = (b.dims(x), site.size("feature_index")?);
    let epsilon = b.scalar_like(x, site.fields().required("epsilon", "a number", Attribute::as_float)?);
    let others: Dims = (0..dims.len()).filter(|&d| d != feature).collect();
    let count = b.scalar_like(x, others.iter().map(|&d| dims[d]).product::<usize>());

    let spread = |per_feature: Value| b.broadcast(per_feature, &dims, &[feature]);
    let sum = |x: Value| b.reduce(Binary::Add, x, &others);
    let center = |mean: Value| b.sub(x, spread(mean)?);
    let deviation = |variance: Value| b.sqrt(b.add(variance, epsilon)?);
    let normalize = |scale: Value, offset: Value, mean: Value, variance: Value| {
        let normal = b.div(center(mean)?, spread(deviation(variance)?)?)?;
        b.add(b.mul(spread(scale)?, normal)?, spread(offset)?)
    };
    match site.name {
        "batch_norm_inference" => {
            let [_, scale, offset, mean, variance] = site.operands()?;
            normalize(scale, offset, mean, variance).map(one)
        }
        "batch_norm_training" => {
            let [_, scale, offset] = site.operands()?;
            let mean = b.div(sum(x)?, count)?;
            let centered = center(mean)?;
            let variance = b.div(sum(b.mul(centered, centered)?)?, count)?;
            Ok([normalize(scale, offset, mean, variance)?, mean, variance][..].into())
        }
        _ => {
            let [_, scale, mean, variance, gradient] = site.operands()?;
            let deviation = deviation(variance)?;
            let normal = b.div(center(mean)?, spread(deviation)?)?;
            let (by_scale, by_offset) = (sum(b.mul(gradient, normal)?)?, sum(gradient)?);
            let shared = b.div(b.add(spread(by_offset)?, b.mul(normal, spread(by_scale)?)?)?, count)?;
            let by_operand = b.mul(spread(b.div(scale, deviation)?)?, b.sub(gradient, shared)?)?;
            Ok([by_operand, by_scale, by_offset][..].into())
        }
    }
}
