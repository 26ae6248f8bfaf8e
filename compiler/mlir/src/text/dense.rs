//! Tensor constants: `dense<…>` as numbers, strings or hexadecimal, and the blobs at the end of a file.

use xlift_hlo::{Bytes, DType, Number, Result, Tensor, Type};

use super::Parser;
use crate::ir::{Attribute, Elements, Ty, TyKind};

impl<'a> Parser<'a> {
    /// `<literal> : type`. The literal is read second, once its type is known.
    pub(super) fn dense(&mut self) -> Result<(Attribute<'a>, Ty)> {
        let start = self.at.position;
        self.at.group("<")?;
        self.at.expect(":")?;
        let ty = self.ty()?;
        let end = std::mem::replace(&mut self.at.position, start);
        self.at.advance(1);
        let attribute = if let TyKind::Opaque(_) = ty.element().kind() {
            let mut strings = Vec::new();
            while self.at.peek() != b'>' {
                if !(self.at.eat("[") || self.at.eat("]") || self.at.eat(",")) {
                    let is_string =
                        self.at.peek() == b'"' || self.at.name_len(0) == 0 && self.at.peek() != b'-';
                    strings.push(if is_string {
                        self.at.bytes()?
                    } else {
                        self.at.literal().as_bytes().into()
                    });
                }
            }
            Attribute::Strings(ty.clone(), strings.into())
        } else {
            let elements = ty.to_static().and_then(|ty| self.elements(ty));
            Attribute::Elements(elements.map_err(|error| error.at(&self.at.origin_at(start)))?.into())
        };
        self.at.expect(">")?;
        self.at.position = end;
        Ok((attribute, ty))
    }

    /// `number : type`
    pub(super) fn bare_constant(&mut self) -> Result<(Attribute<'a>, Ty)> {
        let (start, literal) = (self.at.position, self.at.literal());
        self.at.expect(":")?;
        let ty = self.ty()?;
        let scalar = ty.dtype().ok().and_then(|dtype| Some((Type::scalar(dtype), bits(literal, dtype)?)));
        let (scalar, bits) =
            scalar.ok_or_else(|| self.at.error_at(start, format!("expected a value of type {ty}")))?;
        let data = Tensor::from_bits(scalar.clone(), |_| bits);
        Ok((Attribute::Elements(Elements { ty: scalar, data }.into()), ty))
    }

    fn elements(&mut self, ty: Type) -> Result<Elements> {
        let data = match self.at.peek() {
            b'"' => return Elements::from_raw(ty, self.hexadecimal()?),
            b'>' => Tensor::from_bytes(ty.clone(), Bytes::copy_of(&[]))?,
            b'[' => {
                let mut bytes = Vec::new();
                self.rows(&ty, 0, &mut bytes)?;
                Tensor::from_bytes(ty.clone(), Bytes::copy_of(&bytes))?
            }
            _ => {
                let bits = self.element(ty.dtype)?;
                Tensor::from_bits(Type::scalar(ty.dtype), |_| bits)
            }
        };
        Ok(Elements { ty, data })
    }

    fn rows(&mut self, ty: &Type, dim: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let Some(&size) = ty.dims.get(dim) else {
            bytes.extend_from_slice(&self.element(ty.dtype)?.to_le_bytes()[..ty.dtype.bytes()]);
            return Ok(());
        };
        let (start, mut count) = (self.at.position, 0);
        self.each("[", "]", |p| {
            count += 1;
            p.rows(ty, dim + 1, bytes)
        })?;
        if count != size {
            return Err(self
                .at
                .error_at(start, format!("dimension {dim} of {ty} cannot hold {count} elements")));
        }
        Ok(())
    }

    fn element(&mut self, dtype: DType) -> Result<u128> {
        if dtype.is_complex() {
            self.at.expect("(")?;
            let real = self.element(dtype.real())?;
            self.at.expect(",")?;
            let imaginary = self.element(dtype.real())?;
            return self.at.expect(")").map(|()| real | imaginary << dtype.real().bits());
        }
        let start = self.at.position;
        bits(self.at.literal(), dtype).ok_or_else(|| {
            self.at.position = start;
            self.at.expected(&format!("a value of type {dtype}"))
        })
    }

    fn hexadecimal(&mut self) -> Result<Bytes> {
        let start = self.at.position;
        let digits = self.at.raw_string()?.strip_prefix("0x").map(str::as_bytes);
        let mut valid = digits.is_some_and(|digits| digits.len() % 2 == 0);
        let digits = digits.unwrap_or_default();
        valid &= digits.iter().fold(true, |valid, c| valid & c.is_ascii_hexdigit());
        if !valid {
            return Err(self.at.error_at(start, "expected \"0x\" and two hexadecimal digits for each byte"));
        }
        let value = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
        Ok(Bytes::build(digits.len() / 2, |bytes| {
            for (byte, &[high, low]) in bytes.iter_mut().zip(digits.as_chunks().0) {
                *byte = value(high) << 4 | value(low);
            }
        }))
    }

    /// The rest of `{-# dialect_resources: { builtin: { key: "0x…" } } #-}`.
    pub(super) fn resources(&mut self) -> Result<()> {
        const ALIGNMENT_BYTES: usize = 4;
        while !self.at.eat("#-}") {
            self.at.word()?;
            self.at.expect(":")?;
            self.each("{", "}", |p| {
                let owner = p.key()?;
                p.at.expect(":")?;
                if owner != "builtin" {
                    return p.at.group("{").map(drop);
                }
                p.each("{", "}", |p| {
                    let key = p.key()?;
                    p.at.expect(":")?;
                    let blob = p.hexadecimal()?;
                    p.document.resources.insert(key, blob.slice(ALIGNMENT_BYTES.min(blob.len())..blob.len()));
                    Ok(())
                })
            })?;
            self.at.eat(",");
        }
        Ok(())
    }
}

/// The bits of a real or integer literal. A hexadecimal float gives its bits directly.
pub(super) fn bits(literal: &str, dtype: DType) -> Option<u128> {
    if dtype.is_float() && !literal.starts_with("0x") {
        return Some(Number::Float(literal.parse().ok()?).to_bits(dtype));
    }
    let value = integer(literal)?;
    // A signless integer may be written with either sign.
    (dtype.integer_range().0.min(0)..1 << dtype.bits().min(64))
        .contains(&value)
        .then(|| value as u128 & (u128::MAX >> (128 - dtype.bits())))
}

pub(super) fn integer(literal: &str) -> Option<i128> {
    match literal {
        "true" => Some(1),
        "false" => Some(0),
        _ if let Some(digits) = literal.strip_prefix("0x") => i128::from_str_radix(digits, 16).ok(),
        _ if let Some(digits) = literal.strip_prefix("-0x") => {
            i128::from_str_radix(digits, 16).ok()?.checked_neg()
        }
        _ => literal.parse().ok(),
    }
}
