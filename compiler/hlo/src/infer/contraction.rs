//! The result dimensions of dots and convolutions.

use std::iter::repeat_n;

use super::{check_dims, pick, windows};
use crate::{ConvDims, ConvLayout, Dims, DotDims, Error, Result, Type, ensure};

pub(super) fn dot(dims: &DotDims, lhs: &Type, rhs: &Type) -> Result<Dims> {
    let DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = dims;
    check_dims(
        "the left batch and contracting dimensions",
        &[&lhs_batch[..], lhs_contracting].concat(),
        lhs.rank(),
    )?;
    check_dims(
        "the right batch and contracting dimensions",
        &[&rhs_batch[..], rhs_contracting].concat(),
        rhs.rank(),
    )?;
    for (role, left, right) in
        [("batch", lhs_batch, rhs_batch), ("contracting", lhs_contracting, rhs_contracting)]
    {
        let (left, right) = (pick(&lhs.dims, left), pick(&rhs.dims, right));
        if left != right {
            return Err(Error::new(format!(
                "the {role} sizes {left:?} of {lhs} and {right:?} of {rhs} differ"
            ))
            .help(format!("transpose an operand, or choose {role} dimensions of equal size")));
        }
    }
    let mut result = pick(&lhs.dims, lhs_batch);
    result.extend(pick(&lhs.dims, &dims.lhs_free(lhs.rank())));
    result.extend(pick(&rhs.dims, &dims.rhs_free(rhs.rank())));
    Ok(result)
}

pub(super) fn convolution(dims: &ConvDims, x: &Type, kernel: &Type) -> Result<Dims> {
    ensure!(x.rank() == kernel.rank(), "the input {x} and the kernel {kernel} must have the same rank");
    for (role, layout) in [("input", &dims.input), ("kernel", &dims.kernel), ("output", &dims.output)] {
        let ConvLayout { batch, feature, spatial } = layout;
        ensure!(spatial.len() + 2 == x.rank(), "the {role} layout must name all {} dimensions", x.rank());
        check_dims(
            &format!("the {role} dimensions"),
            &[&[*batch, *feature], &spatial[..]].concat(),
            x.rank(),
        )?;
    }
    let kernel_sizes = pick(&kernel.dims, &dims.kernel.spatial);
    ensure!(
        dims.window.iter().map(|w| w.size).eq(kernel_sizes),
        "the window's sizes must be those of {kernel}"
    );

    let (batch, features) = (x.dims[dims.input.batch], x.dims[dims.input.feature]);
    let (outputs, inputs) = (kernel.dims[dims.kernel.batch], kernel.dims[dims.kernel.feature]);
    let (feature_groups, batch_groups) = (dims.feature_groups, dims.batch_groups);
    ensure!(feature_groups.min(batch_groups) == 1, "one group count must be 1, and the other at least 1");
    ensure!(
        inputs.checked_mul(feature_groups) == Some(features),
        "the input has {features} features, but the kernel takes {inputs} in each of {feature_groups} groups"
    );
    ensure!(
        batch.is_multiple_of(batch_groups),
        "a batch of {batch} does not divide into {batch_groups} groups"
    );
    let groups = feature_groups * batch_groups;
    ensure!(outputs.is_multiple_of(groups), "{outputs} output features do not divide into {groups} groups");

    let mut result = Dims::from_iter(repeat_n(0, x.rank()));
    result[dims.output.batch] = batch / batch_groups;
    result[dims.output.feature] = outputs;
    for (&d, size) in
        dims.output.spatial.iter().zip(windows(&dims.window, &pick(&x.dims, &dims.input.spatial))?)
    {
        result[d] = size;
    }
    Ok(result)
}
