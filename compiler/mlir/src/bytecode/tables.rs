//! The sections that ops refer to by index: strings, op names, properties, attributes and types.

use xlift_hlo::{Error, Result, ensure};

use super::ops::{self, Schema};
use super::reader::{Reader, damaged};
use super::{MAGIC, VERSION, since};
use crate::ir::{Attribute, MAX_NESTING, Ty};
use crate::text;

mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

pub(super) struct Tables<'a> {
    pub version: u64,
    producer: &'a [u8],
    strings: Vec<&'a [u8]>,
    /// Each op's dialect and name, and its schema if it is known.
    ops: Vec<(&'a str, &'a str, Option<Schema>)>,
    pub properties: Vec<Reader<'a>>,
    attributes: Vec<Entry<'a, Attribute<'a>>>,
    types: Vec<Entry<'a, Ty>>,
    depth: usize,
    deepest: usize,
}

struct Entry<'a, T> {
    source: Source<'a>,
    /// The value, and how deeply it nests.
    decoded: Option<(T, usize)>,
}

#[derive(Clone, Copy)]
struct Source<'a> {
    dialect: &'a str,
    /// Otherwise it is in MLIR's text syntax.
    is_binary: bool,
    data: Reader<'a>,
}

pub(super) fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| damaged("an index is past the end of its table"))
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| damaged("a name is not UTF-8"))
}

impl<'a> Tables<'a> {
    /// Returns the tables and the section that holds the ops.
    pub fn read(bytes: &'a [u8]) -> Result<(Self, Reader<'a>)> {
        let mut file = Reader::new(bytes);
        file.take(MAGIC.len())?;
        let (version, producer) = (file.varint()?, file.until_nul()?);
        ensure!(
            version <= VERSION,
            "this is version {version} of MLIR bytecode, and the newest known is {VERSION}"
        );
        let mut sections = [Reader::default(); section::PROPERTIES + 1];
        while !file.rest().is_empty() {
            let (number, contents) = file.section()?;
            *sections
                .get_mut(usize::from(number))
                .ok_or_else(|| damaged("a section is of no known kind"))? = contents;
        }
        let properties = &mut sections[section::PROPERTIES];
        let mut tables = Self {
            version,
            producer,
            properties: if properties.rest().is_empty() {
                Vec::new()
            } else {
                properties.list(Reader::blob)?
            },
            strings: strings(sections[section::STRINGS])?,
            ops: Vec::new(),
            attributes: Vec::new(),
            types: Vec::new(),
            depth: 0,
            deepest: 0,
        };
        let dialects = tables.read_names(sections[section::DIALECTS])?;
        tables.read_entries(&dialects, sections[section::ENTRY_SIZES], sections[section::ENTRIES])?;
        Ok((tables, sections[section::OPS]))
    }

    /// Reads the names of the ops, and returns those of the dialects.
    fn read_names(&mut self, mut data: Reader<'a>) -> Result<Vec<&'a str>> {
        let (version, strings) = (self.version, &self.strings);
        let name = |data: &mut Reader<'a>, flagged_since| -> Result<_> {
            let (index, flag) =
                if version >= flagged_since { data.flagged()? } else { (data.index()?, false) };
            Ok((utf8(entry(strings, index)?)?, flag))
        };
        let dialects: Vec<&str> = data.list(|data| {
            let (dialect, has_version) = name(data, since::DIALECT_VERSIONS)?;
            if has_version { data.section().map(|_| dialect) } else { Ok(dialect) }
        })?;
        if version >= since::OPTIONAL_LOCATIONS {
            let _op_count = data.varint()?;
        }
        while !data.rest().is_empty() {
            let dialect = *entry(&dialects, data.index()?)?;
            for _ in 0..data.count()? {
                let (op, _is_registered) = name(&mut data, since::PROPERTIES)?;
                self.ops.push((dialect, op, ops::schema(dialect, op, version >= since::PROPERTIES)));
            }
        }
        Ok(dialects)
    }

    fn read_entries(
        &mut self,
        dialects: &[&'a str],
        mut sizes: Reader<'a>,
        mut data: Reader<'a>,
    ) -> Result<()> {
        let (attribute_count, _type_count) = (sizes.count()?, sizes.count()?);
        while !sizes.rest().is_empty() {
            let dialect = *entry(dialects, sizes.index()?)?;
            for _ in 0..sizes.count()? {
                let (len, is_binary) = sizes.flagged()?;
                let source = Source { dialect, is_binary, data: data.take(len)? };
                if self.attributes.len() < attribute_count {
                    self.attributes.push(Entry { source, decoded: None });
                } else {
                    self.types.push(Entry { source, decoded: None });
                }
            }
        }
        Ok(())
    }

    pub fn schema(&self, index: usize) -> Result<Schema> {
        let &(dialect, name, schema) = entry(&self.ops, index)?;
        schema.ok_or_else(|| {
            let (op, producer) = (format!("{dialect}.{name}"), self.producer.escape_ascii());
            let help = match dialect {
                "vhlo" | "sdy" => {
                    format!("xlift reads VHLO {}; write the program for one of those versions", ops::VERSIONS)
                }
                _ => "save the program as text, or as a portable artifact".into(),
            };
            Error::new(format!("the op `{}`, written by {producer}, is not supported", op.escape_debug()))
                .help(help)
        })
    }

    pub fn bytes(&self, data: &mut Reader<'a>) -> Result<&'a [u8]> {
        entry(&self.strings, data.index()?).copied()
    }

    pub fn string(&self, data: &mut Reader<'a>) -> Result<&'a str> {
        utf8(self.bytes(data)?)
    }

    pub fn attribute(&mut self, data: &mut Reader<'a>) -> Result<Attribute<'a>> {
        self.attribute_at(data.index()?)
    }

    pub fn optional_attribute(&mut self, data: &mut Reader<'a>) -> Result<Option<Attribute<'a>>> {
        let (index, is_there) = data.flagged()?;
        is_there.then(|| self.attribute_at(index)).transpose()
    }

    fn attribute_at(&mut self, index: usize) -> Result<Attribute<'a>> {
        self.resolve(|tables| &mut tables.attributes, index, Self::decode_attribute, text::parse_attribute)
    }

    pub fn ty(&mut self, data: &mut Reader<'a>) -> Result<Ty> {
        self.type_at(data.index()?)
    }

    pub fn type_at(&mut self, index: usize) -> Result<Ty> {
        self.resolve(|tables| &mut tables.types, index, Self::decode_type, text::parse_type)
    }

    /// Decodes an entry once. The limit on nesting also catches an entry that refers to itself.
    fn resolve<T: Clone>(
        &mut self,
        table: fn(&mut Self) -> &mut Vec<Entry<'a, T>>,
        index: usize,
        decode: fn(&mut Self, &str, &mut Reader<'a>) -> Result<T>,
        parse: fn(&'a str) -> Result<T>,
    ) -> Result<T> {
        let Entry { source, decoded } = entry(table(self), index)?;
        let (mut source, decoded) = (*source, decoded.clone());
        let height = decoded.as_ref().map_or(1, |(_, height)| *height);
        ensure!(self.depth + height <= MAX_NESTING, "attributes nest more than {MAX_NESTING} deep");
        self.deepest = self.deepest.max(self.depth + height);
        if let Some((value, _)) = decoded {
            return Ok(value);
        }
        self.depth += 1;
        let outer = std::mem::replace(&mut self.deepest, self.depth);
        let value = match source.is_binary {
            true => decode(self, source.dialect, &mut source.data)?,
            false => parse(utf8(source.data.until_nul()?)?)?,
        };
        self.depth -= 1;
        table(self)[index].decoded = Some((value.clone(), self.deepest - self.depth));
        self.deepest = self.deepest.max(outer);
        Ok(value)
    }
}

/// The lengths come first, backwards, and each counts the string's closing NUL.
fn strings(mut data: Reader<'_>) -> Result<Vec<&[u8]>> {
    let lengths: Vec<usize> = data.list(Reader::index)?;
    lengths.into_iter().rev().map(|len| Ok(&data.take(len)?.rest()[..len.saturating_sub(1)])).collect()
}
