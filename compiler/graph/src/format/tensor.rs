//! Reads the values of constants.

use xlift_hlo::{Bytes, DType, Number, Result, Tensor, Type, bail, ensure};

use super::proto;
use crate::{Attr, DataType, Shape};

/// TensorFlow's own limit on a GraphDef, which a list of values that repeats its last must not get around.
const MAX_EXPANDED_BYTES: usize = 1 << 31;

pub(super) fn tensor_type(dtype: DType, shape: &proto::Shape) -> Result<Type> {
    let Some(dims) = Shape::from(shape).fixed() else { bail!("a stored tensor must have a known shape") };
    let ty = Type { dtype, dims };
    ty.check_limits().map(|()| ty)
}

/// Refuses a graph whose lists of values would grow too large, before any of them does.
pub(super) fn check_expansion<'a>(tensors: impl Iterator<Item = &'a proto::Tensor>) -> Result<()> {
    let expanded = |proto: &proto::Tensor| {
        let ty = tensor_type(DataType(proto.dtype).numeric().ok()?, &proto.tensor_shape).ok()?;
        (proto.tensor_content.is_empty() && listed_bits(proto, ty.dtype).0 > 1).then(|| ty.bytes())
    };
    let bytes = tensors.filter_map(expanded).fold(0, usize::saturating_add);
    ensure!(bytes <= MAX_EXPANDED_BYTES, "the constants take {} MB, over the limit of 2 GiB", bytes >> 20);
    Ok(())
}

pub(super) fn read_tensor(proto: proto::Tensor) -> Result<Attr> {
    if DataType(proto.dtype) == DataType::STRING {
        return Ok(Attr::Strings(proto.string_val.into_iter().map(Vec::from).collect()));
    }
    let Ok(dtype) = DataType(proto.dtype).numeric() else { return Ok(Attr::Unknown) };
    let ty = tensor_type(dtype, &proto.tensor_shape)?;
    if !proto.tensor_content.is_empty() {
        return Ok(Attr::Tensor(
            Tensor::from_bytes(ty, Bytes::from_owner(proto.tensor_content))?.canonical(),
        ));
    }

    // Values may be listed instead. The last repeats to the end, and none at all means zeros.
    let (count, bits) = listed_bits(&proto, dtype);
    let listed =
        Tensor::from_bits(Type::new(dtype, &[count.max(1)]), |i| if i < count { bits(i) } else { 0 });
    if count <= 1 && ty.count() > 1 {
        return Ok(Attr::Splat(listed.reinterpret(Type::scalar(dtype))?.canonical(), ty.dims));
    }
    Tensor::repeating(ty, listed.canonical().bytes()).map(Attr::Tensor)
}

/// How many values are listed, and the bits of each.
type Listed<'a> = (usize, Box<dyn Fn(usize) -> u128 + 'a>);

fn listed_bits(proto: &proto::Tensor, dtype: DType) -> Listed<'_> {
    fn each<'a, T: Copy>(values: &'a [T], bits: impl Fn(T) -> u128 + 'a) -> Listed<'a> {
        (values.len(), Box::new(move |i| bits(values[i])))
    }
    fn paired((count, part): Listed<'_>, width: u32) -> Listed<'_> {
        (count / 2, Box::new(move |i| part(2 * i) | part(2 * i + 1) << width))
    }
    match dtype {
        DType::F32 => each(&proto.float_val, |x| x.to_bits().into()),
        DType::F64 => each(&proto.double_val, |x| x.to_bits().into()),
        DType::C64 => paired(each(&proto.scomplex_val, |x| x.to_bits().into()), 32),
        DType::C128 => paired(each(&proto.dcomplex_val, |x| x.to_bits().into()), 64),
        DType::F16 | DType::BF16 => each(&proto.half_val, |x| x as u128),
        DType::Bool => each(&proto.bool_val, Into::into),
        DType::I64 => each(&proto.int64_val, |x| x as u128),
        DType::U32 => each(&proto.uint32_val, Into::into),
        DType::U64 => each(&proto.uint64_val, Into::into),
        _ if dtype.is_float() => each(&proto.float8_val, Into::into),
        _ => each(&proto.int_val, move |x| Number::from(x).to_bits(dtype)),
    }
}

/// Lists the one value of a tensor that repeats it.
pub(super) fn write_splat(scalar: &Tensor, dims: &[usize]) -> proto::Tensor {
    let dtype = scalar.dtype();
    let mut proto =
        proto::Tensor { dtype: DataType::from(dtype).0, tensor_shape: dims.into(), ..Default::default() };
    let (bits, z) = (scalar.bits(0), scalar.get(0).to_complex());
    match dtype {
        DType::F32 => proto.float_val.push(z.re as f32),
        DType::F64 => proto.double_val.push(z.re),
        DType::C64 => proto.scomplex_val.extend([z.re as f32, z.im as f32]),
        DType::C128 => proto.dcomplex_val.extend([z.re, z.im]),
        DType::F16 | DType::BF16 => proto.half_val.push(bits as i32),
        DType::Bool => proto.bool_val.push(bits != 0),
        DType::I64 => proto.int64_val.push(bits as i64),
        DType::U32 => proto.uint32_val.push(bits as u32),
        DType::U64 => proto.uint64_val.push(bits as u64),
        _ if dtype.is_float() => proto.float8_val = vec![bits as u8].into(),
        _ => proto.int_val.push(z.re as i32),
    }
    proto
}
