//! The binary encodings of attributes, decoded to what the text parser makes of the same ones.

use std::borrow::Cow;

use itertools::Itertools;
use xlift_hlo::{Bytes, MAX_RANK, Number, Result, Type, ensure};

use super::reader::{Reader, damaged};
use super::tables::{Tables, entry};
use crate::ir::{Attribute, AxisRef, Dictionary, Elements, MeshSpec, ShardingSpec};

impl<'a> Tables<'a> {
    pub(super) fn decode_attribute(&mut self, dialect: &str, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let code = data.varint()?;
        Ok(match (dialect, code) {
            ("builtin", 0) | ("vhlo", 1) | ("sdy", 0 | 7 | 16) => {
                Attribute::Array(self.attributes(data)?.into())
            }
            ("builtin", 1) | ("vhlo", 6) => {
                let entries: Dictionary<'a> =
                    data.list(|data| Ok((self.name(data)?, self.attribute(data)?)))?;
                entries.into()
            }
            ("builtin", 2 | 3) | ("vhlo", 14) => Attribute::String(self.bytes(data)?.into()),
            ("builtin", 4 | 5) => Attribute::Symbol(self.name(data)?.into()),
            ("builtin", 6) | ("vhlo", 17) => Attribute::Type(self.ty(data)?),
            ("builtin", 7) => Attribute::Unit,
            ("builtin", 8 | 9) | ("vhlo", 8 | 9) => self.number(data)?,
            ("builtin", 17) => {
                let ty = Type::new(self.ty(data)?.dtype()?, &[data.count()?]);
                let array = elements(ty, data)?;
                array.as_ints().map_or(array, Attribute::Ints)
            }
            ("builtin", 18) | ("vhlo", 15) => elements(self.ty(data)?.to_static()?, data)?,
            ("vhlo", 2) => Attribute::Bool(data.varint()? != 0),
            ("vhlo", _) if let Some(cases) = enum_cases(code) => {
                Attribute::Word(entry(cases, data.index()?)?)
            }
            ("vhlo", 21) | ("sdy", 3) => Attribute::Ints([data.signed()?, data.signed()?][..].into()),
            ("vhlo", 22..=25) | ("sdy", 1 | 2 | 4..=6 | 15 | 17) => {
                self.sharding_part(dialect, code, data)?
            }
            ("stablehlo", _) => self.stablehlo_attribute(code, data)?,
            _ => Attribute::Opaque { name: "unknown", body: "" },
        })
    }

    /// Meshes, shardings and their parts. A part is a structure with the fields that it has in text.
    fn sharding_part(&mut self, dialect: &str, code: u64, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let name = |tables: &mut Self, data: &mut Reader<'a>| match dialect {
            "sdy" => tables.string(data).map(Attribute::Word),
            _ => tables.attribute(data),
        };
        let (first, second) = match code {
            1 | 24 => (("name", name(self, data)?), ("size", Some(Attribute::Int(data.signed()?)))),
            4 => (("name", name(self, data)?), ("sub_axis_info", self.optional_attribute(data)?)),
            22 => {
                let (name, is_part) = (name(self, data)?, data.varint()? != 0);
                (("name", name), ("sub_axis_info", is_part.then(|| self.attribute(data)).transpose()?))
            }
            5 => {
                let axes = Attribute::Array(self.dims_or_axes(data)?.into());
                (("axes", axes), ("open", Some(Attribute::Bool(data.byte()? == 0))))
            }
            23 => (("mesh", self.attribute(data)?), ("axes", Some(self.attribute(data)?))),
            25 => (("axes", self.attribute(data)?), ("device_ids", self.optional_attribute(data)?)),
            2 => {
                let axes = self.attributes(data)?.iter().map(MeshSpec::axis).collect::<Option<_>>();
                let axes = axes.ok_or_else(|| damaged("a mesh has an axis that is not one"))?;
                return Ok(Attribute::Mesh(MeshSpec { axes, devices: data.list(Reader::signed)? }.into()));
            }
            _ => return self.sharding(data, code != 6),
        };
        Ok([first]
            .into_iter()
            .chain(second.1.map(|value| (second.0, value)))
            .collect::<Dictionary<'a>>()
            .into())
    }

    fn sharding(&mut self, data: &mut Reader<'a>, unreduced: bool) -> Result<Attribute<'a>> {
        let dim = |dim: &Attribute<'a>| {
            let (axes, open) = dim.as_dictionary()?.iter().map(|(_, value)| value).collect_tuple()?;
            Some((axes.as_array()?.iter().map(AxisRef::from_fields).collect::<Option<_>>()?, open.as_bool()?))
        };
        let mesh = self.attribute(data)?;
        let dims = self.dims_or_axes(data)?.iter().map(dim).collect::<Option<_>>();
        let dims = dims.ok_or_else(|| damaged("a sharding has a dimension that is not one"))?;
        Ok(Attribute::Sharding(ShardingSpec { mesh, dims, unreduced }.into()))
    }

    pub(super) fn attributes(&mut self, data: &mut Reader<'a>) -> Result<Vec<Attribute<'a>>> {
        data.list(|data| self.attribute(data))
    }

    /// Each sharding copies these, so they must be few.
    fn dims_or_axes(&mut self, data: &mut Reader<'a>) -> Result<Vec<Attribute<'a>>> {
        let parts = self.attributes(data)?;
        ensure!(parts.len() <= MAX_RANK, "a sharding has more than {MAX_RANK} dimensions or axes");
        Ok(parts)
    }

    fn name(&mut self, data: &mut Reader<'a>) -> Result<&'a str> {
        match self.attribute(data)? {
            Attribute::String(Cow::Borrowed(bytes)) if let Ok(name) = str::from_utf8(bytes) => Ok(name),
            _ => Err(damaged("a name is not a string")),
        }
    }

    /// Up to 8 bits are a byte, and up to 64 a signed varint of the bit pattern.
    fn number(&mut self, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let dtype = self.ty(data)?.dtype()?;
        let bits = if dtype.bits() <= 8 { data.byte()?.into() } else { data.signed()? as u64 };
        Ok(match Number::from_bits(dtype, bits.into()) {
            Number::Int(x) => Attribute::Int(x as i64),
            other => Attribute::Float(other.to_f64()),
        })
    }
}

fn elements<'a>(ty: Type, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
    Ok(Attribute::Elements(Elements::from_raw(ty, Bytes::copy_of(data.blob()?.rest()))?.into()))
}

pub(super) const COMPARISONS: &[&str] = &["EQ", "NE", "GE", "GT", "LE", "LT"];
pub(super) const COMPARISON_TYPES: &[&str] = &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"];
pub(super) const FFT_TYPES: &[&str] = &["FFT", "IFFT", "RFFT", "IRFFT"];
pub(super) const GENERATORS: &[&str] = &["DEFAULT", "THREE_FRY", "PHILOX"];
pub(super) const DISTRIBUTIONS: &[&str] = &["INVALID", "UNIFORM", "NORMAL"];
pub(super) const TRANSPOSES: &[&str] = &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"];

fn enum_cases(code: u64) -> Option<&'static [&'static str]> {
    Some(match code {
        3 => COMPARISONS,
        4 => COMPARISON_TYPES,
        7 => FFT_TYPES,
        12 => GENERATORS,
        13 => DISTRIBUTIONS,
        16 => TRANSPOSES,
        _ => return None,
    })
}
