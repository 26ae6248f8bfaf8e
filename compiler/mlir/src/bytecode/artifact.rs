//! The file that `jax.export` serializes: a FlatBuffer around a module's bytecode.

use xlift_hlo::DType;

use crate::Port;

/// The numbers of the fields that matter here.
mod field {
    pub const INPUTS: usize = 3;
    pub const PLATFORMS: usize = 9;
    pub const MODULE: usize = 13;
    pub const KEPT_INPUTS: usize = 15;
    pub const UNIQUE_TYPES: usize = 19;
    pub const INPUT_TYPE_INDICES: usize = 22;

    pub const TYPE_SHAPE: usize = 1;
    pub const TYPE_DTYPE: usize = 2;
}

pub(crate) struct Artifact<'a> {
    root: Table<'a>,
    pub module: &'a [u8],
}

impl<'a> Artifact<'a> {
    /// A FlatBuffer has no magic number, so an artifact is known by the bytecode inside it.
    pub fn recognize(bytes: &'a [u8]) -> Option<Self> {
        let root = Table { bytes, position: 0 }.follow()?;
        let module = root.field(field::MODULE)?.follow()?.string()?;
        super::is_bytecode(module).then_some(Self { root, module })
    }

    /// The number that the module knows a CPU by.
    pub fn platform(&self) -> usize {
        let is_cpu =
            |name: Table<'_>| matches!(name.follow().and_then(Table::string), Some(b"cpu" | b"xlift"));
        self.root.items(field::PLATFORMS, 4).position(is_cpu).unwrap_or(0)
    }

    /// Which of the function's inputs the module takes. It has no parameter for an unused one.
    pub fn kept_inputs(&self) -> Vec<usize> {
        self.root.items(field::KEPT_INPUTS, 2).filter_map(Table::number::<2>).collect()
    }

    /// Every input of the exported function, or `None` for one whose type cannot be read.
    pub fn inputs(&self) -> Vec<Option<Port<'a>>> {
        let unique: Vec<_> = self.root.items(field::UNIQUE_TYPES, 4).collect();
        let shared = self
            .root
            .items(field::INPUT_TYPE_INDICES, 4)
            .map(|index| unique.get(index.number::<4>()?).copied());
        let types: Vec<_> = if unique.is_empty() {
            self.root.items(field::INPUTS, 4).map(Some).collect()
        } else {
            shared.collect()
        };
        types.into_iter().map(|ty| port(ty?.follow()?)).collect()
    }
}

fn port(ty: Table<'_>) -> Option<Port<'static>> {
    use DType::*;
    const DTYPES: [DType; 30] = [
        Bool,
        I8,
        I16,
        I32,
        I64,
        U8,
        U16,
        U32,
        U64,
        F16,
        F32,
        F64,
        C64,
        C128,
        BF16,
        I4,
        U4,
        F8E4M3B11FNUZ,
        F8E4M3FN,
        F8E4M3FNUZ,
        F8E5M2,
        F8E5M2FNUZ,
        Bool,
        F8E4M3,
        F8E3M4,
        F8E8M0FNU,
        F4E2M1FN,
        U32,
        U32,
        U32,
    ];
    let code = ty.field(field::TYPE_DTYPE).map_or(Some(0), Table::number::<1>)?;
    // A size that is not a number is a symbolic one.
    let size = |text: Table<'_>| str::from_utf8(text.follow()?.string()?).ok()?.parse().ok();
    let key_words = match code {
        27 => Some(Some(2)),
        28 | 29 => Some(Some(4)),
        _ => None,
    };
    let dims =
        ty.items(field::TYPE_SHAPE, 4).take(xlift_hlo::MAX_RANK + 1).map(size).chain(key_words).collect();
    Some(Port { dtype: *DTYPES.get(code)?, dims: Some(dims), attributes: Default::default() })
}

/// A place in a FlatBuffer.
#[derive(Clone, Copy)]
struct Table<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Table<'a> {
    fn offset(self, distance: usize) -> Self {
        Self { position: self.position.wrapping_add(distance), ..self }
    }

    fn number<const BYTES: usize>(self) -> Option<usize> {
        let bytes = self.bytes.get(self.position..)?.first_chunk::<BYTES>()?;
        Some(bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Where the reference that is stored here points.
    fn follow(self) -> Option<Self> {
        Some(self.offset(self.number::<4>()?))
    }

    /// Where a field of the table here is stored, unless it has its default value.
    fn field(self, number: usize) -> Option<Self> {
        let layout = self.offset((self.number::<4>()? as i32 as usize).wrapping_neg());
        let slot = 4 + 2 * number;
        let distance = if slot < layout.number::<2>()? { layout.offset(slot).number::<2>()? } else { 0 };
        (distance != 0).then(|| self.offset(distance))
    }

    fn string(self) -> Option<&'a [u8]> {
        let len = self.number::<4>()?;
        self.bytes.get(self.position + 4..)?.get(..len)
    }

    /// The items of a field that is a vector, each of which takes `size` bytes.
    fn items(self, field: usize, size: usize) -> impl Iterator<Item = Self> {
        let vector = self.field(field).and_then(Self::follow);
        let len = vector.and_then(Self::string).map_or(0, <[u8]>::len);
        (0..len).filter_map(move |i| Some(vector?.offset(4 + i * size)))
    }
}
