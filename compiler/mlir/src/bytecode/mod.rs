//! Reads MLIR bytecode: portable StableHLO, which is in the VHLO and Shardy dialects, and plain StableHLO if
//! its container is old enough to name every attribute.
//!
//! Ops come out under their StableHLO names, with the fields of structures such as dimension numbers
//! directly on the op. Attributes and types are decoded when first used, so locations never are.

mod artifact;
mod attributes;
mod ops;
mod reader;
mod stablehlo;
mod tables;
mod types;

use xlift_hlo::{Error, Origin, Result, ensure};

pub(crate) use self::artifact::Artifact;
use self::ops::Schema;
use self::reader::{Reader, damaged};
use self::tables::{Tables, entry};
use crate::ir::{Attribute, Block, Document, MAX_NESTING, Operation, ValueId};

const MAGIC: &[u8] = b"ML\xefR";

/// The newest version of the container format.
const VERSION: u64 = 6;

/// The versions that changed the format.
mod since {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const NESTED_SECTIONS: u64 = 2;
    pub const USE_LIST_ORDERS: u64 = 3;
    pub const OPTIONAL_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
}

/// The parts that an op may have.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LIST_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

pub(crate) fn is_bytecode(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub(crate) fn parse<'a>(name: &str, bytes: &'a [u8]) -> Result<Document<'a>> {
    let read = || {
        let (tables, mut code) = Tables::read(bytes)?;
        let mut decoder = Decoder {
            tables,
            document: Document::new(name),
            values: Vec::new(),
            base: 0,
            depth: 0,
            spare_attributes: 64 * bytes.len(),
        };
        decoder.document.ops = decoder.block(&mut code, &mut 0)?.ops;
        Ok(decoder.document)
    };
    read().map_err(|error: Error| error.at(&Origin::named(name)))
}

struct Decoder<'a> {
    tables: Tables<'a>,
    document: Document<'a>,
    /// A slot for every value of each enclosing region, filled as they are defined.
    values: Vec<Option<ValueId>>,
    /// The slot that is number 0 in the innermost isolated region.
    base: usize,
    depth: usize,
    /// Ops share dictionaries, so a small file could otherwise make each of many ops copy a large one.
    spare_attributes: usize,
}

impl<'a> Decoder<'a> {
    fn regions(&mut self, code: &mut Reader<'a>) -> Result<Vec<Block<'a>>> {
        ensure!(self.depth < MAX_NESTING, "regions nest more than {MAX_NESTING} deep");
        let (count, isolated) = code.flagged()?;
        let mut section;
        let code = if isolated && self.tables.version >= since::NESTED_SECTIONS {
            section = code.section()?.1;
            &mut section
        } else {
            code
        };
        let (outer_base, first) = (self.base, self.values.len());
        self.base = if isolated { first } else { outer_base };
        self.depth += 1;
        let mut blocks = Vec::new();
        for _ in 0..count {
            let block_count = code.index()?;
            ensure!(block_count <= 1, "a region must have only one block");
            if block_count == 1 {
                self.values.resize(first + code.count()?, None);
                blocks.push(self.block(code, &mut { first })?);
                self.values.truncate(first);
            }
        }
        (self.base, self.depth) = (outer_base, self.depth - 1);
        Ok(blocks)
    }

    /// `next` is the slot of the next value that the block defines.
    fn block(&mut self, code: &mut Reader<'a>, next: &mut usize) -> Result<Block<'a>> {
        let mut block = Block { first_value: self.document.types.len(), ..Block::default() };
        let (op_count, has_params) = code.flagged()?;
        if has_params {
            let optional = self.tables.version >= since::OPTIONAL_LOCATIONS;
            block.params = code.list(|code| {
                let (ty, has_location) = if optional { code.flagged()? } else { (code.index()?, true) };
                if has_location {
                    code.varint()?;
                }
                self.define(ty, next)
            })?;
            if self.tables.version >= since::USE_LIST_ORDERS && code.byte()? != 0 {
                skip_use_list_orders(code, block.params.len())?;
            }
        }
        for _ in 0..op_count {
            block.ops.push(self.operation(code, next)?);
        }
        Ok(block)
    }

    fn operation(&mut self, code: &mut Reader<'a>, next: &mut usize) -> Result<Operation<'a>> {
        let (schema, parts) = (self.tables.schema(code.index()?)?, code.byte()?);
        let _location = code.varint()?;
        let mut op = Operation { name: schema.name, ..Operation::default() };
        self.attributes(code, parts, schema, &mut op)?;
        let types: smallvec::SmallVec<usize, 4> =
            if parts & has::RESULTS != 0 { code.list(Reader::index)? } else { Default::default() };
        if parts & has::OPERANDS != 0 {
            op.operands = code.list(|code| {
                let slot = entry(&self.values[self.base..], code.index()?)?;
                slot.ok_or_else(|| damaged("a value is used before it is defined"))
            })?;
        }
        ensure!(parts & has::SUCCESSORS == 0, "{} cannot branch to another block", op.name);
        if parts & has::USE_LIST_ORDERS != 0 {
            skip_use_list_orders(code, types.len())?;
        }
        if parts & has::REGIONS != 0 {
            op.regions = self.regions(code)?;
        }
        op.results = types.into_iter().map(|ty| self.define(ty, next)).collect::<Result<_>>()?;
        Ok(op)
    }

    fn attributes(
        &mut self,
        code: &mut Reader<'a>,
        parts: u8,
        schema: Schema,
        op: &mut Operation<'a>,
    ) -> Result<()> {
        // VHLO writes an attribute that is left out as the type `none`.
        let mut add = |name, value: Attribute<'a>| {
            if !value.as_type().is_some_and(types::is_none) {
                op.attributes.push(name, value);
            }
        };
        if parts & has::ATTRIBUTES != 0 {
            let dictionary = self.tables.attribute(code)?;
            for (name, value) in dictionary.as_dictionary().iter().flat_map(|entries| entries.iter()) {
                self.spare_attributes = self
                    .spare_attributes
                    .checked_sub(1)
                    .ok_or_else(|| damaged("ops have too many attributes"))?;
                add(name, value.clone());
            }
        }
        if parts & has::PROPERTIES != 0 {
            let mut properties = *entry(&self.tables.properties, code.index()?)?;
            for name in schema.properties.split_whitespace() {
                match name.strip_suffix('?') {
                    Some(name) => self
                        .tables
                        .optional_attribute(&mut properties)?
                        .into_iter()
                        .for_each(|value| add(name, value)),
                    None if name == "_" => drop(properties.varint()?),
                    None => add(name, self.tables.attribute(&mut properties)?),
                }
            }
        }
        Ok(())
    }

    fn define(&mut self, ty: usize, next: &mut usize) -> Result<ValueId> {
        let value = self.document.new_value(self.tables.type_at(ty)?);
        *self.values.get_mut(*next).ok_or_else(|| damaged("a region has more values than it says"))? =
            Some(value);
        *next += 1;
        Ok(value)
    }
}

/// The order of each value's uses has no meaning.
fn skip_use_list_orders(code: &mut Reader<'_>, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { code.count()? } else { 1 } {
        if values > 1 {
            code.varint()?;
        }
        for _ in 0..code.flagged()?.0 {
            code.varint()?;
        }
    }
    Ok(())
}
