//! An explanation as one web page that needs no other file. The page draws itself from embedded JSON.

use serde::Serialize;
use xlift_hlo::{Def, Error, Func, Result, Tensor};

use super::{Explanation, cluster_of_nodes};
use crate::bench::Profile;
use crate::{Function, Program};

const PROFILED_CALLS: usize = 5;

#[derive(Serialize)]
struct Page<'a> {
    title: &'a str,
    #[serde(flatten)]
    explanation: &'a Explanation,
    nodes: Vec<Node>,
    /// Or why the program could not be run on these arguments.
    profile: Result<Profile, String>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    op: String,
    /// Positions in the list of nodes, which starts with the program's inputs.
    sources: Vec<usize>,
    /// How many of the last sources only have to run first, and give it no data.
    controls: usize,
    cluster: Option<usize>,
}

impl Explanation {
    /// A self-contained HTML page. It runs the program a few times, to show its kernels by time.
    pub fn to_html(&self, title: &str, program: &Program, args: &[Tensor]) -> Result<String> {
        let launches = program.prepare(args)?;
        let nodes = match program.graph() {
            Some((_, function)) => graph_nodes(function),
            None => launches.iter().flat_map(|launch| hlo_nodes(&launch.module.main)).collect(),
        };
        let profile =
            Profile::of(&launches, PROFILED_CALLS, program.options()).map_err(|error| error.to_string());
        let page = Page { title, explanation: self, nodes, profile };
        let json = serde_json::to_string(&page).map_err(|cause| Error::new(cause.to_string()))?;
        // With no `<` in it, nothing from the model can end the element that holds it.
        let data = json.replace('<', "\\u003c");
        let (html, script) = (include_str!("page.html"), include_str!("page.js"));
        Ok(format!(
            "{html}<script id=\"data\" type=\"application/json\">{data}</script>\n<script>\n{script}</script>\n"
        ))
    }
}

fn graph_nodes(function: &Function) -> Vec<Node> {
    let node = |(node, cluster): (&xlift_graph::Node, _)| Node {
        name: node.name.to_string(),
        op: node.op.to_string(),
        sources: node.sources().collect(),
        controls: node.controls.len(),
        cluster,
    };
    function.graph().nodes.iter().zip(cluster_of_nodes(function)).map(node).collect()
}

fn hlo_nodes(func: &Func) -> Vec<Node> {
    let params = func.params().len();
    let param = |i| Node {
        name: format!("arg{i}"),
        op: "parameter".into(),
        sources: Vec::new(),
        controls: 0,
        cluster: None,
    };
    let source = |&value| match func.def(value) {
        Def::Param(i) => i,
        Def::Node(id) => params + id,
    };
    let ops = func.nodes().iter().map(|node| Node {
        name: node.origin.to_string(),
        op: node.op.name().into(),
        sources: node.operands.iter().map(source).collect(),
        controls: 0,
        cluster: Some(0),
    });
    (0..params).map(param).chain(ops).collect()
}
