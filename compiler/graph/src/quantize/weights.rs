//! Rounds weights to int8, symmetrically about zero.

use itertools::Itertools;
use xlift_hlo::{Result, Tensor, ensure};

use super::spots::Spot;

/// The scales and the sums have an element for each channel.
pub(super) struct Weights {
    pub values: Tensor,
    /// Broadcasts the scales against the product.
    pub channel_shape: Vec<usize>,
    pub scales: Vec<f32>,
    pub sums: Vec<i32>,
    /// Whether some int8 input would take a sum of products past the range of int32.
    pub may_overflow: bool,
}

impl Weights {
    pub fn new(spot: &Spot, per_channel: bool) -> Result<Self> {
        let (floats, dims) = (spot.weights.as_slice::<f32>()?, spot.weights.dims());
        ensure!(floats.iter().all(|w| w.is_finite()), "its weights hold a NaN or an infinity");
        let channel_shape = spot.channels.iter().map(|d| d.map_or(1, |d| dims[d])).collect_vec();
        let (mut steps, mut count) = (vec![0; dims.len()], 1);
        for &d in spot.channels.iter().flatten().rev() {
            steps[d] = count;
            count *= dims[d];
        }
        // Each row of the weights comes with the channel of its first element.
        let last = dims.len() - 1;
        let step = steps[last];
        let firsts = (0..last).fold(vec![0], |firsts, d| {
            firsts.into_iter().cartesian_product(0..dims[d]).map(|(first, i)| first + i * steps[d]).collect()
        });
        let rows = || floats.chunks(dims[last]).zip(firsts.iter().copied());

        let mut largest = vec![0.0_f32; count];
        for (row, mut channel) in rows() {
            for w in row {
                largest[channel] = w.abs().max(largest[channel]);
                channel += step;
            }
        }
        if !per_channel {
            largest = vec![largest.into_iter().fold(0.0, f32::max); count];
        }
        let scales =
            largest.iter().map(|w| w / 127.0).map(|s| if s.is_normal() { s } else { 1.0 }).collect_vec();

        let (mut values, mut totals) = (Vec::with_capacity(floats.len()), vec![(0_i32, 0_u64); count]);
        for (row, mut channel) in rows() {
            for w in row {
                let (q, (sum, size)) = ((w / scales[channel]).round_ties_even() as i8, &mut totals[channel]);
                *sum = sum.wrapping_add(q.into());
                *size += u64::from(q.unsigned_abs());
                values.push(q);
                channel += step;
            }
        }
        Ok(Self {
            values: Tensor::from_slice(dims, &values)?,
            channel_shape,
            scales,
            sums: totals.iter().map(|total| total.0).collect(),
            may_overflow: totals.iter().any(|total| i32::try_from(255 * total.1).is_err()),
        })
    }
}
