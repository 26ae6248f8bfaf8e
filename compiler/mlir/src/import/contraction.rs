//! Dots, convolutions and einsums.

use itertools::Itertools;
use xlift_hlo::{Binary, ConvDims, ConvLayout, DType, Dims, DotDims, Op, Result, Value, WindowDim};

use super::site::{Fields, Site};

pub(super) fn import(site: &Site<'_, '_, '_>, dtype: DType) -> Result<Value> {
    let b = site.b;
    let dims = match site.name {
        "dot" => DotDims::contracting(b.rank(site.operands::<2>()?[0]).saturating_sub(1), 0),
        "dot_general" => dot_dims(site.structure("dot_dimension_numbers"))?,
        "einsum" | "unary_einsum" => return einsum(site, dtype),
        _ => return convolution(site, dtype),
    };
    b.op(Op::Dot { dims: dims.into(), dtype }, &site.operands)
}

pub(super) fn dot_dims(fields: Fields<'_, '_>) -> Result<DotDims> {
    Ok(DotDims {
        lhs_batch: fields.dims("lhs_batching_dimensions")?,
        rhs_batch: fields.dims("rhs_batching_dimensions")?,
        lhs_contracting: fields.dims("lhs_contracting_dimensions")?,
        rhs_contracting: fields.dims("rhs_contracting_dimensions")?,
    })
}

/// A window of these sizes. `steps` are its strides, base dilations and own dilations, and `padding`
/// is a low and a high for each dimension. Each list may be empty.
pub(super) fn window(
    site: &Site<'_, '_, '_>,
    sizes: &[usize],
    steps: [Dims; 3],
    padding: &[i64],
) -> Result<Vec<WindowDim>> {
    let rank = sizes.len();
    if steps.iter().any(|list| ![0, rank].contains(&list.len())) || ![0, 2 * rank].contains(&padding.len()) {
        return Err(site.error(format!("strides, dilations and padding must cover {rank} dimensions")));
    }
    let dim = |(d, &size): (usize, &usize)| {
        let [stride, base_dilation, dilation] =
            steps.each_ref().map(|list| list.get(d).copied().unwrap_or(1));
        let [low, high] = [2 * d, 2 * d + 1].map(|i| padding.get(i).copied().unwrap_or(0));
        WindowDim { size, stride, low, high, base_dilation, dilation }
    };
    Ok(sizes.iter().enumerate().map(dim).collect())
}

/// The layouts of a convolution's input, kernel and output.
pub(super) fn layouts(site: &Site<'_, '_, '_>) -> Result<[ConvLayout; 3]> {
    let fields = site.structure("dimension_numbers");
    let [input, kernel, output] = crate::CONV_FIELDS.map(|[batch, feature, spatial]| -> Result<_> {
        Ok(ConvLayout {
            batch: fields.size_or(batch, 0)?,
            feature: fields.size_or(feature, 0)?,
            spatial: fields.dims(spatial)?,
        })
    });
    Ok([input?, kernel?, output?])
}

fn convolution(site: &Site<'_, '_, '_>, dtype: DType) -> Result<Value> {
    let (b, fields) = (site.b, site.fields());
    let (x, weights, padding) = if site.name == "dynamic_conv" {
        site.operands().and_then(|[x, weights, padding]| Ok((x, weights, site.known(padding)?)))?
    } else {
        site.operands().and_then(|[x, weights]| Ok((x, weights, fields.ints("padding")?)))?
    };
    let [input, kernel, output] = layouts(site)?;
    let weight_dims = b.dims(weights);
    let sizes: Dims = kernel.spatial.iter().map(|&d| weight_dims.get(d).copied().unwrap_or(1)).collect();
    let steps = [site.dims("window_strides")?, site.dims("lhs_dilation")?, site.dims("rhs_dilation")?];
    let reversed = kernel.spatial.iter().zip(fields.ints("window_reversal")?).filter(|&(_, flag)| flag != 0);
    let weights = b.reverse(weights, &reversed.map(|(&d, _)| d).collect::<Dims>())?;
    let dims = ConvDims {
        input,
        kernel,
        output,
        window: window(site, &sizes, steps, &padding)?,
        feature_groups: fields.size_or("feature_group_count", 1)?,
        batch_groups: fields.size_or("batch_group_count", 1)?,
    };
    b.op(Op::Convolution { dims: dims.into(), dtype }, &[x, weights])
}

fn einsum(site: &Site<'_, '_, '_>, dtype: DType) -> Result<Value> {
    let (b, config) = (site.b, site.text("einsum_config")?);
    let invalid = || site.error(format!("{config:?} must label each dimension once, as in \"ab,bc->ac\""));
    let (inputs, output) = config.split_once("->").ok_or_else(invalid)?;
    let (left, right) = inputs.split_once(',').unwrap_or((inputs, ""));
    let (x, y) = match site.operands[..] {
        [x] => (x, b.scalar_like(x, 1)),
        _ => site.operands::<2>()?.into(),
    };
    let labels = |text: &str| text.chars().filter(|c| !c.is_whitespace()).collect_vec();
    let (left, right, output) = (labels(left), labels(right), labels(output));
    // A label that only one operand has, and the result lacks, is summed first.
    let prepare = |x: Value, own: &[char], other: &[char]| {
        if own.len() != b.rank(x) || !own.iter().all_unique() {
            return Err(invalid());
        }
        let kept = |label: &char| other.contains(label) || output.contains(label);
        let summed: Dims = own.iter().positions(|label| !kept(label)).collect();
        let x = if summed.is_empty() { x } else { b.reduce(Binary::Add, x, &summed)? };
        Ok((x, own.iter().copied().filter(kept).collect_vec()))
    };
    let ((x, left), (y, right)) = (prepare(x, &left, &right)?, prepare(y, &right, &left)?);
    let (batch, contracted): (Vec<char>, Vec<char>) =
        left.iter().filter(|label| right.contains(label)).partition(|label| output.contains(label));
    let find = |wanted: &[char], all: &[char]| -> Result<Dims> {
        wanted.iter().map(|label| all.iter().position(|other| other == label).ok_or_else(invalid)).collect()
    };
    let dims = DotDims {
        lhs_batch: find(&batch, &left)?,
        rhs_batch: find(&batch, &right)?,
        lhs_contracting: find(&contracted, &left)?,
        rhs_contracting: find(&contracted, &right)?,
    };
    let free =
        left.iter().chain(&right).filter(|label| !batch.contains(label) && !contracted.contains(label));
    let produced = batch.iter().chain(free).copied().collect_vec();
    b.transpose(b.op(Op::Dot { dims: dims.into(), dtype }, &[x, y])?, &find(&output, &produced)?)
}
