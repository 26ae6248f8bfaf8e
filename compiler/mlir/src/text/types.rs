//! The syntax of types.

use xlift_hlo::{DType, Result};

use super::{Parser, Types};
use crate::ir::{Quantization, Ty, TyKind};

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Ty> {
        let start = self.at.position;
        if self.at.peek() == b'(' {
            let kind = self.nested(|p| {
                let params = p.list("(", ")", Self::ty)?;
                p.at.expect("->")?;
                Ok(TyKind::Function { params, results: p.result_types()?.into_vec() })
            })?;
            return self.new_type(kind, start);
        }
        let sigil = usize::from(self.at.peek() == b'!');
        let mut len = sigil + self.at.name_len(sigil);
        if self.at.rest().get(len) == Some(&b'<') {
            len = self.at.group_end(start + len)? - start;
        }
        let text = self.at.take(len);
        if let Some(ty) = self.types.get(text) {
            return Ok(ty.clone());
        }
        self.at.position = start;
        let kind = self.nested(Self::type_kind)?;
        let ty = self.new_type(kind, start)?;
        if self.at.since(start) == text {
            self.types.insert(text, ty.clone());
        }
        Ok(ty)
    }

    pub(super) fn new_type(&self, kind: TyKind, start: usize) -> Result<Ty> {
        Ty::new(kind).map_err(|error| error.at(&self.at.origin_at(start)))
    }

    /// What follows an arrow: one type, or any number in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Types> {
        if self.at.peek() == b'(' {
            self.list("(", ")", Self::ty)
        } else {
            Ok(Types::from_iter([self.ty()?]))
        }
    }

    /// One type or more, separated by commas.
    pub(super) fn bare_types(&mut self) -> Result<Types> {
        let mut types = Types::new();
        while types.is_empty() || self.at.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    fn type_kind(&mut self) -> Result<TyKind> {
        let start = self.at.position;
        let is_dialect = self.at.eat("!");
        let name = self.at.word().map_err(|_| self.at.expected("a type"))?;
        match (is_dialect, name) {
            (false, "tensor") => return self.tensor(),
            (false, "tuple") => return Ok(TyKind::Tuple(self.list("<", ">", Self::ty)?)),
            (true, "stablehlo.token" | "mhlo.token") => return Ok(TyKind::Token),
            (true, "quant.uniform") => return self.quantization().map(TyKind::Quantized),
            (true, "stablehlo.future") => return Ok(TyKind::Tuple(self.list("<", ">", Self::ty)?)),
            (true, _) if !name.contains('.') && self.at.peek() != b'<' => {
                return Err(self.at.error_at(start, format!("the type !{name} is not defined")));
            }
            _ => {}
        }
        let body = if self.at.peek() == b'<' { self.at.group("<")? } else { "" };
        let dtype = match name {
            "complex" => DType::from_name(body.trim()).and_then(DType::complex),
            _ => scalar(name),
        };
        Ok(dtype.map_or_else(|| TyKind::Opaque(self.at.since(start).to_owned()), TyKind::Scalar))
    }

    fn tensor(&mut self) -> Result<TyKind> {
        self.at.expect("<")?;
        let mut dims = Vec::new();
        let ranked = !self.at.eat("*x");
        while ranked && matches!(self.at.peek(), b'0'..=b'9' | b'?') {
            dims.push(if self.at.eat("?") { None } else { Some(self.at.integer()?) });
            self.at.expect("x")?;
        }
        let element = self.ty()?;
        if self.at.eat(",") {
            // An encoding only bounds the unknown sizes.
            self.attribute()?;
        }
        self.at.expect(">")?;
        Ok(TyKind::Tensor { element, dims: ranked.then_some(dims) })
    }

    /// `<i8<-127:127>:f32:0, {0.5:1, 0.25}>`, where the range, the axis and the zero points are optional.
    fn quantization(&mut self) -> Result<Quantization> {
        self.at.expect("<")?;
        let storage = self.scalar_where("an integer type", DType::is_integer)?;
        let mut range = storage.integer_range();
        if self.at.eat("<") {
            range.0 = self.at.integer()?;
            self.at.expect(":")?;
            range.1 = self.at.integer()?;
            self.at.expect(">")?;
        }
        self.at.expect(":")?;
        let expressed = self.scalar_where("a float type", DType::is_float)?;
        let axis = if self.at.eat(":") { Some(self.at.integer()?) } else { None };
        self.at.expect(",")?;
        let pair = |p: &mut Self| {
            let start = p.at.position;
            let scale =
                p.at.literal().parse::<f64>().map_err(|_| p.at.error_at(start, "expected a scale"))?;
            Ok((scale, if p.at.eat(":") { p.at.integer::<i64>()? } else { 0 }))
        };
        let (scales, zero_points) =
            if axis.is_some() { self.list("{", "}", pair)? } else { [pair(self)?].into_iter().unzip() };
        self.at.expect(">")?;
        Ok(Quantization { storage, expressed, range, axis, scales, zero_points })
    }

    fn scalar_where(&mut self, wanted: &str, holds: fn(DType) -> bool) -> Result<DType> {
        let word = self.at.peek_word();
        let dtype = scalar(word).or_else(|| DType::integer(false, word.strip_prefix('u')?.parse().ok()?));
        let dtype = dtype.filter(|&dtype| holds(dtype)).ok_or_else(|| self.at.expected(wanted))?;
        self.at.advance(word.len());
        Ok(dtype)
    }
}

pub(super) fn scalar(name: &str) -> Option<DType> {
    match name {
        "index" => Some(DType::I64),
        _ => DType::from_name(if name.starts_with("si") { &name[1..] } else { name }),
    }
}
