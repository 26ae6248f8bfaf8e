//! NumPy's `.npy` files, in either memory order and byte order, and `.npz` archives of them.

use std::io::{self, Cursor, Read, Seek, Write};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;
use npyz::{Endianness, NpyHeader, Order, TypeStr};
use xlift_hlo::{Bytes, DType, Error, Kind, Result, Tensor, Type, ensure, row_major_strides};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Tensors, failure};
use crate::memory::Block;
use crate::strided::Strided;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The magic string, two bytes of version and two of header length.
const PREFIX: usize = MAGIC.len() + 4;

/// NumPy's own limit. The header's parser has none, on its length or on its nesting.
const MAX_HEADER: usize = 10_000;

pub fn read(file: &Bytes) -> Result<Tensor> {
    let mut rest = &file[..];
    Header::read(&mut rest)?.decode(file.slice(file.len() - rest.len()..file.len()))
}

struct Header {
    ty: Type,
    endianness: Endianness,
    order: Order,
}

impl Header {
    fn read(file: &mut impl Read) -> Result<Self> {
        let invalid = |cause: &dyn ToString| Error::new(cause.to_string()).context("not a valid .npy file");
        let mut take = |len: usize| {
            let mut bytes = vec![0; len];
            file.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| invalid(&describe(cause)))
        };
        let start = take(MAGIC.len() + 2)?;
        let Some(&[version, _]) = start.strip_prefix(MAGIC) else {
            return Err(invalid(&"it does not start as one does").help("save it with `numpy.save`"));
        };
        let stated = take(if version == 1 { 2 } else { 4 })?;
        let len = stated.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > MAX_HEADER {
            return Err(invalid(&format!("its header is over the limit of {MAX_HEADER} bytes")));
        }
        let text = take(len)?;
        // An array of numbers has a dictionary and a shape, and no other bracket.
        if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
            return Err(not_numbers("records"));
        }
        let header =
            NpyHeader::from_reader(&[start, stated, text].concat()[..]).map_err(|cause| invalid(&cause))?;
        let npyz::DType::Plain(element) = header.dtype() else { return Err(not_numbers("records")) };
        let ty =
            Type::new(dtype_of(&element)?, &header.shape().iter().map(|&size| size as usize).collect_vec());
        ty.check_limits()?;
        Ok(Self { ty, endianness: element.endianness(), order: header.order() })
    }

    fn decode(self, data: Bytes) -> Result<Tensor> {
        let ty = self.ty;
        let mut tensor = Tensor::from_bytes(ty.clone(), data)?.canonical();
        if self.endianness == Endianness::Big {
            tensor = swap_bytes(&tensor)?;
        }
        if self.order == Order::C {
            return Ok(tensor);
        }
        let reversed = row_major_strides(&ty.dims.iter().copied().rev().collect_vec());
        let strides = reversed.iter().rev().map(|stride| (stride * ty.dtype.bytes()) as isize).collect_vec();
        Strided { ty: &ty, strides: &strides }.gather(tensor.bytes())
    }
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
    // A small archive can unpack to any size, so the memory for all of it is asked for first.
    let sizes: Vec<_> = (0..archive.len())
        .map(|index| archive.by_index_raw(index).map(|member| member.size() as usize))
        .try_collect()
        .map_err(invalid)?;
    Bytes::try_build(sizes.iter().copied().fold(0, usize::saturating_add), |_| ())
        .map_err(|error| error.context("cannot unpack it"))?;
    let member = |(index, size)| {
        let mut member = archive.by_index(index).map_err(invalid)?;
        let name = member.name().map_err(invalid)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor =
            unpack(&mut member, size).map_err(|error| error.context(format_args!("array `{name}`")))?;
        Ok((name, tensor))
    };
    sizes.into_iter().enumerate().map(member).collect()
}

/// `size` is what the archive says of the member.
fn unpack(member: &mut impl Read, size: usize) -> Result<Tensor> {
    let header = Header::read(member)?;
    let (ty, mut filled) = (&header.ty, Ok(()));
    ensure!(ty.bytes() <= size, "{ty} takes {} bytes, but the archive holds {size}", ty.bytes());
    let data = Block::filled(ty.bytes(), |data| filled = member.read_exact(data))?;
    // Reaching the end also tests the checksum.
    let further = filled.and_then(|()| member.read(&mut [0])).map_err(describe)?;
    ensure!(further == 0, "it holds more than the {} bytes of a {ty}", ty.bytes());
    header.decode(data)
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

fn describe(cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::UnexpectedEof { Error::new("it is cut short") } else { failure(cause) }
}

fn not_numbers(found: &str) -> Error {
    Error::new(format!("the array holds {found}, not plain numbers"))
        .help("convert it with `astype`; for bfloat16 and float8, use a .safetensors file")
}

fn swap_bytes(tensor: &Tensor) -> Result<Tensor> {
    fn swapped<T: Pod>(bytes: &[u8], swap: impl Fn(T) -> T) -> Result<Bytes> {
        Block::filled(bytes.len(), |room| {
            cast_slice_mut(room).iter_mut().zip(cast_slice(bytes)).for_each(|(to, &from)| *to = swap(from));
        })
    }
    let swapped = match tensor.dtype().real().bytes() {
        2 => swapped(tensor.bytes(), u16::swap_bytes)?,
        4 => swapped(tensor.bytes(), u32::swap_bytes)?,
        8 => swapped(tensor.bytes(), u64::swap_bytes)?,
        _ => tensor.bytes().clone(),
    };
    Tensor::from_bytes(tensor.ty().clone(), swapped)
}
