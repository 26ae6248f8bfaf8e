//! Prints HLO as StableHLO with Shardy annotations, which xlift reads back and XLA can run.
//!
//! The alternate form, `{:#}`, leaves out the data of large constants.

mod constant;
mod ops;

use std::fmt::{self, Write};
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::{Func, Mesh, Module, Op, Region, Sharding, Type, Value, ValueMap};

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(f, &self.main, [&self.param_shardings, &self.result_shardings], self.devices, true)
    }
}

impl Module {
    /// Prints no [`Op::Assert`], which XLA has no way to run.
    pub fn without_checks(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            print(f, &self.main, [&self.param_shardings, &self.result_shardings], self.devices, false)
        })
    }
}

impl fmt::Display for Func {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(f, self, [&[], &[]], None, true)
    }
}

/// The shardings of a function's parameters and results.
type Ports<'a> = [&'a [Option<Sharding>]; 2];

fn print(
    f: &mut fmt::Formatter<'_>,
    main: &Func,
    ports: Ports<'_>,
    devices: Option<usize>,
    checks: bool,
) -> fmt::Result {
    let mut printer =
        Printer { elides: f.alternate(), checks, devices: devices.unwrap_or(1), ..Printer::default() };
    printer.function("public @main", main, ports)?;
    let mut printed = 0;
    while let Some(&callee) = printer.callees.get(printed) {
        printer.function(&format!("private @f{printed}"), callee, [&[], &[]])?;
        printed += 1;
    }
    f.write_str("module ")?;
    if devices.is_some() || printer.devices > 1 {
        let count = printer.devices;
        write!(f, "attributes {{mhlo.num_partitions = {count} : i32, mhlo.num_replicas = 1 : i32}} ")?;
    }
    f.write_str("{\n")?;
    for (number, mesh) in printer.meshes.iter().enumerate() {
        writeln!(f, "  sdy.mesh @mesh{number} = {mesh}")?;
    }
    writeln!(f, "{}}}", printer.text)
}

#[derive(Default)]
struct Printer<'a> {
    text: String,
    elides: bool,
    checks: bool,
    depth: usize,
    /// How many values the current function has named, in its regions too.
    named: usize,
    channels: usize,
    devices: usize,
    meshes: Vec<Arc<Mesh>>,
    callees: Vec<&'a Region>,
    callee_numbers: FxHashMap<&'a Region, usize>,
}

#[derive(Clone, Copy)]
struct Name(usize);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().join(", ")
}

impl<'a> Printer<'a> {
    fn function(&mut self, title: &str, func: &'a Func, [params, results]: Ports<'_>) -> fmt::Result {
        (self.named, self.depth) = (0, 1);
        let names = self.new_names(func.params().len());
        let mut port = |ty: &Type, sharding: Option<&Option<Sharding>>| match sharding {
            Some(Some(sharding)) => {
                format!("{ty} {{sdy.sharding = #sdy.sharding{}}}", self.sharding(sharding))
            }
            _ => ty.to_string(),
        };
        let params = list(
            func.param_types()
                .enumerate()
                .map(|(i, ty)| format!("{}: {}", names[i], port(ty, params.get(i)))),
        );
        let results = list(func.result_types().enumerate().map(|(i, ty)| port(ty, results.get(i))));
        write!(self.text, "  func.func {title}({params}) -> ({results}) {{")?;
        self.body(func, &names, "return")?;
        self.text.write_str("\n")
    }

    /// Prints a function's nodes, with `args` for its parameters, up to and with the closing brace.
    fn body(&mut self, func: &'a Func, args: &[Name], terminator: &str) -> fmt::Result {
        let mut names = ValueMap::new(func, Name(0));
        func.params().iter().zip(args).for_each(|(&param, &name)| names[param] = name);
        self.depth += 1;
        for node in func.nodes() {
            if !self.checks && matches!(node.op, Op::Assert(_)) {
                continue;
            }
            self.new_line()?;
            let results = self.new_names(node.results.len());
            if !results.is_empty() {
                write!(self.text, "{} = ", list(&results))?;
            }
            node.results.iter().zip(results).for_each(|(&result, name)| names[result] = name);
            self.op(func, node, &node.operands.iter().map(|&operand| names[operand]).collect_vec())?;
        }
        self.new_line()?;
        self.text.write_str(terminator)?;
        if !func.results().is_empty() {
            let results = func.results().iter().map(|&result: &Value| names[result]);
            write!(self.text, " {} : {}", list(results), list(func.result_types()))?;
        }
        self.depth -= 1;
        self.new_line()?;
        self.text.write_str("}")
    }

    /// Names a region's parameters, and returns them with their declarations.
    fn declare(&mut self, region: &Func) -> (Vec<Name>, String) {
        let names = self.new_names(region.params().len());
        let declarations =
            list(names.iter().zip(region.param_types()).map(|(name, ty)| format!("{name}: {ty}")));
        (names, declarations)
    }

    fn new_names(&mut self, count: usize) -> Vec<Name> {
        self.named += count;
        (self.named - count..self.named).map(Name).collect()
    }

    fn new_line(&mut self) -> fmt::Result {
        write!(self.text, "\n{:1$}", "", 2 * self.depth)
    }

    fn callee(&mut self, region: &'a Region) -> usize {
        *self.callee_numbers.entry(region).or_insert_with(|| {
            self.callees.push(region);
            self.callees.len() - 1
        })
    }

    fn sharding(&mut self, sharding: &Sharding) -> String {
        // In a file, an empty mesh means that a tensor has no annotation.
        let everywhere = *sharding.mesh == Mesh::default() && self.devices > 1;
        let mesh = if everywhere { &Mesh::new([("devices", self.devices)]).into() } else { &sharding.mesh };
        self.sharding_on(mesh, sharding)
    }

    fn sharding_on(&mut self, mesh: &Arc<Mesh>, sharding: &Sharding) -> String {
        self.devices = self.devices.max(mesh.size());
        let number = self.meshes.iter().position(|other| other == mesh).unwrap_or_else(|| {
            self.meshes.push(mesh.clone());
            self.meshes.len() - 1
        });
        format!("<@mesh{number}, {sharding}>")
    }
}
