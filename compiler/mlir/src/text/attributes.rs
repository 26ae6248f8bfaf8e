//! The syntax of attributes, StableHLO's structures among them.

use std::borrow::Cow;

use xlift_hlo::{DType, Number, Result};

use super::{Parser, dense, types};
use crate::ir::{Attribute, Dictionary, Integers};

impl<'a> Parser<'a> {
    pub(super) fn attribute(&mut self) -> Result<Attribute<'a>> {
        self.value(true)
    }

    /// An attribute. Unless it is `typed`, a `: type` after a number or a string belongs to the op.
    pub(super) fn value(&mut self, typed: bool) -> Result<Attribute<'a>> {
        match self.at.peek() {
            b'0'..=b'9' | b'-' => self.number(typed),
            b'"' => {
                let bytes = self.at.bytes()?;
                if typed && self.at.eat(":") {
                    self.ty()?;
                }
                Ok(Attribute::String(bytes))
            }
            b'@' => self.symbol().map(Attribute::Symbol),
            b'[' => self.nested(Self::array),
            b'{' => self.nested(Self::dictionary).map(Attribute::from),
            b'#' => self.nested(Self::dialect_attribute),
            b'(' | b'!' => self.ty().map(Attribute::Type),
            _ => self.keyword_attribute(),
        }
    }

    fn keyword_attribute(&mut self) -> Result<Attribute<'a>> {
        let word = self.at.peek_word();
        if matches!(word, "tensor" | "tuple" | "complex" | "none") || types::scalar(word).is_some() {
            return self.ty().map(Attribute::Type);
        }
        Ok(match self.at.word().map_err(|_| self.at.expected("an attribute"))? {
            "true" => Attribute::Bool(true),
            "false" => Attribute::Bool(false),
            "unit" => Attribute::Unit,
            "dense" => self.dense()?.0,
            "dense_resource" => {
                let key = self.at.group("<")?.trim().trim_matches('"');
                self.at.expect(":")?;
                Attribute::Resource(self.ty()?, key)
            }
            "array" => {
                self.at.expect("<")?;
                self.at.word()?;
                let open = if self.at.peek() == b':' { ":" } else { "" };
                self.items(open, ">")?
            }
            "loc" => Attribute::Opaque { name: word, body: self.at.group("(")? },
            _ if self.at.peek() == b'<' => self.opaque(word)?,
            _ => Attribute::Word(word),
        })
    }

    fn number(&mut self, typed: bool) -> Result<Attribute<'a>> {
        let start = self.at.position;
        let literal = self.at.literal();
        let dtype = if typed && self.at.eat(":") { self.ty()?.dtype().ok() } else { None };
        let value = match dtype.filter(|dtype| dtype.is_float()) {
            Some(dtype) => dense::bits(literal, dtype).map(|bits| Number::from_bits(dtype, bits)),
            None => match dense::bits(literal, DType::I64) {
                Some(bits) => return Ok(Attribute::Int(bits as i64)),
                None => literal.parse().ok().map(Number::Float),
            },
        };
        let invalid = || self.at.error_at(start, format!("`{literal}` is not a number"));
        value.map(|value| Attribute::Float(value.to_f64())).ok_or_else(invalid)
    }

    /// `@name`. Of a nested reference, the last part.
    pub(super) fn symbol(&mut self) -> Result<Cow<'a, str>> {
        loop {
            let quoted = self.at.rest().starts_with(b"@\"") && self.at.eat("@");
            let name = if quoted { self.at.string()? } else { self.at.sigil_name(b'@')?.into() };
            if !self.at.eat("::") {
                return Ok(name);
            }
        }
    }

    fn array(&mut self) -> Result<Attribute<'a>> {
        self.items("[", "]")
    }

    fn items(&mut self, open: &str, close: &str) -> Result<Attribute<'a>> {
        let (mut integers, mut items) = (Integers::new(), Vec::new());
        self.each(open, close, |p| {
            match p.attribute()? {
                Attribute::Int(x) if items.is_empty() => integers.push(x),
                item => items.extend(integers.drain(..).map(Attribute::Int).chain([item])),
            }
            Ok(())
        })?;
        Ok(if items.is_empty() { Attribute::Ints(integers) } else { Attribute::Array(items.into()) })
    }

    pub(super) fn key(&mut self) -> Result<&'a str> {
        if self.at.peek() == b'"' { self.at.raw_string() } else { self.at.word() }
    }

    pub(super) fn dictionary(&mut self) -> Result<Dictionary<'a>> {
        let mut dictionary = Dictionary::default();
        self.entries(&mut dictionary).map(|()| dictionary)
    }

    /// Adds the entries of `{key = value, key}`.
    pub(super) fn entries(&mut self, dictionary: &mut Dictionary<'a>) -> Result<()> {
        self.each("{", "}", |p| {
            let key = p.key()?;
            dictionary.push(key, if p.at.eat("=") { p.attribute()? } else { Attribute::Unit });
            Ok(())
        })
    }

    fn dialect_attribute(&mut self) -> Result<Attribute<'a>> {
        let start = self.at.position;
        let name = self.at.sigil_name(b'#')?;
        let Some((dialect, kind)) = name.split_once('.').or((self.at.peek() == b'<').then_some((name, "")))
        else {
            let undefined = || self.at.error_at(start, format!("the attribute #{name} is not defined"));
            let value = self.document.aliases.get(name).cloned().ok_or_else(undefined)?;
            let too_many = || self.at.error_at(start, format!("#{name} is too large to be used so often"));
            self.spare_bytes = self.spare_bytes.checked_sub(value.owned_bytes()).ok_or_else(too_many)?;
            return self.reach(self.alias_depths[name]).map(|()| value);
        };
        match (dialect, kind) {
            ("stablehlo" | "mhlo" | "chlo", "") => {
                let body = self.at.group("<")?;
                Ok(Attribute::Word(body.split_whitespace().last().unwrap_or(body)))
            }
            ("stablehlo" | "mhlo", "conv") if !self.at.rest().starts_with(b"<raw") => {
                self.at.expect("<")?;
                let layouts = self.convolution_layouts()?;
                self.at.expect(">").map(|()| layouts)
            }
            (
                "stablehlo" | "mhlo" | "chlo",
                "gather"
                | "scatter"
                | "dot"
                | "conv"
                | "ragged_dot"
                | "channel_handle"
                | "mesh"
                | "mesh_axis"
                | "axis_ref"
                | "replica_group_mesh_axes",
            ) => self.fields(),
            ("sdy", _) => self.sdy_attribute(name),
            _ => self.opaque(name),
        }
    }

    pub(super) fn opaque(&mut self, name: &'a str) -> Result<Attribute<'a>> {
        let body = if self.at.peek() == b'<' { self.at.group("<")? } else { "" };
        if self.at.eat(":") {
            self.ty()?;
        }
        Ok(Attribute::Opaque { name, body })
    }

    /// `<key = value, …>`
    pub(super) fn fields(&mut self) -> Result<Attribute<'a>> {
        let mut fields = Dictionary::default();
        self.each("<", ">", |p| {
            p.at.eat_word("raw");
            let key = p.at.word()?;
            p.at.expect("=")?;
            let value = match p.at.peek() {
                b'(' => p.sub_axis().map(|(before, size)| Attribute::Ints([before, size][..].into()))?,
                b'<' => p.nested(Self::fields)?,
                _ => p.attribute()?,
            };
            fields.push(key, value);
            Ok(())
        })?;
        Ok(fields.into())
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`, as the fields of the raw form.
    pub(super) fn convolution_layouts(&mut self) -> Result<Attribute<'a>> {
        let mut fields = Dictionary::default();
        for ((letters, before), names) in
            [("bf", ""), ("oi", "x"), ("bf", "->")].iter().zip(crate::CONV_FIELDS)
        {
            self.at.expect(before)?;
            let start = self.at.position;
            let labels: Vec<&str> = self.list("[", "]", |p| Ok(p.at.literal()))?;
            let position = |label: &str| {
                let found = labels.iter().take(xlift_hlo::MAX_RANK).position(|&other| other == label);
                let missing = || self.at.error_at(start, format!("this layout has no dimension `{label}`"));
                found.map(|d| d as i64).ok_or_else(missing)
            };
            fields.push(names[0], Attribute::Int(position(&letters[..1])?));
            fields.push(names[1], Attribute::Int(position(&letters[1..])?));
            let spatial = (0..labels.len() - 2).map(|d| position(&d.to_string()));
            fields.push(names[2], Attribute::Ints(spatial.collect::<Result<_>>()?));
        }
        Ok(fields.into())
    }
}
