//! Parses MLIR text in one pass, with no token list. Names and strings are borrowed from the source.
//!
//! This file has the structure that all dialects share: aliases, the generic form of an op, regions
//! and the scopes of values.

mod attributes;
mod cursor;
mod dense;
mod pretty;
mod regions;
mod sdy;
mod types;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlift_hlo::{Error, Origin, Result};

use self::cursor::Cursor;
use crate::ir::{Attribute, Block, Document, MAX_NESTING, Operation, Ty, ValueId, ValueIds};

type Types = SmallVec<Ty, 4>;

/// The text of a file, less any byte-order mark.
pub(crate) fn decode<'a>(name: &str, bytes: &'a [u8]) -> Result<&'a str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let valid = &bytes[..error.valid_up_to()];
        let line = valid.split(|&c| c == b'\n').count() as u32;
        let column = valid.iter().rev().take_while(|&&c| c != b'\n').count() as u32 + 1;
        Error::new("this is neither MLIR bytecode nor UTF-8 text")
            .at(&Origin { name: Some(name.into()), line, column })
            .help("save a StableHLO program as UTF-8; a TensorFlow model is a folder, a .pb or a .pbtxt")
    })?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub(crate) fn parse<'a>(name: &str, text: &'a str, first_line: u32) -> Result<Document<'a>> {
    let mut parser = Parser::new(name, text, first_line);
    while !parser.at.rest().is_empty() {
        parser
            .top_level()
            .map_err(|error| error.or_help("check that the file is whole, and that it is MLIR text"))?;
    }
    Ok(parser.document)
}

/// Bytecode holds an attribute or a type as text if its dialect gives it no binary form.
pub(crate) fn parse_attribute(text: &str) -> Result<Attribute<'_>> {
    Parser::new("", text, 1).attribute().map_err(|error| Error::new(error.problem()))
}

pub(crate) fn parse_type(text: &str) -> Result<Ty> {
    Parser::new("", text, 1).ty().map_err(|error| Error::new(error.problem()))
}

/// The first name in a location that is not a file's, or the `Op:` that TensorFlow writes before a node's.
pub(crate) fn location_name<'a>(
    location: &'a str,
    aliases: &FxHashMap<&str, Attribute<'a>>,
) -> Option<String> {
    let mut pending = vec![Cursor::new("".into(), location, 1)];
    for _ in 0..MAX_NESTING {
        let at = pending.last_mut()?;
        match at.peek() {
            0 => drop(pending.pop()),
            b'"' => {
                let name = at.string().ok()?;
                if at.peek() != b':' && !name.ends_with(':') {
                    return Some(name.split('@').next().unwrap_or(&name).to_owned());
                }
            }
            b'#' => {
                if let Attribute::Opaque { body, .. } = aliases.get(at.sigil_name(b'#').ok()?)? {
                    pending.push(Cursor::new("".into(), body, 1));
                }
            }
            c if c.is_ascii() => at.advance(at.name_len(0).max(1)),
            _ => return None,
        }
    }
    None
}

struct Parser<'a> {
    at: Cursor<'a>,
    document: Document<'a>,
    /// The values under each name in scope: several for `%name:2`.
    values: FxHashMap<&'a str, ValueIds>,
    /// The names in scope, in order, and what each hides.
    scoped: Vec<(&'a str, Option<ValueIds>)>,
    /// Each type by its text, so that it is parsed once. Aliases are here too.
    types: FxHashMap<&'a str, Ty>,
    alias_depths: FxHashMap<&'a str, usize>,
    depth: usize,
    deepest: usize,
    /// How much more the uses of aliases may copy, so that memory stays in proportion to the text.
    spare_bytes: usize,
    /// The number of the first value of the innermost region.
    first_value: usize,
}

impl<'a> Parser<'a> {
    fn new(name: &str, text: &'a str, first_line: u32) -> Self {
        let document = Document::new(name);
        Self {
            at: Cursor::new(document.name.clone(), text, first_line),
            document,
            values: FxHashMap::default(),
            scoped: Vec::new(),
            types: FxHashMap::default(),
            alias_depths: FxHashMap::default(),
            depth: 0,
            deepest: 0,
            spare_bytes: 256 * text.len(),
            first_value: 0,
        }
    }

    fn top_level(&mut self) -> Result<()> {
        if self.at.peek() == b'#' {
            let name = self.at.sigil_name(b'#')?;
            self.at.expect("=")?;
            self.deepest = 0;
            let value = self.attribute()?;
            self.document.aliases.insert(name, value);
            self.alias_depths.insert(name, self.deepest);
        } else if self.at.peek() == b'!' {
            let name = self.at.take(1 + self.at.name_len(1));
            self.at.expect("=")?;
            let ty = self.ty()?;
            self.types.insert(name, ty);
        } else if self.at.eat("{-#") {
            self.resources()?;
        } else {
            let op = self.operation()?;
            self.document.ops.push(op);
        }
        Ok(())
    }

    /// Notes that something `extra` levels deep is used here.
    fn reach(&mut self, extra: usize) -> Result<()> {
        self.deepest = self.deepest.max(self.depth + extra);
        if self.deepest > MAX_NESTING {
            return Err(self
                .at
                .error_at(self.at.position, format!("nesting is over the limit of {MAX_NESTING}")));
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.reach(1)?;
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Items between brackets, separated by commas.
    fn each(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.at.expect(open)?;
        while !self.at.eat(close) {
            item(self)?;
            if !self.at.eat(",") {
                return self.at.expect(close);
            }
        }
        Ok(())
    }

    fn list<T, C: Default + Extend<T>>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        let mut items = C::default();
        self.each(open, close, |p| item(p).map(|item| items.extend([item])))?;
        Ok(items)
    }

    fn operation(&mut self) -> Result<Operation<'a>> {
        let start = self.at.position;
        let (line, column) = self.at.place();
        let names = self.result_names()?;
        let count = names.iter().map(|&(_, count)| count as usize).sum();
        let mut op = Operation { line, column, ..Operation::default() };
        let types =
            if self.at.peek() == b'"' { self.generic(&mut op)? } else { self.pretty(&mut op, count)? };
        if !names.is_empty() && types.len() != count {
            let problem = format!("{} has {} results, but {count} are named", op.name, types.len());
            return Err(self.at.error_at(start, problem));
        }
        op.results = types.into_iter().map(|ty| self.document.new_value(ty)).collect();
        let mut results = op.results.iter().copied();
        for (name, count) in names {
            self.define(name, results.by_ref().take(count as usize).collect(), start)?;
        }
        op.location = self.location()?;
        Ok(op)
    }

    /// `%a, %b:2 =`, if it is there.
    fn result_names(&mut self) -> Result<SmallVec<(&'a str, u32), 2>> {
        let mut names = SmallVec::new();
        while self.at.peek() == b'%' {
            let name = self.at.sigil_name(b'%')?;
            names.push((name, if self.at.eat(":") { self.at.integer()? } else { 1 }));
            if !self.at.eat(",") {
                self.at.expect("=")?;
                break;
            }
        }
        Ok(names)
    }

    /// `"name"(operands) <{properties}> (regions) {attributes} : (types) -> types`
    fn generic(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        op.name = self.at.raw_string()?;
        self.operands_in_parens(op)?;
        if self.at.eat("<") {
            self.entries(&mut op.attributes)?;
            self.at.expect(">")?;
        }
        self.optional_regions(op)?;
        self.optional_entries(op)?;
        self.at.expect(":")?;
        self.signature(op)
    }

    fn optional_regions(&mut self, op: &mut Operation<'a>) -> Result<()> {
        if self.at.peek() == b'(' {
            op.regions = self.list("(", ")", |p| p.region(&[]))?;
        }
        Ok(())
    }

    fn optional_entries(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let found = self.at.peek() == b'{' && !self.at.rest().starts_with(b"{-#");
        if found { self.entries(&mut op.attributes) } else { Ok(()) }
    }

    fn location(&mut self) -> Result<&'a str> {
        if self.at.eat_word("loc") { self.at.group("(") } else { Ok("") }
    }

    /// Reads a function type, checks its parameters against the operands and returns its results.
    fn signature(&mut self, op: &Operation<'a>) -> Result<Types> {
        let start = self.at.position;
        let params: Types = self.list("(", ")", Self::ty)?;
        self.check_operands(op, &params, start)?;
        self.at.expect("->")?;
        self.result_types()
    }

    fn check_operands(&self, op: &Operation<'a>, written: &[Ty], start: usize) -> Result<()> {
        let actual = op.operands.iter().map(|&operand| self.document.ty(operand));
        let problem = match actual.zip(written).enumerate().find(|(_, (actual, written))| actual != written) {
            Some((i, (actual, written))) => format!("operand {i} of {} is {actual}, not {written}", op.name),
            None if written.len() == op.operands.len() => return Ok(()),
            None => format!("{} has {} operands, but {} types", op.name, op.operands.len(), written.len()),
        };
        Err(self.at.error_at(start, problem))
    }

    fn operand(&mut self) -> Result<ValueId> {
        let start = self.at.position;
        let name = self.at.sigil_name(b'%')?;
        let index = if self.at.eat("#") { self.at.integer()? } else { 0usize };
        let value = self.values.get(name).and_then(|values| values.get(index)).copied();
        value.ok_or_else(|| self.at.error_at(start, format!("{} is not defined", self.at.since(start))))
    }

    fn operands_in_parens(&mut self, op: &mut Operation<'a>) -> Result<()> {
        self.each("(", ")", |p| p.operand().map(|operand| op.operands.push(operand)))
    }

    fn define(&mut self, name: &'a str, values: ValueIds, position: usize) -> Result<()> {
        let hidden = self.values.insert(name, values);
        if hidden.iter().flatten().any(|value| value.index() >= self.first_value) {
            return Err(self.at.error_at(position, format!("%{name} is defined twice")));
        }
        self.scoped.push((name, hidden));
        Ok(())
    }

    /// `%name: type`
    fn param(&mut self) -> Result<(&'a str, Ty)> {
        let name = self.at.sigil_name(b'%')?;
        self.at.expect(":")?;
        let ty = self.ty()?;
        self.location()?;
        Ok((name, ty))
    }

    /// `{ ops }`, whose parameters are either given or in a label at its start.
    fn region(&mut self, params: &[(&'a str, Ty)]) -> Result<Block<'a>> {
        self.scope(|p, block| {
            let start = p.at.position;
            p.at.expect("{")?;
            let mut labelled = Vec::new();
            if p.at.peek() == b'^' {
                p.at.sigil_name(b'^')?;
                if p.at.peek() == b'(' {
                    labelled = p.list("(", ")", Self::param)?;
                }
                p.at.expect(":")?;
            }
            for (name, ty) in params.iter().chain(&labelled) {
                let value = p.document.new_value(ty.clone());
                block.params.push(value);
                p.define(name, [value].into(), start)?;
            }
            while !p.at.eat("}") {
                if p.at.peek() == b'^' {
                    return Err(p.at.error_at(p.at.position, "a region must have only one block"));
                }
                block.ops.push(p.operation()?);
            }
            Ok(())
        })
    }

    /// Fills a block, and then forgets the names that it defined.
    fn scope(&mut self, fill: impl FnOnce(&mut Self, &mut Block<'a>) -> Result<()>) -> Result<Block<'a>> {
        let outer = self.scoped.len();
        let mut block = Block { first_value: self.document.types.len(), ..Block::default() };
        let outer_first = std::mem::replace(&mut self.first_value, block.first_value);
        self.nested(|p| fill(p, &mut block))?;
        self.first_value = outer_first;
        for (name, hidden) in self.scoped.drain(outer..).rev() {
            match hidden {
                Some(values) => self.values.insert(name, values),
                None => self.values.remove(name),
            };
        }
        Ok(block)
    }
}
