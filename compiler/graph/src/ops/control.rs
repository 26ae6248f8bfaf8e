//! Calls, branches, loops and checks.
//!
//! An HLO region sees only its parameters, so whatever a branch or a loop uses from outside, variables
//! included, is passed in, and the variables that it writes are passed out.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{Builder, DType, Op, Region, Result, Tensor, Type, Unary, Value, Values, bail, ensure};

use super::{Counted, Data, Named, OnePerInput, OpDef, Rule, Single, any, define, effect, one};
use crate::lower::{Call, Closure, Scope};
use crate::{Callee, Datum, Function, Node, Output, tensors_of};

pub(super) const OPS: &[OpDef] = &[
    any("PartitionedCall StatefulPartitionedCall", Counted("Tout"), |c| {
        c.call(c.callee("f")?, c.inputs.to_vec())
    }),
    any("If StatelessIf Case StatelessCase", Counted("Tout"), branch),
    any("While StatelessWhile", OnePerInput, repeat),
    define("Switch", Named("output_false output_true"), Rule::Steering),
    define("Merge", Named("output value_index"), Rule::Steering),
    define("Enter Exit NextIteration LoopCond", Single, Rule::Steering),
    define("ControlTrigger", Named(""), Rule::Steering),
    effect("NoOp", |_| Ok(())),
    one("ToBool", |c| truth(c, c.arg(0)?)),
    one("FakeParam", |c| {
        c.full(&Type::new(c.attr("dtype")?, &c.attr::<crate::Shape>("shape")?.fixed().unwrap_or_default()), 0)
    }),
    one("DeviceIndex", |c| {
        let devices = c.attr::<Vec<&str>>("device_names")?;
        Ok(c.scalar(DType::I32, devices.iter().position(|&name| name == "CPU").unwrap_or(devices.len())))
    }),
    effect("Assert", |c| {
        let texts =
            c.inputs.iter().filter_map(|input| if let Datum::Text(text) = input { Some(text) } else { None });
        c.require(c.arg(0)?, &format!("assertion failed: {}", texts.format(" ")))
    }),
    one("CheckNumerics CheckNumericsV2", |c| {
        let (x, parts) = (c.arg(0)?, [c.attr_or("message", "")?, "the tensor holds a NaN or an infinity"]);
        c.require(c.unary(Unary::IsFinite, x)?, &parts.iter().filter(|part| !part.is_empty()).join(": "))
            .map(|()| x)
    }),
];

/// A node's functions, by name.
pub enum Control<'a> {
    /// The first input chooses a branch, which takes the other inputs.
    Branches(Vec<&'a str>),
    Loop {
        cond: &'a str,
        body: &'a str,
    },
}

impl<'a> Control<'a> {
    /// `None` unless the node is an `If`, a `Case` or a `While`.
    pub fn of(node: &'a Node) -> Result<Option<Self>> {
        let name = |attr| node.attrs.require::<Callee>(attr).map(|callee| callee.0);
        Ok(Some(match node.op.trim_start_matches("Stateless") {
            "If" => Self::Branches(vec![name("else_branch")?, name("then_branch")?]),
            "Case" => {
                Self::Branches(node.attrs.require::<Vec<Callee>>("branches")?.iter().map(|f| f.0).collect())
            }
            "While" => Self::Loop { cond: name("cond")?, body: name("body")? },
            _ => return Ok(None),
        }))
    }

    /// A scalar is true unless it is zero, and any other tensor unless it is empty.
    pub fn is_true(condition: &Tensor) -> bool {
        if condition.dims().is_empty() {
            condition.get(0).to_f64() != 0.0
        } else {
            condition.ty().count() > 0
        }
    }

    /// The branch that an `If` or a `Case` takes. An index out of range takes the last.
    pub fn choose<T: Copy>(node: &Node, selector: &Tensor, branches: &[T]) -> Result<T> {
        let index = match selector.numbers().exactly_one() {
            _ if node.op.ends_with("If") => Self::is_true(selector).into(),
            Ok(index) => usize::try_from(index.to_f64() as i64).unwrap_or(usize::MAX),
            Err(_) => bail!("the index of a Case must be a scalar"),
        };
        let Some(&branch) = branches.get(index).or(branches.last()) else { bail!("there are no branches") };
        Ok(branch)
    }
}

fn truth(b: &Builder, x: Value) -> Result<Value> {
    if b.rank(x) == 0 { b.convert(x, DType::Bool) } else { Ok(b.scalar(DType::Bool, b.ty(x).count() > 0)) }
}

fn types_of(b: &Builder, data: &[Datum<Value>]) -> Vec<Datum<Type>> {
    data.iter().map(|datum| datum.map(&mut |&x| b.ty(x))).collect()
}

/// Gives each tensor of `data` the next of `values`.
fn refill<T>(data: &[Datum<T>], values: &mut impl Iterator<Item = Value>) -> Data {
    data.iter()
        .map(|datum| datum.map(&mut |_| values.next().expect("there is a value for each tensor")))
        .collect()
}

/// Regions that all take the same parameters: the first `state` of each closure, and then every capture.
/// `results` picks what each returns, given its number, its parameters and what its closure gave.
fn regions(
    c: &Call<'_>,
    closures: &[Closure],
    state: &[Value],
    results: impl Fn(usize, &[Value], Values) -> Values,
) -> Result<(Vec<Region>, Vec<Value>)> {
    let captures =
        closures.iter().flat_map(|closure| closure.captures.iter().copied()).unique().collect_vec();
    let places: rustc_hash::FxHashMap<_, _> = captures.iter().copied().zip(state.len()..).collect();
    let operands = [state, &captures].concat();
    let region = |(i, closure): (usize, &Closure)| {
        c.region(operands.iter().map(|&x| c.ty(x)), |b, params| {
            let args =
                (0..state.len()).chain(closure.captures.iter().map(|x| places[x])).map(|place| params[place]);
            Ok(results(i, params, b.inline(&closure.func, &args.collect_vec())?))
        })
    };
    Ok((closures.iter().enumerate().map(region).try_collect()?, operands))
}

fn branch(c: &Call<'_>) -> Result<Data> {
    let Some(Control::Branches(names)) = Control::of(c.node)? else { bail!("the node has no branches") };
    let functions: Vec<_> = names.iter().map(|name| c.environment().library.get(name)).try_collect()?;
    let (selector, args) = (c.arg(0)?, &c.inputs[1..]);
    if let Some(selector) = c.evaluate(selector) {
        return c.call(Control::choose(c.node, &selector, &functions)?, args.to_vec());
    }
    let scopes = functions.iter().map(|_| c.nested()).collect_vec();
    let lower = |(scope, function): (&Scope<'_>, &&Function)| {
        scope.call(function, args.iter().map(|arg| arg.map(&mut |&x| scope.capture(x))).collect())
    };
    let results: Vec<_> = scopes.iter().zip(&functions).map(lower).try_collect()?;
    let types =
        scopes.iter().zip(&results).map(|(scope, results)| types_of(scope, results)).all_equal_value();
    let Ok(types) = types else { bail!("the branches give results of different shapes") };

    let written = scopes.iter().flat_map(|scope| scope.written()).map(|entry| entry.0).unique().collect_vec();
    let close = |(scope, results): (Scope<'_>, Data)| {
        let values: Vec<_> = written.iter().map(|name| scope.read(name)).try_collect()?;
        Ok(scope.close(&[tensors_of(&results), values].concat()))
    };
    let closures = scopes.into_iter().zip(results).map(close).collect::<Result<Vec<_>>>()?;
    let (regions, operands) = regions(c, &closures, &[], |_, _, results| results)?;
    let index =
        c.convert(if c.node.op.ends_with("If") { truth(c, selector)? } else { selector }, DType::I32)?;
    let mut values = c.push(Op::Case(regions), &[&[index], &operands[..]].concat())?.into_iter();
    let results = refill(&types, &mut values);
    written.iter().zip(values).for_each(|(name, value)| c.write(name, value));
    Ok(results)
}

/// A loop's state: the arguments that its body changes, and the variables that it writes.
struct State<'a> {
    c: &'a Call<'a>,
    args: Data,
    varying: Vec<usize>,
    variables: Vec<Arc<str>>,
}

impl<'a> State<'a> {
    fn changing(&self, data: &[Datum<Value>]) -> Data {
        self.varying.iter().map(|&i| data[i].clone()).collect()
    }

    fn values(&self, scope: &Scope<'_>, data: &[Datum<Value>]) -> Result<Vec<Value>> {
        let variables = self.variables.iter().map(|name| scope.read(name));
        tensors_of(&self.changing(data)).into_iter().map(Ok).chain(variables).collect()
    }

    /// Gives the state these values in `scope`, and returns the changed arguments along with the others.
    fn with(&self, scope: &Scope<'_>, values: &[Value], other: impl Fn(Value) -> Value) -> Data {
        let mut values = values.iter().copied();
        let mut changed = self.varying.iter().zip(refill(&self.changing(&self.args), &mut values)).peekable();
        self.variables.iter().zip(values).for_each(|(name, value)| scope.write(name, value));
        let arg = |(i, arg): (usize, &Datum<Value>)| match changed.next_if(|entry| *entry.0 == i) {
            Some((_, changed)) => changed,
            None => arg.map(&mut |&x| other(x)),
        };
        self.args.iter().enumerate().map(arg).collect()
    }

    /// Lowers the condition or the body in a scope of its own.
    fn enter(&self, function: &Function) -> Result<(Scope<'a>, Data)> {
        let scope = self.c.scope.nested();
        let params =
            self.values(self.c, &self.args)?.into_iter().map(|x| scope.varying(self.c.ty(x))).collect_vec();
        let results = scope.call(function, self.with(&scope, &params, |x| scope.capture(x)))?;
        Ok((scope, results))
    }

    /// Adds what lowering the body showed: further variables, and the shapes of lists that start unwritten.
    fn learn(&mut self, body: &Scope<'_>, results: &[Datum<Value>]) -> Result<bool> {
        let written = body.written().into_iter().map(|entry| entry.0).collect_vec();
        let mut learned = written != self.variables;
        self.variables = written;
        for &i in &self.varying {
            if let (Datum::List(start), Datum::List(next)) = (&mut self.args[i], &results[i])
                && let (None, Some(buffer)) = (start.buffer, next.buffer)
            {
                let dims = [&[start.capacity], &body.dims(buffer)[1..]].concat();
                start.buffer = Some(self.c.full(&Type::new(start.dtype, &dims), 0)?);
                start.element = next.element.clone();
                learned = true;
            }
        }
        Ok(learned)
    }
}

fn repeat(c: &Call<'_>) -> Result<Data> {
    let (cond, body) = (c.callee("cond")?, c.callee("body")?);
    ensure!(body.results.len() == c.inputs.len(), "the body must return one value for each input");
    let varying =
        (0..c.inputs.len()).filter(|&i| body.graph.through_identities(body.results[i]) != Output::first(i));
    let mut state = State { c, args: c.inputs.to_vec(), varying: varying.collect(), variables: Vec::new() };
    let (body, results) = loop {
        let (scope, results) = state.enter(body)?;
        if !state.learn(&scope, &results)? {
            break (scope, results);
        }
    };
    let same = types_of(&body, &state.changing(&results)) == types_of(c, &state.changing(&state.args));
    ensure!(same, "a shape changes from one iteration of the loop to the next");
    let next = state.values(&body, &results)?;

    let (test, verdict) = state.enter(cond)?;
    let start = state.values(c, &state.args)?;
    let params = test.func().params()[start.len() - state.variables.len()..start.len()].to_vec();
    ensure!(test.written().iter().map(|entry| entry.1).eq(params), "the loop's condition writes a variable");
    let [verdict] = &verdict[..] else { bail!("the condition must return one value") };
    let verdict = truth(&test, *verdict.tensor()?)?;

    let closures = [test.close(&[verdict]), body.close(&next)];
    let (regions, operands) = regions(c, &closures, &start, |i, params, mut results| {
        results.extend(params[start.len()..].iter().copied().filter(|_| i == 1));
        results
    })?;
    let finals = c.push(Op::While { cond: regions[0].clone(), body: regions[1].clone() }, &operands)?;
    Ok(state.with(c, &finals[..start.len()], |x| x))
}
