//! The attributes of the StableHLO dialect itself, in which JAX holds a program before making it portable.
//!
//! Unlike VHLO's, these encodings may change from release to release.

use xlift_hlo::{Result, ensure};

use super::attributes::{COMPARISON_TYPES, COMPARISONS, DISTRIBUTIONS, FFT_TYPES, GENERATORS, TRANSPOSES};
use super::reader::Reader;
use super::tables::{Tables, entry};
use crate::ir::{Attribute, Dictionary};

impl<'a> Tables<'a> {
    pub(super) fn stablehlo_attribute(&mut self, code: u64, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let fields = match code {
            _ if let Some(cases) = enum_cases(code) => {
                return Ok(Attribute::Word(entry(cases, data.index()?)?));
            }
            _ if let Some(names) = integer_fields(code) => integers(names, data)?,
            18 => vec![
                ("mesh", self.attribute(data)?),
                ("axes", Attribute::Array(self.attributes(data)?.into())),
            ],
            19 => return Ok(Attribute::Ints([data.signed()?, data.signed()?][..].into())),
            20 => {
                let name = ("name", Attribute::Word(self.string(data)?));
                [name].into_iter().chain(self.field_if_flagged("sub_axis_info", data)?).collect()
            }
            21 => {
                vec![("name", Attribute::Word(self.string(data)?)), ("size", Attribute::Int(data.signed()?))]
            }
            22 => {
                let axes = ("axes", self.attribute(data)?);
                [axes].into_iter().chain(self.field_if_flagged("device_ids", data)?).collect()
            }
            _ => return Ok(Attribute::Opaque { name: "unknown", body: "" }),
        };
        ensure!(data.rest().is_empty(), "an attribute has fields that this version of xlift does not know");
        Ok(fields.into_iter().collect::<Dictionary<'a>>().into())
    }

    fn field_if_flagged(&mut self, name: &'a str, data: &mut Reader<'a>) -> Result<Option<Field<'a>>> {
        (data.byte()? != 0).then(|| Ok((name, self.attribute(data)?))).transpose()
    }
}

type Field<'a> = (&'a str, Attribute<'a>);

fn integers<'a>(names: &'static str, data: &mut Reader<'a>) -> Result<Vec<Field<'a>>> {
    let field = |name: &'static str| match name.strip_suffix("[]") {
        Some(name) => Ok((name, Attribute::Ints(data.list(Reader::signed)?))),
        None => Ok((name, Attribute::Int(data.signed()?))),
    };
    names.split_whitespace().map(field).collect()
}

/// The fields of a structure that holds only integers and lists of them.
fn integer_fields(code: u64) -> Option<&'static str> {
    Some(match code {
        1 => "handle type",
        4 => {
            "input_batch_dimension input_feature_dimension input_spatial_dimensions[] \
             kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions[] \
             output_batch_dimension output_feature_dimension output_spatial_dimensions[]"
        }
        5 => {
            "lhs_batching_dimensions[] rhs_batching_dimensions[] lhs_contracting_dimensions[] \
             rhs_contracting_dimensions[]"
        }
        7 => {
            "offset_dims[] collapsed_slice_dims[] operand_batching_dims[] start_indices_batching_dims[] \
             start_index_map[] index_vector_dim"
        }
        11 => {
            "update_window_dims[] inserted_window_dims[] input_batching_dims[] scatter_indices_batching_dims[] \
             scatter_dims_to_operand_dims[] index_vector_dim"
        }
        _ => return None,
    })
}

fn enum_cases(code: u64) -> Option<&'static [&'static str]> {
    Some(match code {
        2 => COMPARISONS,
        3 => COMPARISON_TYPES,
        6 => FFT_TYPES,
        9 => GENERATORS,
        10 => DISTRIBUTIONS,
        12 => TRANSPOSES,
        _ => return None,
    })
}
