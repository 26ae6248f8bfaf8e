//! Functions as text, for debugging and tests.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Carried, Control, Elem, Format, Function, Mem, Op, Symbol, Ty, Value};

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&lowercase(self.elem))?;
        if self.is_vector() { write!(f, "x{}", self.lanes()) } else { Ok(()) }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let params = self.params.iter().map(|&param| format!("{}: {}", self.show(param), param.ty()));
        writeln!(f, "fn {}({}) {{", self.name, params.format(", "))?;
        let mut depth = 1;
        for &value in &self.order {
            let op = self.op(value);
            depth -= usize::from(matches!(op, Op::Middle(_) | Op::End(_)));
            writeln!(f, "{:indent$}{}", "", self.line(value).trim_end(), indent = 2 * depth)?;
            depth += usize::from(matches!(op, Op::Begin(_) | Op::Middle(_)));
        }
        writeln!(f, "}}")
    }
}

impl Function {
    fn line(&self, value: Value) -> String {
        let inst = self.inst(value);
        let name = match inst.op {
            Op::Begin(region) | Op::Middle(region) | Op::End(region) => return self.marker(inst.op, region),
            Op::Unary(op) => lowercase(op),
            Op::Binary(op) => lowercase(op),
            Op::Compare(cond) => lowercase(cond),
            Op::MulAdd { exact } => if exact { "fma" } else { "mul_add" }.into(),
            Op::Convert { signed } => if signed { "convert" } else { "convert_unsigned" }.into(),
            Op::Shuffle(list) => format!("shuffle{:?}", self.list(list)),
            Op::Load(mem, offset) => format!("load{}{offset:+}", suffix(mem)),
            Op::Store(mem, offset) => format!("store{}{offset:+}", suffix(mem)),
            Op::Gather(mem) => format!("gather{}", suffix(mem)),
            Op::Address(Symbol::Func(id)) => format!("address fn{}", id.index()),
            Op::Address(Symbol::Data(id)) => format!("address data{}", id.index()),
            Op::Call(id) => format!("call fn{}", id.index()),
            Op::CallIndirect { .. } => "call".into(),
            op => lowercase(op),
        };
        let args = inst.args.iter().map(|&arg| self.show(arg)).join(", ");
        match inst.op {
            Op::Store(..) | Op::Prefetch(_) | Op::Return => format!("{name} {args}"),
            _ => format!("{}: {} = {name} {args}", self.show(value), inst.ty),
        }
    }

    fn marker(&self, op: Op, region: u32) -> String {
        let region = self.region(region);
        let assign = |pair: fn(&Carried) -> (Value, Value)| {
            let pairs = region.carried.iter().map(pair);
            pairs.map(|(to, from)| format!("{} = {}", self.show(to), self.show(from))).join(", ")
        };
        let first = assign(|carried| (carried.param, carried.first));
        match (op, region.control) {
            (Op::Begin(_), Control::For { index, lo, hi, step }) => {
                let [index, lo, hi] = [index, lo, hi].map(|value| self.show(value));
                format!("for {index} in {lo}..{hi} by {step} {{ {first}")
            }
            (Op::Begin(_), Control::While { .. }) => format!("loop {{ {first}"),
            (Op::Begin(_), Control::If { cond }) => format!("if {} {{", self.show(cond)),
            (Op::Middle(_), Control::While { cond }) => format!("}} while {} {{", self.show(cond)),
            (Op::Middle(_), _) => format!("{first} }} else {{"),
            _ => format!("}} {}", assign(|carried| (carried.result, carried.second))),
        }
    }

    fn show(&self, value: Value) -> String {
        let number = |bits: u64| match value.elem() {
            Elem::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Elem::F64 => format!("{:?}", f64::from_bits(bits)),
            elem => elem.signed(bits).to_string(),
        };
        match self.op(value) {
            Op::Const(bits) => number(bits),
            Op::Lanes(list) => format!("[{}]", self.list(list).iter().map(|&bits| number(bits)).join(", ")),
            _ => format!("v{}", value.index()),
        }
    }
}

fn suffix(mem: Mem) -> String {
    let mut text = String::new();
    if mem.format != Format::Native {
        text += &format!(".{}", lowercase(mem.format));
    }
    if usize::from(mem.count) < mem.ty.lanes() {
        text += &format!(".first{}", mem.count);
    }
    text
}

fn lowercase(name: impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}
