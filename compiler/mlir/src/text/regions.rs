//! The pretty forms of ops that have regions.

use xlift_hlo::Result;

use super::{Parser, Types};
use crate::ir::{Attribute, Dictionary, Operation, Ty, TyKind, ValueIds};

impl<'a> Parser<'a> {
    pub(super) fn module(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        if self.at.peek() == b'@' {
            op.attributes.push("sym_name", Attribute::Symbol(self.symbol()?));
        }
        self.keyword_entries(op)?;
        op.regions.push(self.region(&[])?);
        Ok(Types::new())
    }

    fn keyword_entries(&mut self, op: &mut Operation<'a>) -> Result<()> {
        if self.at.eat_word("attributes") { self.entries(&mut op.attributes) } else { Ok(()) }
    }

    pub(super) fn function(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        let params = self.function_header(op)?;
        if self.at.peek() == b'{' {
            op.regions.push(self.region(&params)?);
        }
        Ok(Types::new())
    }

    fn function_header(&mut self, op: &mut Operation<'a>) -> Result<Vec<(&'a str, Ty)>> {
        let start = self.at.position;
        if self.at.peek() != b'@' {
            op.attributes.push("sym_visibility", Attribute::Word(self.at.word()?));
        }
        op.attributes.push("sym_name", Attribute::Symbol(self.symbol()?));
        let (params, param_attributes): (Vec<_>, Vec<_>) = self.list("(", ")", Self::port)?;
        let (mut results, mut result_attributes) = (Vec::new(), Vec::new());
        if self.at.eat("->") {
            if self.at.peek() == b'(' {
                (results, result_attributes) = self.list("(", ")", Self::port)?;
            } else {
                results.push(("", self.ty()?));
            }
        }
        let types = |ports: &[(&str, Ty)]| ports.iter().map(|(_, ty)| ty.clone()).collect();
        let ty =
            self.new_type(TyKind::Function { params: types(&params), results: types(&results) }, start)?;
        op.attributes.push("function_type", Attribute::Type(ty));
        op.attributes.push("arg_attrs", Attribute::Array(param_attributes.into()));
        op.attributes.push("res_attrs", Attribute::Array(result_attributes.into()));
        self.keyword_entries(op)?;
        Ok(params)
    }

    /// `%name: type {attributes}`, where only the type must be there.
    fn port(&mut self) -> Result<((&'a str, Ty), Attribute<'a>)> {
        let port = if self.at.peek() == b'%' { self.param()? } else { ("", self.ty()?) };
        let attributes = if self.at.peek() == b'{' { self.dictionary()? } else { Dictionary::default() };
        self.location()?;
        Ok((port, attributes.into()))
    }

    /// `(%state = %start, …) : types attributes {…} cond {…} do {…}`
    pub(super) fn while_loop(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        let names: Vec<_> = self.list("(", ")", |p| {
            let name = p.at.sigil_name(b'%')?;
            p.at.expect("=")?;
            op.operands.push(p.operand()?);
            Ok(name)
        })?;
        let start = self.at.position;
        let types = if self.at.eat(":") { self.bare_types()? } else { Types::new() };
        self.check_operands(op, &types, start)?;
        self.keyword_entries(op)?;
        let params: Vec<_> = names.into_iter().zip(types.iter().cloned()).collect();
        for keyword in ["cond", "do"] {
            self.at.expect_word(keyword)?;
            op.regions.push(self.region(&params)?);
        }
        Ok(types)
    }

    /// `(%x init: %start), … [applies op] across dimensions = […] : type [reducer(%a: t, %b: t) … {…}]`
    pub(super) fn reduce(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        let mut starts = ValueIds::new();
        while self.at.eat("(") {
            op.operands.push(self.operand()?);
            self.at.expect_word("init")?;
            self.at.expect(":")?;
            starts.push(self.operand()?);
            self.at.expect(")")?;
            self.at.eat(",");
        }
        op.operands.extend(&starts);
        let applies = if self.at.eat_word("applies") { Some(self.at.word()?) } else { None };
        self.at.expect_word("across")?;
        self.items_of(op, "reduce")?;
        let results = self.entries_and_signature(op)?;
        let block = if let (Some(name), &[start]) = (applies, &starts[..]) {
            let ty = self.document.ty(start).clone();
            self.scope(|p, block| {
                let [a, b, result] = [(); 3].map(|()| p.document.new_value(ty.clone()));
                let place = Operation { line: op.line, column: op.column, ..Operation::default() };
                block.params.extend([a, b]);
                let (operands, results) = (block.params.clone(), smallvec::SmallVec::from([result]));
                block.ops = vec![
                    Operation { name, operands, results: results.clone(), ..place.clone() },
                    Operation { name: "stablehlo.return", operands: results, ..place },
                ];
                Ok(())
            })?
        } else {
            self.at.expect_word("reducer")?;
            let (mut totals, mut elements) = (Vec::new(), Vec::new());
            while self.at.eat("(") {
                totals.push(self.param()?);
                self.at.expect(",")?;
                elements.push(self.param()?);
                self.at.expect(")")?;
            }
            self.region(&[totals, elements].concat())?
        };
        op.regions.push(block);
        Ok(results)
    }

    fn entries_and_signature(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        self.optional_entries(op)?;
        self.at.expect(":")?;
        self.signature(op)
    }

    /// `"name" operands (regions) {attributes} : type`
    pub(super) fn composite(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        op.attributes.push("name", Attribute::String(self.at.bytes()?));
        self.items_of(op, "composite")?;
        self.optional_regions(op)?;
        self.entries_and_signature(op)
    }

    /// `(inputs) inits(starts) dimension=0 attributes {…} {…} : type`
    pub(super) fn scan(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        self.operands_in_parens(op)?;
        let inputs = op.operands.len() as i64;
        self.at.expect_word("inits")?;
        self.operands_in_parens(op)?;
        let sizes = [inputs, op.operands.len() as i64 - inputs];
        op.attributes.push("operandSegmentSizes", Attribute::Ints(sizes[..].into()));
        self.items_of(op, "chlo.scan")?;
        self.keyword_entries(op)?;
        op.regions.push(self.region(&[])?);
        self.entries_and_signature(op)
    }

    /// `<"name">(operands) in_shardings=[…] out_shardings=[…] manual_axes={…} (params) {…} : type`
    pub(super) fn computation(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        if self.at.peek() == b'<' {
            self.at.group("<")?;
        }
        self.operands_in_parens(op)?;
        while self.at.peek() != b'(' {
            let key = self.at.word()?;
            self.at.expect("=")?;
            op.attributes
                .push(key, if key == "manual_axes" { self.axis_names()? } else { self.shardings()? });
        }
        let params: Vec<_> = self.list("(", ")", Self::param)?;
        op.regions.push(self.region(&params)?);
        self.entries_and_signature(op)
    }

    /// TensorFlow's `graph {…}`, `island(controls) {…}` and `island(controls) wraps op`.
    pub(super) fn executor_region(&mut self, op: &mut Operation<'a>) -> Result<Types> {
        if self.at.peek() == b'(' {
            self.operands_in_parens(op)?;
        }
        let block = if self.at.eat_word("wraps") {
            self.scope(|p, block| {
                let wrapped = p.operation()?;
                let operands = wrapped.results.clone();
                block.ops =
                    vec![wrapped, Operation { name: "tf_executor.yield", operands, ..Operation::default() }];
                Ok(())
            })?
        } else {
            self.region(&[])?
        };
        let control = self.executor_type("control")?;
        let returned = block.ops.last().into_iter().flat_map(|last| &last.operands);
        let mut types: Types =
            returned.map(|&x| self.document.ty(x).clone()).filter(|ty| *ty != control).collect();
        if op.name == "tf_executor.island" {
            types.push(control);
        }
        op.regions.push(block);
        self.optional_entries(op)?;
        Ok(types)
    }

    /// The results of one of TensorFlow's control flow ops, whose short form names only the type of its data.
    pub(super) fn executor_results(&mut self, op: &Operation<'a>, written: Types) -> Result<Types> {
        let data = written[0].clone();
        let mut types = match op.name.trim_start_matches("tf_executor.") {
            "fetch" | "yield" | "NextIteration.Sink" => return Ok(Types::new()),
            "Switch" => [data.clone(), data].into(),
            "Merge" => {
                let index = TyKind::of(&xlift_hlo::Type::scalar(xlift_hlo::DType::I32))?;
                Types::from_iter([data, Ty::new(index)?])
            }
            "NextIteration.Source" => Types::from_iter([data, self.executor_type("token")?]),
            _ => [data].into(),
        };
        types.push(self.executor_type("control")?);
        Ok(types)
    }

    fn executor_type(&self, name: &str) -> Result<Ty> {
        Ty::new(TyKind::Opaque(format!("!tf_executor.{name}")))
    }
}
