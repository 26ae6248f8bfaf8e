//! The memory that a file's messages will take, which can be a hundred times their size in the file.
//! It is counted ahead of its use, so that too much is an error and does not abort the process.

use prost::bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use xlift_hlo::{Error, Result};

/// About two million nodes of a usual graph.
const MAX_BYTES: usize = 8 << 30;

/// Less than this is taken for granted.
const UNCHECKED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Footprint {
    bytes: usize,
    /// How much the system has shown that it can give.
    available: usize,
}

impl Footprint {
    /// Counts entries of a list. Each needs room for the list to grow, and for what a graph makes of it.
    pub fn add_entries<T>(&mut self, count: usize) -> Result<()> {
        self.add(count * 4 * size_of::<T>())
    }

    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes <= self.available.max(UNCHECKED_BYTES) {
            return Ok(());
        }
        self.available = (self.bytes + self.bytes / 8).min(MAX_BYTES);
        let problem = match self.bytes {
            ..=MAX_BYTES if can_allocate(self.available) => return Ok(()),
            ..=MAX_BYTES => format!("cannot get the {} MB or more that they need", self.available >> 20),
            _ => format!("they need more than the limit of {} GiB", MAX_BYTES >> 30),
        };
        Err(Error::new(format!("the file has too many nodes, attributes or other entries: {problem}"))
            .help("check that it is a real model, and export only the part that you run"))
    }
}

fn can_allocate(bytes: usize) -> bool {
    let mut room = Vec::<u8>::new();
    let is_reserved = room.try_reserve_exact(bytes).is_ok();
    // An allocation that nothing uses could be optimized away.
    std::hint::black_box(room);
    is_reserved
}

/// Reads a message in the binary format.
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
