//! One op at the place where it is imported, with checked access to its parts.

use xlift_hlo::{Builder, DType, Dims, Error, Result, Tensor, Value, Values};

use crate::ir::{Attribute, Block, Dictionary, Document, Integers, Operation, Ty};

#[derive(Clone)]
pub(super) struct Site<'b, 'p, 'a> {
    pub b: &'b Builder,
    pub document: &'p Document<'a>,
    pub op: &'p Operation<'a>,
    /// The op's name, less the dialect if that is StableHLO.
    pub name: &'a str,
    /// The operands' leaves.
    pub operands: Values,
    /// Whether quantized operands and results stand as the floats that they express.
    pub expressed: bool,
}

/// Where an op's attributes are: on the op, or in a structure that one of them holds.
#[derive(Clone, Copy)]
pub(super) struct Fields<'p, 'a> {
    owner: &'a str,
    entries: &'p Dictionary<'a>,
}

impl<'p, 'a> Site<'_, 'p, 'a> {
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::new(problem).context(self.name)
    }

    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.first(N).and_then(|_| {
            self.operands[..].try_into().map_err(|_| self.error(format!("there must be only {N} operands")))
        })
    }

    /// The first `count` operands, and the others.
    pub fn first(&self, count: usize) -> Result<(&[Value], &[Value])> {
        let problem = || self.error(format!("there must be {count} operands, not {}", self.operands.len()));
        self.operands.split_at_checked(count).ok_or_else(problem)
    }

    /// The declared type of an operand.
    pub fn operand_ty(&self, index: usize) -> Result<&'p Ty> {
        let operand = self.op.operands.get(index).ok_or_else(|| self.error("an operand is missing"))?;
        Ok(self.document.ty(*operand))
    }

    /// The declared type of a result.
    pub fn result_ty(&self, index: usize) -> Result<&'p Ty> {
        let result = self.op.results.get(index).ok_or_else(|| self.error("a result is missing"))?;
        Ok(self.document.ty(*result))
    }

    pub fn result_dtype(&self) -> Result<DType> {
        let ty = self.result_ty(0)?;
        ty.quantization().filter(|_| self.expressed).map_or_else(|| ty.dtype(), |q| Ok(q.expressed))
    }

    pub fn result_dims(&self) -> Result<Dims> {
        Ok(self.result_ty(0)?.to_static().map_err(|error| error.context(self.name))?.dims)
    }

    pub fn region(&self, index: usize) -> Result<&'p Block<'a>> {
        self.op.regions.get(index).ok_or_else(|| self.error("a region is missing"))
    }

    pub fn fields(&self) -> Fields<'p, 'a> {
        Fields { owner: self.name, entries: &self.op.attributes }
    }

    /// The fields of the structure under `name`. Without one they are on the op, as in bytecode.
    pub fn structure(&self, name: &str) -> Fields<'p, 'a> {
        let entries = self.get(name).and_then(Attribute::as_dictionary).unwrap_or(&self.op.attributes);
        Fields { owner: self.name, entries }
    }

    pub fn get(&self, name: &str) -> Option<&'p Attribute<'a>> {
        self.op.attributes.get(name)
    }

    pub fn text(&self, name: &str) -> Result<&'p str> {
        self.fields().required(name, "a name", Attribute::as_str)
    }

    /// The case of an enum.
    pub fn choice<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.fields().required(name, "a known case", |attribute| parse(attribute.as_str()?))
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.fields().size(name)
    }

    pub fn dims(&self, name: &str) -> Result<Dims> {
        self.fields().dims(name)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name).and_then(Attribute::as_bool).unwrap_or(false)
    }

    /// The contents of an operand that decides a shape.
    pub fn known(&self, value: Value) -> Result<Integers> {
        let known = self.b.evaluate(value).as_ref().and_then(Tensor::to_integers);
        known.map(Integers::from_vec).ok_or_else(|| {
            self.error("a shape here depends on data that is known only at run time")
                .help("compute shapes from constants and the inputs' dimensions")
        })
    }

    pub fn known_sizes(&self, value: Value) -> Result<Dims> {
        self.sizes(&self.known(value)?)
    }

    pub fn sizes(&self, integers: &[i64]) -> Result<Dims> {
        naturals(integers).ok_or_else(|| self.error(format!("{integers:?} must not be negative")))
    }
}

impl<'p, 'a> Fields<'p, 'a> {
    pub fn get(&self, name: &str) -> Option<&'p Attribute<'a>> {
        self.entries.get(name)
    }

    pub fn optional<T>(
        &self,
        name: &str,
        kind: &str,
        read: impl Fn(&'p Attribute<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Error::new(format!("the attribute `{name}` must be {kind}")).context(self.owner);
        self.get(name).map(|attribute| read(attribute).ok_or_else(wrong)).transpose()
    }

    pub fn required<T>(
        &self,
        name: &str,
        kind: &str,
        read: impl Fn(&'p Attribute<'a>) -> Option<T>,
    ) -> Result<T> {
        let missing = || Error::new(format!("the attribute `{name}` is missing")).context(self.owner);
        self.optional(name, kind, read)?.ok_or_else(missing)
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.required(name, NATURAL, natural)
    }

    pub fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        Ok(self.optional(name, NATURAL, natural)?.unwrap_or(default))
    }

    /// A list of integers, which is empty if it is left out.
    pub fn ints(&self, name: &str) -> Result<Integers> {
        Ok(self.optional(name, "a list of integers", Attribute::as_ints)?.unwrap_or_default())
    }

    /// A list of sizes or dimension numbers, which is empty if it is left out.
    pub fn dims(&self, name: &str) -> Result<Dims> {
        let read = |attribute: &Attribute<'_>| naturals(&attribute.as_ints()?);
        Ok(self.optional(name, "a list of integers, none negative", read)?.unwrap_or_default())
    }
}

const NATURAL: &str = "an integer that is not negative";

fn natural(attribute: &Attribute<'_>) -> Option<usize> {
    attribute.as_int()?.try_into().ok()
}

fn naturals(integers: &[i64]) -> Option<Dims> {
    integers.iter().map(|&x| x.try_into().ok()).collect()
}
