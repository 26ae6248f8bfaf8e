//! Quantizes the activations of a product, and turns its result into real values.

use xlift_hlo::DType::{F32, I8, I32};
use xlift_hlo::{Tensor, Type};

use super::body::{Body, Typed};
use super::weights::Weights;

/// Keeps an input that is always zero from being divided by zero.
const SMALLEST_SCALE: f32 = 1e-30;

/// Activations as a product takes them, and what turns its result into real values.
pub(super) struct Operand {
    pub x: Typed,
    /// A float.
    pub zero_point: Typed,
    /// What the zero point adds to each channel of an integer product.
    correction: Option<Typed>,
    scales: Typed,
}

impl Body {
    pub(super) fn scales(&self, weights: &Weights, factor: f32) -> Typed {
        self.constant(Tensor::from_fn(Type::new(F32, &weights.channel_shape), |i| weights.scales[i] * factor))
    }

    fn sums(&self, weights: &Weights, factor: i32) -> Typed {
        self.ints(&weights.channel_shape, weights.sums.iter().map(|sum| sum.wrapping_mul(factor)))
    }

    fn quantize(&self, x: Typed, inverse_scale: Typed, zero_point: Typed) -> Typed {
        let shifted = self.op("AddV2", &[self.op("Mul", &[x, inverse_scale]), zero_point]);
        let capped = self.op("Minimum", &[shifted, self.number(F32, 127.0)]);
        self.cast(self.op("Round", &[self.op("Maximum", &[capped, self.number(F32, -128.0)])]), I8)
    }

    pub(super) fn dequantize(&self, product: Typed, input: &Operand) -> Typed {
        let corrected =
            input.correction.map(|correction| self.cast(self.op("Sub", &[product, correction]), F32));
        self.op("Mul", &[corrected.unwrap_or(product), input.scales])
    }

    pub(super) fn as_floats(&self, x: Typed, weights: &Weights) -> Operand {
        Operand { x, zero_point: self.number(F32, 0.0), correction: None, scales: self.scales(weights, 1.0) }
    }

    /// Quantizes by a known range, so that the correction and the scales are constants.
    pub(super) fn by_range(&self, x: Typed, range: [f32; 2], weights: &Weights) -> Operand {
        let [low, high] = [range[0].min(0.0), range[1].max(0.0)];
        let scale = (high / 255.0 - low / 255.0).max(SMALLEST_SCALE);
        let zero = (-128.0 - low / scale).round_ties_even();
        let zero_point = self.number(F32, zero);
        Operand {
            x: self.quantize(x, self.number(F32, scale.recip()), zero_point),
            zero_point,
            correction: Some(self.sums(weights, zero as i32)),
            scales: self.scales(weights, scale),
        }
    }

    pub(super) fn by_own_range(&self, x: Typed, weights: &Weights) -> Operand {
        let [scale, zero_point] = self.measure(x);
        Operand {
            x: self.quantize(x, self.op("Reciprocal", &[scale]), zero_point),
            zero_point,
            correction: Some(self.op("Mul", &[self.sums(weights, 1), self.cast(zero_point, I32)])),
            scales: self.op("Mul", &[self.scales(weights, 1.0), scale]),
        }
    }

    /// The scale and the zero point of a tensor's own range, widened to hold zero.
    fn measure(&self, x: Typed) -> [Typed; 2] {
        let flat = self.op("Reshape", &[x, self.ints(&[1], [-1])]);
        let end = |reduce, widen| {
            self.op(widen, &[self.op(reduce, &[flat, self.number(I32, 0.0)]), self.number(F32, 0.0)])
        };
        let (low, high) = (end("Min", "Minimum"), end("Max", "Maximum"));
        let step = self.op("RealDiv", &[self.op("Sub", &[high, low]), self.number(F32, 255.0)]);
        let scale = self.op("Maximum", &[step, self.number(F32, SMALLEST_SCALE)]);
        [
            scale,
            self.op(
                "Round",
                &[self.op("Sub", &[self.number(F32, -128.0), self.op("RealDiv", &[low, scale])])],
            ),
        ]
    }
}
