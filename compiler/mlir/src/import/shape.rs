//! The shape arithmetic that producers other than JAX write in MLIR's own dialects.
//! A bare integer is a scalar tensor, and `index` is `I64`.

use xlift_hlo::{Binary, DType, Result, Tensor, Type, Value, Values};

use super::site::Site;

/// Returns `None` for an op of another family.
pub(super) fn import(site: &Site<'_, '_, '_>) -> Result<Option<Value>> {
    let b = site.b;
    let shape =
        |sizes: &[usize]| b.constant(Tensor::from_fn(Type::new(DType::I64, &[sizes.len()]), |d| sizes[d]));
    let value = match site.name {
        name if let Some(op) = arithmetic(name) => site.operands().and_then(|[x, y]| b.binary(op, x, y))?,
        "arith.index_cast" | "arith.extsi" | "arith.trunci" => {
            b.convert(site.operands::<1>()?[0], site.result_dtype()?)?
        }
        "tensor.dim" => {
            let [x, dim] = site.operands()?;
            element(site, shape(&b.dims(x)), &[dim])?
        }
        "tensor.extract" => site.first(1).and_then(|(x, indices)| element(site, x[0], indices))?,
        "tensor.from_elements" => {
            let parts = site.operands.iter().map(|&x| b.reshape(x, &[1])).collect::<Result<Values>>()?;
            b.reshape(b.concatenate(&parts, 0)?, &site.result_dims()?)?
        }
        "shape.shape_of" => shape(&b.dims(site.operands::<1>()?[0])),
        "shape.const_shape" => shape(&site.dims("shape")?),
        "shape.num_elements" => b.reduce(Binary::Mul, site.operands::<1>()?[0], &[0])?,
        "shape.broadcast" => {
            let mut reversed = Vec::new();
            for &operand in &site.operands {
                let sizes = site.known_sizes(operand)?;
                reversed.resize(reversed.len().max(sizes.len()), 1);
                let stretched =
                    reversed.iter_mut().zip(sizes.into_iter().rev()).filter(|(whole, _)| **whole == 1);
                stretched.for_each(|(whole, size)| *whole = size);
            }
            reversed.reverse();
            shape(&reversed)
        }
        _ => return Ok(None),
    };
    Ok(Some(value))
}

fn arithmetic(name: &str) -> Option<Binary> {
    Some(match name.strip_prefix("arith.")? {
        "addi" => Binary::Add,
        "subi" => Binary::Sub,
        "muli" => Binary::Mul,
        "divsi" => Binary::Div,
        "remsi" => Binary::Rem,
        "maxsi" => Binary::Max,
        "minsi" => Binary::Min,
        _ => return None,
    })
}

fn element(site: &Site<'_, '_, '_>, x: Value, indices: &[Value]) -> Result<Value> {
    site.b.reshape(site.b.dynamic_slice(x, indices, &vec![1; indices.len()])?, &[])
}
