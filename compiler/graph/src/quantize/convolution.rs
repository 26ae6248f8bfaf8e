//! Builds the `XlaConvV2` of a spot, for an input whose shape may not be known yet.

use itertools::Itertools;
use xlift_hlo::DType::I32;
use xlift_hlo::{Result, bail, ensure};

use super::body::{Body, Typed};
use super::spots::{Kind, Spot};
use crate::Attrs;
use crate::format::proto;

impl Body {
    /// Pads with the zero point, which stands for zero, so that one correction holds at the borders too.
    pub(super) fn convolve(
        &self,
        mut x: Typed,
        w: Typed,
        zero_point: Typed,
        spot: &Spot,
        attrs: &Attrs,
    ) -> Result<Typed> {
        let (kernel, one) = (spot.weights.dims(), self.ints(&[1], [1]));
        let (rank, n) = (kernel.len(), kernel.len() - 2);
        let (strides, dilations) =
            (attrs.require::<Vec<usize>>("strides")?, attrs.or("dilations", vec![1_usize; rank])?);
        ensure!(strides.len() == rank && dilations.len() == rank, "it needs {rank} strides and dilations");
        let reaches = (0..rank)
            .map(|d| if (1..=n).contains(&d) { (kernel[d - 1] - 1).saturating_mul(dilations[d]) } else { 0 })
            .collect_vec();
        let padding = match attrs.require("padding")? {
            "SAME" if reaches.iter().any(|&reach| reach > 0) => {
                let sizes = self.sizes(x, self.ints(&[1], [0]), self.ints(&[1], [-1]));
                let beyond = self.op(
                    "FloorMod",
                    &[self.op("Sub", &[sizes, one]), self.ints(&[rank], strides.iter().copied())],
                );
                let total = self.op(
                    "Maximum",
                    &[self.op("Sub", &[self.ints(&[rank], reaches), beyond]), self.number(I32, 0.0)],
                );
                let before = self.op("FloorDiv", &[total, self.number(I32, 2.0)]);
                let ends = [before, self.op("Sub", &[total, before])];
                Some(self.with(
                    "Pack",
                    &ends,
                    [("T", I32.into()), ("N", 2_i64.into()), ("axis", 1_i64.into())],
                    I32,
                ))
            }
            "EXPLICIT" => match attrs.require::<Vec<usize>>("explicit_paddings")? {
                amounts if amounts.len() == 2 * rank => Some(self.ints(&[rank, 2], amounts)),
                _ => bail!("it needs two explicit paddings for each dimension"),
            },
            _ => None,
        };
        x = padding
            .as_ref()
            .map_or(x, |&padding| self.op("PadV2", &[x, padding, self.cast(zero_point, x.1)]));
        let groups = match spot.kind {
            Kind::Convolution { groups: Some(groups) } => self.ints(&[], [groups]),
            _ => {
                let channels = self
                    .op("Reshape", &[self.sizes(x, self.ints(&[1], [rank - 1]), one), self.ints(&[0], [0])]);
                self.op("FloorDiv", &[channels, self.ints(&[], [kernel[n]])])
            }
        };
        let (spatial, last) = ((1..=n as u32).collect_vec(), rank as u32 - 1);
        let numbers = proto::ConvolutionDimensions {
            input_batch: 0,
            input_feature: last,
            input_spatial: spatial.clone(),
            kernel_input_feature: last - 1,
            kernel_output_feature: last,
            kernel_spatial: (0..n as u32).collect(),
            output_batch: 0,
            output_feature: last,
            output_spatial: spatial,
        };
        let inner = |steps: &[usize]| self.ints(&[n], steps[1..=n].iter().copied());
        let inputs = [
            x,
            w,
            inner(&strides),
            self.ints(&[n, 2], vec![0; 2 * n]),
            inner(&vec![1; rank]),
            inner(&dilations),
            groups,
        ];
        Ok(self.product("XlaConvV2", &inputs, &numbers))
    }
}
