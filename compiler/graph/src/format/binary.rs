//! The binary format of protocol buffers. A message is measured before it is decoded.

use prost::bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use xlift_hlo::{Error, Result};

use crate::footprint::Footprint;

pub(crate) fn decode<M: prost::Message + Encoded + Default>(bytes: Bytes) -> Result<M> {
    M::measure(&bytes, &mut Footprint::default())?;
    M::decode(bytes).map_err(malformed)
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("not a TensorFlow model: {cause}"))
        .help("check that the file is whole; text must be named .pbtxt, and a SavedModel saved_model.pb")
}

/// The value of a field in the binary format. Its `content` is empty unless it is delimited by a length.
pub(crate) trait Encoded {
    /// How many values `content` holds, if they are packed.
    fn packed(_content: &[u8]) -> usize {
        0
    }

    /// Counts what a value takes beyond its own size.
    fn measure(_content: &[u8], _: &mut Footprint) -> Result<()> {
        Ok(())
    }
}

/// Passes the number and the content of each field of a message to `visit`.
pub(super) fn visit_fields(mut rest: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    while !rest.is_empty() {
        let (tag, wire_type) = decode_key(&mut rest).map_err(malformed)?;
        let content = if wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut rest).map_err(malformed)? as usize;
            rest.split_off(..length).ok_or_else(|| malformed("a field is cut short"))?
        } else {
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
            &[]
        };
        visit(tag, content)?;
    }
    Ok(())
}

macro_rules! numbers {
    ($($($ty:ty)+: |$content:ident| $count:expr,)+) => {
        $($(impl Encoded for $ty {
            fn packed($content: &[u8]) -> usize { $count }
        })+)+
    };
}

numbers! {
    bool i32 i64 u32 u64: |content| content.iter().filter(|&&byte| byte < 0x80).count(),
    f32 f64: |content| content.len() / size_of::<Self>(),
}

/// It points into the file's own bytes.
impl Encoded for Bytes {}

impl Encoded for Vec<u8> {
    fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
        footprint.add(content.len())
    }
}

impl Encoded for String {
    fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
        Vec::<u8>::measure(content, footprint)
    }
}

impl<T: Encoded> Encoded for Vec<T> {
    fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
        footprint.add_entries::<T>(T::packed(content).max(1))?;
        T::measure(content, footprint)
    }
}

impl<T: Encoded> Encoded for Option<T> {
    fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
        T::measure(content, footprint)
    }
}

impl<T: Encoded> Encoded for Box<T> {
    fn measure(content: &[u8], footprint: &mut Footprint) -> Result<()> {
        footprint.add(size_of::<T>())?;
        T::measure(content, footprint)
    }
}
