//! TensorFlow graphs, written in a small notation.
//!
//! A line is `name = Op inputs… attr=value…`. `^node` is a control input and `@name` a device. An input is a
//! tensor's name or a literal such as `3`, `0.5`, `[1,2]` or `2x2[1.,2.,3.,4.]`. A name that no line defines is
//! a placeholder. `fn name params… -> results…` starts a function, which `&name` refers to.

mod clustering;
mod control;
mod formats;
mod gradients;
mod ops;
mod quantize;
mod variables;

use std::collections::HashMap;

use itertools::Itertools;
use xlift::graph::{Attr, Attrs, Graph, Library, Model, Output, Request};
use xlift::{AutoJit, ClusterOptions, DType, Function, Options, Result, Session, Tensor, Type};

fn tensor(text: &str) -> Tensor {
    let (dims, values) =
        text.trim_end_matches(']').split_once('[').map_or((None, text), |(d, v)| (Some(d), v));
    let values = values.split_terminator(',').map(|value| value.parse::<f64>().unwrap()).collect_vec();
    let dims = match dims {
        None => Vec::new(),
        Some("") => vec![values.len()],
        Some(dims) => dims.split('x').map(|size| size.parse().unwrap()).collect(),
    };
    let ty = Type::new(if text.contains('.') { DType::F32 } else { DType::I32 }, &dims);
    assert_eq!(ty.count(), values.len(), "{text}");
    Tensor::from_fn(ty, |i| values[i])
}

fn attr(text: &str) -> Attr {
    let dtype = || DType::from_name(text).map(Attr::from);
    match text.split_at(1) {
        ("&", name) => Attr::Func(name.into()),
        ("[", items) => Attr::List(items.trim_end_matches(']').split_terminator(',').map(attr).collect()),
        _ => (text
            .parse()
            .map(Attr::Bool)
            .or(text.parse().map(Attr::Int))
            .or(text.parse().map(Attr::Float))
            .ok())
        .or_else(dtype)
        .unwrap_or_else(|| text.into()),
    }
}

/// Adds the lines to a graph, and returns the tensors that `wanted` names.
fn add_lines(graph: &mut Graph, lines: &str, wanted: &[&str]) -> Vec<Output> {
    let lines = lines.split(['\n', ';']).map(|line| line.split_whitespace().collect_vec());
    let lines = lines.filter(|words| !words.is_empty()).collect_vec();
    let first = graph.nodes.len();
    for words in &lines {
        let attrs = words[3..].iter().filter_map(|word| word.split_once('=')).map(|(key, value)| match key {
            "value" => (key, tensor(value).into()),
            _ => (key, attr(value)),
        });
        graph.add(words[0], words[2], &[], attrs.collect::<Attrs>());
    }
    let mut ids: HashMap<_, _> = graph.nodes.iter().map(|node| node.name.to_string()).zip(0..).collect();
    let mut find = |graph: &mut Graph, word: &str| {
        if !word.starts_with(char::is_alphabetic) {
            return graph.constant(&format!("const{}", graph.nodes.len()), tensor(word));
        }
        let (name, index) = word.split_once(':').unwrap_or((word, "0"));
        let node = *ids.entry(name.into()).or_insert_with(|| graph.add(name, "Placeholder", &[], []).node);
        Output { node, index: index.parse().unwrap() }
    };
    for (id, words) in (first..).zip(&lines) {
        for word in words[3..].iter().filter(|word| !word.contains('=')) {
            match word.split_at(1) {
                ("@", device) => graph.nodes[id].device = device.into(),
                ("^", name) => {
                    let source = find(graph, name).node;
                    graph.nodes[id].controls.push(source);
                }
                _ => {
                    let input = find(graph, word);
                    graph.nodes[id].inputs.push(input);
                }
            }
        }
    }
    wanted.iter().map(|name| find(graph, name)).collect()
}

fn model(text: &str) -> Model {
    let (mut parts, mut graph, mut library) = (text.split("fn "), Graph::default(), Library::default());
    add_lines(&mut graph, parts.next().unwrap(), &[]);
    for part in parts {
        let (header, lines) = part.split_once(['\n', ';']).unwrap_or((part, ""));
        let (head, results) = header.split_once("->").unwrap();
        let (head, mut body) = (head.split_whitespace().collect_vec(), Graph::default());
        let params = head[1..].iter().map(|name| body.add(name, "_Arg", &[], [])).collect_vec();
        let results = add_lines(&mut body, lines, &results.split_whitespace().collect_vec());
        let function = xlift::graph::Function::new(&body, &params, &results, &[]);
        library.insert(head[0].into(), move || function);
    }
    Model { library: library.into(), ..graph.into() }
}

fn session(model: Model, clustering: ClusterOptions) -> Session {
    Session::new(model, &Options { clustering, ..Options::default() }).unwrap()
}

/// Sessions with auto-jit on and off, which must agree in everything.
fn both(model: &Model) -> [Session; 2] {
    let options = |mode| ClusterOptions { auto_jit: Some(mode), ..ClusterOptions::default() };
    [AutoJit::On, AutoJit::Off].map(|mode| session(model.clone(), options(mode)))
}

fn fetch(session: &Session, names: &str) -> Result<Function> {
    session.function(&Request {
        fetches: names.split_whitespace().map(Into::into).collect(),
        ..Request::default()
    })
}

fn run(function: &Function, args: &str) -> Result<Vec<Tensor>> {
    function.run(&args.split_whitespace().map(tensor).collect_vec())
}

/// Compares shapes and values, but not element types.
#[track_caller]
fn assert_close(actual: &[Tensor], expected: &str) {
    let close = |(a, e): (&Tensor, Tensor)| {
        let near = |(a, e): (f64, f64)| a == e || (e.is_finite() && (a - e).abs() <= 1e-5 * (1.0 + e.abs()));
        a.dims() == e.dims() && a.numbers().zip(e.numbers()).map(|(a, e)| (a.to_f64(), e.to_f64())).all(near)
    };
    let all_close = actual.iter().zip_eq(expected.split_whitespace().map(tensor)).all(close);
    assert!(all_close, "got {actual:?}, not {expected}");
}

/// The same as [`check`], and also as one module with no session.
#[track_caller]
fn check_whole(text: &str, cases: &[(&str, &str)]) {
    check(text, cases);
    for (args, expected) in cases {
        let args = args.split_whitespace().map(tensor).collect_vec();
        let types = args.iter().map(|arg| arg.ty().clone()).collect_vec();
        let whole = fetch(&both(&model(text))[0], "").unwrap().module(&types).unwrap();
        assert_close(&xlift::hlo::evaluate(&whole.module.main, &args).unwrap(), expected);
    }
}

/// Runs a graph's default outputs on each set of arguments, which are in name order.
#[track_caller]
fn check(text: &str, cases: &[(&str, &str)]) {
    for session in both(&model(text)) {
        let function = fetch(&session, "").unwrap();
        for (args, expected) in cases {
            assert_close(&run(&function, args).unwrap_or_else(|error| panic!("{text}: {error}")), expected);
        }
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
fn check_error(text: &str, args: &str, words: &[&str]) {
    for session in both(&model(text)) {
        assert_fails(fetch(&session, "").and_then(|function| run(&function, args)), words);
    }
}
