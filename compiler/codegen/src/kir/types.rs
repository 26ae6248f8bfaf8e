//! The types of values in registers, and their forms in memory.

/// The type of one lane.
///
/// `I8` and `I16` are *narrow*. They fill vectors of at least 16 bytes, which are made by bit casts and have
/// only integer arithmetic, comparisons, selects and shuffles. See [`Format`] for narrow types in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elem {
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Elem {
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn bits(self) -> usize {
        self.bytes() * 8
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub const fn is_narrow(self) -> bool {
        self.bytes() < 4
    }

    pub const fn int_of(bytes: usize) -> Self {
        [Self::I8, Self::I16, Self::I32, Self::I64][bytes.ilog2() as usize]
    }

    /// The integer type of the same width.
    pub const fn int(self) -> Self {
        Self::int_of(self.bytes())
    }

    /// The float type of the same width.
    pub const fn float(self) -> Self {
        if self.bytes() == 4 { Self::F32 } else { Self::F64 }
    }

    pub const fn x(self, lanes: usize) -> Ty {
        Ty::new(self, lanes)
    }

    /// A lane with every bit set.
    pub const fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub const fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The bits of a lane, read as a signed integer.
    pub const fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        (bits << unused) as i64 >> unused
    }
}

/// A scalar, or a vector of 4 to 128 lanes. Two lanes appear only once vectors are split into registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub elem: Elem,
    lanes: u8,
    is_long: bool,
}

impl Ty {
    pub const I32: Self = Self::new(Elem::I32, 1);
    pub const I64: Self = Self::new(Elem::I64, 1);
    pub const F32: Self = Self::new(Elem::F32, 1);
    pub const F64: Self = Self::new(Elem::F64, 1);

    pub const MAX_LANES: usize = 128;

    pub const fn new(elem: Elem, lanes: usize) -> Self {
        assert!(lanes.is_power_of_two() && lanes <= Self::MAX_LANES, "a lane count is a small power of two");
        Self { elem, lanes: lanes as u8, is_long: false }
    }

    /// The same lanes, which stay in one register if they take 64 bytes and the machine has such registers.
    /// Those values may only be zero, loaded, splatted, added, multiplied with a sum and stored.
    pub const fn long(self) -> Self {
        Self { is_long: self.bytes() == 64, ..self }
    }

    pub const fn is_long(self) -> bool {
        self.is_long
    }

    pub const fn lanes(self) -> usize {
        self.lanes as usize
    }

    pub const fn bytes(self) -> usize {
        self.elem.bytes() * self.lanes()
    }

    pub const fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub const fn with_elem(self, elem: Elem) -> Self {
        Self { elem, ..self }
    }

    pub const fn with_lanes(self, lanes: usize) -> Self {
        Self::new(self.elem, lanes)
    }

    /// The integer type of the same shape, which is also that of a mask.
    pub const fn int(self) -> Self {
        self.with_elem(self.elem.int())
    }

    pub const fn scalar(self) -> Self {
        self.with_lanes(1)
    }
}

/// How a lane is stored. All but `Native` are for `I32` lanes: loads extend and stores truncate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Native,
    I8,
    U8,
    I16,
    U16,
    /// Two bytes, each extended to one 16-bit half of the lane. Only loads have it.
    I8Pair,
    U8Pair,
}

impl Format {
    /// The memory that one lane takes.
    pub const fn bytes(self, elem: Elem) -> usize {
        match self {
            Self::Native => elem.bytes(),
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::I8Pair | Self::U8Pair => 2,
        }
    }
}

/// The shape of a memory access. No alignment is ever needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mem {
    pub ty: Ty,
    pub format: Format,
    pub count: u8,
    pub invariant: bool,
}

impl Mem {
    pub const fn new(ty: Ty) -> Self {
        Self { ty, format: Format::Native, count: ty.lanes, invariant: false }
    }

    pub fn format(self, format: Format) -> Self {
        assert!(format == Format::Native || self.ty.elem == Elem::I32, "narrow lanes extend to I32");
        Self { format, ..self }
    }

    /// Touches only the first `count` lanes. The others load as zero.
    pub fn count(self, count: usize) -> Self {
        assert!(count <= self.ty.lanes());
        Self { count: count as u8, ..self }
    }

    /// Promises that nothing writes the memory while the function runs, so that the load can be shared, and
    /// hoisted out of `for` loops. The address must be valid even if those loops do not run.
    pub const fn invariant(self) -> Self {
        Self { invariant: true, ..self }
    }

    /// The same kind of access to a whole value of `lanes` lanes.
    pub const fn with_lanes(self, lanes: usize) -> Self {
        Self { ty: self.ty.with_lanes(lanes), count: lanes as u8, ..self }
    }

    pub const fn lane_bytes(self) -> usize {
        self.format.bytes(self.ty.elem)
    }

    /// The memory that is touched.
    pub const fn bytes(self) -> usize {
        self.lane_bytes() * self.count as usize
    }

    /// Whether memory holds exactly the bits of the value.
    pub const fn is_plain(self) -> bool {
        self.bytes() == self.ty.bytes()
    }
}

impl From<Ty> for Mem {
    fn from(ty: Ty) -> Self {
        Self::new(ty)
    }
}
