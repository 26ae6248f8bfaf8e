//! `xlift explain`: shows what the compiler makes of a program.

use std::path::PathBuf;

use itertools::Itertools;
use xlift::explain::{Border, Collective, Explanation, Layout};
use xlift::{Error, Result, bench, files};

use crate::flags::ProgramFlags;
use crate::output::{self, bytes, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  xlift explain frozen.pb --inputs images.npy --exclude-ops MatMul --stage none
  xlift explain model.mlir --shards 4 --json
  xlift explain saved_model/ --shape images=1x224x224x3 --html model.html")]
pub struct Args {
    /// Show the HLO after only these stages, or after `none` [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    stage: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write a web page with the graph, the tiles of its tensors and its kernels by time; this runs the program
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    pub program: ProgramFlags,
}

pub fn main(args: &Args) -> Result<()> {
    let options = args.program.options();
    let status = output::status("compiling");
    let (program, given) = args.program.load(&options)?;
    let inputs = bench::arguments(&program, &given, &args.program.shapes())?;
    let mut explanation = Explanation::of(&program, &inputs)?;
    keep_stages(&mut explanation, &args.stage)?;
    if let Some(path) = &args.html {
        let page = explanation.to_html(&args.program.path.to_string_lossy(), &program, &inputs)?;
        files::write_bytes(path, page.as_bytes())?;
    }
    drop(status);
    match (args.json, &args.html) {
        (true, _) => output::print_json(&explanation),
        (false, None) => output::print(text(&explanation)),
        (false, Some(_)) => Ok(()),
    }
}

fn keep_stages(explanation: &mut Explanation, wanted: &[String]) -> Result<()> {
    let known = explanation.stages.iter().map(|stage| stage.name).chain(["none"]).unique().collect_vec();
    if let Some(unknown) = wanted.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::new(format!("this program goes through no stage named `{unknown}`"))
            .help(format!("choose from {}", known.join(", "))));
    }
    explanation.stages.retain(|stage| wanted.is_empty() || wanted.iter().any(|name| name == stage.name));
    Ok(())
}

fn text(explanation: &Explanation) -> String {
    let Explanation { inputs, outputs, clusters, unclustered, borders, shards, collectives, layouts, stages } =
        explanation;
    let cluster = |(i, nodes): (usize, &Vec<String>)| [format!("{i}:"), output::some_of(nodes, 20)];
    let sections = [
        ("Inputs".into(), table(inputs.iter().map(|input| [input.name.clone(), input.r#type.clone()]))),
        ("Outputs".into(), outputs.join(", ")),
        ("Clusters".into(), table(clusters.iter().enumerate().map(cluster))),
        (
            "Nodes in no cluster".into(),
            table(unclustered.iter().map(|out| [out.node.clone(), out.reason.clone()])),
        ),
        ("Borders between clusters".into(), table(borders.iter().map(border))),
        (format!("Tensors on {shards} shards"), table(layouts.iter().map(layout))),
        ("Collectives".into(), table(collectives.iter().map(collective))),
    ];
    let sections = sections.iter().filter(|(_, body)| !body.is_empty());
    let sections = sections.map(|(title, body)| format!("{title}\n  {}", body.lines().join("\n  ")));
    let stages = stages
        .iter()
        .map(|stage| format!("// {} after {}\n{}", stage.cluster, stage.name, stage.text.trim_end()));
    sections.chain(stages).join("\n\n")
}

fn border(border: &Border) -> [String; 2] {
    [border.clusters.iter().join(" to "), border.reason.into()]
}

fn layout(layout: &Layout) -> [String; 5] {
    let place = format!("{} on {}", layout.sharding, layout.mesh);
    let tile = format!(
        "tiles of {}",
        if layout.tile.is_empty() { "1".into() } else { layout.tile.iter().join("x") }
    );
    [
        layout.tensor.name.clone(),
        layout.tensor.r#type.clone(),
        place,
        tile,
        layout.origin.clone().unwrap_or_default(),
    ]
}

fn collective(collective: &Collective) -> [String; 5] {
    let remarks = [(collective.in_loop, "in a loop"), (collective.gathers_whole, "gathers a whole tensor")];
    [
        collective.kind.into(),
        bytes(collective.bytes),
        format!("among {}", collective.devices),
        format!("for {}", collective.origin),
        remarks.iter().filter(|(holds, _)| *holds).map(|(_, remark)| remark).join(", "),
    ]
}
