//! NumPy's `.npy` files, in either memory order and byte order, and `.npz` archives of them.

use std::io::{Cursor, Read, Seek, Write};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;
use npyz::{Endianness, NpyHeader, Order, TypeStr};
use xlift_hlo::{Bytes, DType, Error, Kind, Result, Tensor, Type, row_major_strides};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Tensors, failure};
use crate::strided::Strided;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The magic string, two bytes of version and two of header length.
const PREFIX: usize = MAGIC.len() + 4;

pub fn read(file: &Bytes) -> Result<Tensor> {
    // An array of numbers has two brackets in its header. The header's parser has no limit on their nesting.
    let text = file.iter().skip(PREFIX + 2).take_while(|&&byte| byte != b'\n');
    if file.starts_with(MAGIC) && text.filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(not_numbers("records"));
    }
    let mut rest = &file[..];
    let header =
        NpyHeader::from_reader(&mut rest).map_err(|cause| failure(cause).context("not a valid .npy file"))?;
    let npyz::DType::Plain(element) = header.dtype() else { return Err(not_numbers("records")) };
    let dims = header.shape().iter().map(|&size| size as usize).collect_vec();
    let ty = Type::new(dtype_of(&element)?, &dims);
    let mut tensor =
        Tensor::from_bytes(ty.clone(), file.slice(file.len() - rest.len()..file.len()))?.canonical();
    if element.endianness() == Endianness::Big {
        tensor = swap_bytes(&tensor)?;
    }
    if header.order() == Order::C {
        return Ok(tensor);
    }
    let reversed = row_major_strides(&dims.into_iter().rev().collect_vec());
    let strides = reversed.iter().rev().map(|stride| (stride * ty.dtype.bytes()) as isize).collect_vec();
    Strided { ty: &ty, strides: &strides }.gather(tensor.bytes())
}

pub fn write(file: &mut impl Write, name: &str, tensor: &Tensor) -> Result<()> {
    let Some(code) = type_code(tensor.dtype()) else {
        return Err(Error::new(format!("a NumPy file cannot hold `{name}`, a {}", tensor.ty()))
            .help("use a .safetensors file"));
    };
    let shape = tensor.dims().iter().map(|size| format!("{size},")).join(" ");
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let width = (PREFIX + header.len() + 1).next_multiple_of(64) - PREFIX - 1;
    let header = format!("{header:width$}\n");
    let parts = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), tensor.bytes()];
    parts.iter().try_for_each(|part| file.write_all(part)).map_err(failure)
}

pub fn read_archive(file: &[u8]) -> Result<Tensors> {
    let invalid = |cause| failure(cause).context("not a valid .npz file");
    let mut archive = ZipArchive::new(Cursor::new(file)).map_err(invalid)?;
    let count = archive.len();
    let member = |index| {
        let mut member = archive.by_index(index).map_err(invalid)?;
        let name = member.name().map_err(invalid)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let mut bytes = Vec::new();
        let tensor =
            member.read_to_end(&mut bytes).map_err(failure).and_then(|_| read(&Bytes::from_owner(bytes)));
        Ok((name.clone(), tensor.map_err(|error| error.context(format_args!("array `{name}`")))?))
    };
    (0..count).map(member).collect()
}

pub fn write_archive(file: &mut (impl Write + Seek), tensors: &Tensors) -> Result<()> {
    let mut archive = ZipWriter::new(file);
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), stored).map_err(failure)?;
        write(&mut archive, name, tensor)?;
    }
    archive.finish().map(drop).map_err(failure)
}

/// NumPy's letter and byte count for a type, if it has the type.
fn type_code(dtype: DType) -> Option<String> {
    let letter = match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Signed if dtype.bits() >= 8 => 'i',
        Kind::Unsigned if dtype.bits() >= 8 => 'u',
        Kind::Float if matches!(dtype, DType::F16 | DType::F32 | DType::F64) => 'f',
        Kind::Complex => 'c',
        _ => return None,
    };
    Some(format!("{letter}{}", dtype.bytes()))
}

fn dtype_of(element: &TypeStr) -> Result<DType> {
    let code = format!("{}{}", element.type_char(), element.size_field());
    let found = DType::ALL.iter().copied().find(|&dtype| type_code(dtype).as_ref() == Some(&code));
    found.ok_or_else(|| not_numbers(&format!("elements of type '{element}'")))
}

fn not_numbers(found: &str) -> Error {
    Error::new(format!("the array holds {found}, not plain numbers"))
        .help("convert it with `astype`; for bfloat16 and float8, use a .safetensors file")
}

fn swap_bytes(tensor: &Tensor) -> Result<Tensor> {
    fn swapped<T: Pod>(bytes: &[u8], swap: impl Fn(T) -> T) -> Bytes {
        Bytes::build(bytes.len(), |room| {
            cast_slice_mut(room).iter_mut().zip(cast_slice(bytes)).for_each(|(to, &from)| *to = swap(from));
        })
    }
    let swapped = match tensor.dtype().real().bytes() {
        2 => swapped(tensor.bytes(), u16::swap_bytes),
        4 => swapped(tensor.bytes(), u32::swap_bytes),
        8 => swapped(tensor.bytes(), u64::swap_bytes),
        _ => tensor.bytes().clone(),
    };
    Tensor::from_bytes(tensor.ty().clone(), swapped)
}
