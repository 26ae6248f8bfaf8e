//! The primitive encodings of MLIR bytecode.

use xlift_hlo::{Error, Result, ensure};

#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// The position in the file, to which sections are aligned.
    offset: usize,
}

#[cold]
pub(super) fn damaged(what: &str) -> Error {
    Error::new(format!("the bytecode is damaged: {what}")).help("export or copy the file again")
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, offset: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, len: usize) -> Result<Self> {
        let (taken, rest) = self.rest.split_at_checked(len).ok_or_else(|| damaged("it ends too soon"))?;
        let offset = self.offset;
        *self = Self { rest, offset: offset + len };
        Ok(Self { rest: taken, offset })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra = first.trailing_zeros();
        let high =
            self.take(extra as usize)?.rest.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if extra == 8 { high } else { (high << 8 | u64::from(first)) >> (extra + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.varint().map(|value| value as usize)
    }

    /// A number with a flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|value| (value >> 1, value & 1 != 0))
    }

    /// The length of a list whose items each take at least a byte.
    pub fn count(&mut self) -> Result<usize> {
        let count = self.index()?;
        if count <= self.rest.len() { Ok(count) } else { Err(damaged("a list is longer than its section")) }
    }

    pub fn list<T, C: FromIterator<T>>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<C> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<Self> {
        let len = self.index()?;
        self.take(len)
    }

    pub fn until_nul(&mut self) -> Result<&'a [u8]> {
        let len = self.rest.iter().position(|&byte| byte == 0).unwrap_or(self.rest.len());
        Ok(&self.take(len + 1)?.rest[..len])
    }

    /// A section's number and its contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (header, len) = (self.byte()?, self.index()?);
        if header & IS_ALIGNED != 0 {
            let alignment = self.index()?;
            ensure!(alignment.is_power_of_two(), "the bytecode aligns a section to {alignment} bytes");
            self.take(self.offset.wrapping_neg() % alignment)?;
        }
        Ok((header & !IS_ALIGNED, self.take(len)?))
    }
}
