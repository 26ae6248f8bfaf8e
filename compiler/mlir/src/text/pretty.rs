//! The pretty forms of ops that have no region.
//!
//! Nearly all are `name item, item, … {attributes} : types`, where an item is an operand, a value or
//! `key = value`. They differ in a prefix, and in the attribute that each key stands for.

use xlift_hlo::{DType, Result};

use super::{Parser, Types};
use crate::ir::{Attribute, Integers, Operation, Ty, TyKind};
use crate::stablehlo_name;

impl<'a> Parser<'a> {
    /// Reads an op that has `count` named results, and returns their types.
    pub(super) fn pretty(&mut self, op: &mut Operation<'a>, count: usize) -> Result<Types> {
        op.name = match self.at.word().map_err(|_| self.at.expected("an operation"))? {
            "module" => "builtin.module",
            "func" => "func.func",
            "return" => "func.return",
            "call" => "func.call",
            name => name,
        };
        match stablehlo_name(op.name).unwrap_or(op.name) {
            "builtin.module" => self.module(op),
            "func.func" => self.function(op),
            "while" => self.while_loop(op),
            "reduce" => self.reduce(op),
            "composite" => self.composite(op),
            "chlo.scan" => self.scan(op),
            "sdy.manual_computation" | "sdy.named_computation" => self.computation(op),
            "tf_executor.graph" | "tf_executor.island" => self.executor_region(op),
            name => self.plain(op, name, count),
        }
    }

    fn plain(&mut self, op: &mut Operation<'a>, name: &str, count: usize) -> Result<Types> {
        match name {
            "constant" | "chlo.constant" | "arith.constant" => return self.constant(op),
            "func.call" | "custom_call" => {
                let key = if name == "func.call" { "callee" } else { "call_target_name" };
                op.attributes.push(key, Attribute::Symbol(self.symbol()?));
                self.operands_in_parens(op)?;
            }
            "sdy.mesh" => {
                op.attributes.push("sym_name", Attribute::Symbol(self.symbol()?));
                self.at.expect("=")?;
                op.attributes.push("mesh", self.mesh()?);
            }
            "optimization_barrier" => {
                self.optional_entries(op)?;
                if !self.at.eat("()") {
                    self.items_of(op, name)?;
                }
            }
            "chlo.top_k" => self.each("(", ")", |p| p.item(op, name))?,
            "convolution" => {
                self.operands_in_parens(op)?;
                self.items_of(op, name)?;
            }
            _ => {
                self.items_of(op, name)?;
                self.suffix(op, name)?;
            }
        }
        self.optional_entries(op)?;
        let types = if self.at.eat(":") { self.trailing_types(op, count)? } else { Types::new() };
        self.optional_entries(op).map(|()| types)
    }

    fn constant(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        self.optional_entries(op)?;
        let start = self.at.position;
        let (value, ty) = match self.at.peek_word() {
            "dense" => self.at.word().and_then(|_| self.dense())?,
            "" if self.at.peek() != b'#' => self.bare_constant()?,
            _ => {
                let value = self.attribute()?;
                let ty = match &value {
                    Attribute::Resource(ty, _) => ty.clone(),
                    Attribute::Elements(elements) => self.new_type(TyKind::of(&elements.ty)?, start)?,
                    _ => return Err(self.at.error_at(start, "a constant must be a dense tensor")),
                };
                (value, ty)
            }
        };
        op.attributes.push("value", value);
        Ok(Types::from_iter([ty]))
    }

    pub(super) fn items_of(&mut self, op: &mut Operation<'a>, name: &str) -> Result<()> {
        let mut more = self.at.peek() == b'%' || !matches!(self.at.peek_word(), "" | "loc");
        while more {
            self.item(op, name)?;
            more = self.at.eat(",");
        }
        Ok(())
    }

    fn item(&mut self, op: &mut Operation<'a>, name: &str) -> Result<()> {
        if self.at.peek() == b'%' {
            return self.operand().map(|operand| op.operands.push(operand));
        }
        let start = self.at.position;
        let key = self.at.take(self.at.peek_word().len());
        if !self.at.eat("=") {
            self.at.position = start;
            let key = match name {
                "compare" if op.operands.is_empty() => "comparison_direction",
                "compare" => "compare_type",
                _ => "value",
            };
            op.attributes.push(key, self.value(false)?);
            return Ok(());
        }
        match key {
            "batching_dims" => self.pair(op, ["lhs_batching_dimensions", "rhs_batching_dimensions"])?,
            "contracting_dims" => {
                self.pair(op, ["lhs_contracting_dimensions", "rhs_contracting_dimensions"])?
            }
            "dim_numbers" => op.attributes.push("dimension_numbers", self.convolution_layouts()?),
            "window" => self.nested(|p| p.each("{", "}", |p| p.item(op, name)))?,
            "algorithm" if self.at.peek() == b'<' => drop(self.at.group("<")?),
            "format" => {
                self.at.expect("e")?;
                op.attributes.push("exponent_bits", Attribute::Int(self.at.integer()?));
                self.at.expect("m")?;
                op.attributes.push("mantissa_bits", Attribute::Int(self.at.integer()?));
            }
            _ => op.attributes.push(attribute_name(name, key), self.value(false)?),
        }
        Ok(())
    }

    /// `[…] x […]`
    fn pair(&mut self, op: &mut Operation<'a>, [left, right]: [&'a str; 2]) -> Result<()> {
        op.attributes.push(left, self.value(false)?);
        self.at.expect("x")?;
        op.attributes.push(right, self.value(false)?);
        Ok(())
    }

    /// What follows the operands with no comma.
    fn suffix(&mut self, op: &mut Operation<'a>, name: &str) -> Result<()> {
        match name {
            "slice" => {
                let mut lists: [Integers; 3] = Default::default();
                self.each("[", "]", |p| {
                    lists[0].push(p.at.integer()?);
                    p.at.expect(":")?;
                    lists[1].push(p.at.integer()?);
                    lists[2].push(if p.at.eat(":") { p.at.integer()? } else { 1 });
                    Ok(())
                })?;
                for (key, list) in ["start_indices", "limit_indices", "strides"].into_iter().zip(lists) {
                    op.attributes.push(key, Attribute::Ints(list));
                }
            }
            "get_tuple_element" => {
                self.at.expect("[")?;
                op.attributes.push("index", Attribute::Int(self.at.integer()?));
                self.at.expect("]")?;
            }
            "tensor.extract" => self.each("[", "]", |p| p.item(op, name))?,
            "shape.const_shape" => op.attributes.push("shape", self.value(false)?),
            "sdy.sharding_constraint" | "sdy.reshard" => op.attributes.push("sharding", self.sharding()?),
            "sdy.sharding_group" | "sdy.propagation_barrier" => self.item(op, name)?,
            "tf_executor.Enter" => {
                self.at.expect("frame")?;
                op.attributes.push(
                    "frame_name",
                    Attribute::String(self.at.string()?.into_owned().into_bytes().into()),
                );
                if self.at.eat("parallel_iterations") {
                    self.at.integer::<i64>()?;
                }
                op.attributes.push("is_constant", Attribute::Bool(self.at.eat("constant")));
            }
            "tf_executor.NextIteration.Sink" => {
                self.each("[", "]", |p| p.item(op, name))?;
                self.items_of(op, name)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A function type, `types -> types`, or a list that ends with the results' types.
    fn trailing_types(&mut self, op: &Operation<'a>, count: usize) -> Result<Types> {
        if self.at.peek() == b'(' {
            return self.signature(op);
        }
        let start = self.at.position;
        let mut types = self.bare_types()?;
        if self.at.eat("->") || self.at.eat_word("to") {
            self.check_operands(op, &types, start)?;
            return self.result_types();
        }
        match op.name {
            "tensor.dim" => return Ok(Types::from_iter([Ty::new(TyKind::Scalar(DType::I64))?])),
            "tensor.extract" => return Ok(Types::from_iter([types[0].element().clone()])),
            name if name.starts_with("tf_executor.") => return self.executor_results(op, types),
            _ => {}
        }
        if types.len() == op.operands.len() && op.name.ends_with(".return") {
            self.check_operands(op, &types, start)?;
        }
        // An op whose one result has no name is dead, and only its effects matter.
        Ok(types.drain(types.len().saturating_sub(count)..).collect())
    }
}

/// The attribute that a key in an op's pretty form stands for.
fn attribute_name<'a>(op: &str, key: &'a str) -> &'a str {
    match (op, key) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        (_, "dims") => "dimensions",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        (_, "type") => "fft_type",
        (_, "length") => "fft_length",
        (_, "config") => "einsum_config",
        (_, "algorithm") => "rng_algorithm",
        (_, "distribution") => "rng_distribution",
        _ => key,
    }
}
