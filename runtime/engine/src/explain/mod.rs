//! Describes what the compiler makes of a program: its clusters, its sharding and its HLO after each stage.

mod page;

use itertools::Itertools;
use serde::Serialize;
use xlift_hlo::{Result, Tensor};

use crate::{Function, Launch, Program, stages};

/// What the compiler makes of a program, for one list of input types.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// The inputs, in order.
    pub inputs: Vec<NamedType>,
    /// The names of the outputs, in order.
    pub outputs: Vec<String>,
    /// The nodes that are compiled together. A StableHLO program is the one cluster `main`.
    pub clusters: Vec<Vec<String>>,
    /// The nodes that run one at a time.
    pub unclustered: Vec<LeftOut>,
    /// Why neighbouring clusters are not one.
    pub borders: Vec<Border>,
    /// The number of shards.
    pub shards: usize,
    /// The exchanges of data between shards.
    pub collectives: Vec<Collective>,
    /// How tensors are split over the mesh.
    pub layouts: Vec<Layout>,
    /// The HLO of each cluster after each stage.
    pub stages: Vec<Stage>,
}

/// A tensor's name and type.
#[derive(Clone, Debug, Serialize)]
pub struct NamedType {
    /// The name.
    pub name: String,
    /// The type, as StableHLO spells it.
    pub r#type: String,
}

/// A node that is in no cluster.
#[derive(Clone, Debug, Serialize)]
pub struct LeftOut {
    /// Its name.
    pub node: String,
    /// Why it was left out.
    pub reason: String,
}

/// Two clusters, of which the first feeds the second.
#[derive(Clone, Debug, Serialize)]
pub struct Border {
    /// Their positions in [`Explanation::clusters`].
    pub clusters: [usize; 2],
    /// Why they were not joined.
    pub reason: &'static str,
}

/// An exchange of data between shards.
#[derive(Clone, Debug, Serialize)]
pub struct Collective {
    /// Its op, such as `all_reduce`.
    pub kind: &'static str,
    /// The bytes that it moves.
    pub bytes: usize,
    /// The number of shards that take part in each group.
    pub devices: usize,
    /// Whether it gives every shard a whole tensor, which is the partitioner's last resort.
    pub gathers_whole: bool,
    /// Whether it is inside a loop.
    pub in_loop: bool,
    /// The node or source line that needs it.
    pub origin: String,
}

/// How a tensor is split.
#[derive(Clone, Debug, Serialize)]
pub struct Layout {
    /// The whole tensor.
    #[serde(flatten)]
    pub tensor: NamedType,
    /// The node or source line that computes it, unless it is an input or an output.
    pub origin: Option<String>,
    /// The mesh, as Shardy spells it.
    pub mesh: String,
    /// The mesh axes that split each dimension, as Shardy spells them.
    pub sharding: String,
    /// The sizes of one tile.
    pub tile: Vec<usize>,
    /// For each shard, the position of its tile along each dimension.
    pub tile_of_shard: Vec<Vec<usize>>,
}

/// A cluster's HLO at one point of the pipeline.
#[derive(Clone, Debug, Serialize)]
pub struct Stage {
    /// The cluster.
    pub cluster: String,
    /// The stage that has just run.
    pub name: &'static str,
    /// The program.
    pub text: String,
}

impl Explanation {
    /// Compiles the program for these arguments, and describes the result.
    pub fn of(program: &Program, args: &[Tensor]) -> Result<Self> {
        let input = |(name, arg): (String, &Tensor)| NamedType { name, r#type: arg.ty().to_string() };
        let mut explanation = Self {
            inputs: program.inputs().iter().map(|input| input.name.clone()).zip(args).map(input).collect(),
            outputs: program.outputs().to_vec(),
            clusters: vec![vec!["main".into()]],
            shards: 1,
            ..Self::default()
        };
        if let Some((_, function)) = program.graph() {
            let left_out = |(node, reason)| LeftOut { node, reason };
            explanation.clusters = function.clusters();
            explanation.unclustered = function.unclustered().into_iter().map(left_out).collect();
            explanation.borders = borders(function);
        }
        for launch in program.prepare(args)? {
            explanation.add_sharding(&launch, program.options().shards)?;
            if launch.is_cluster {
                let stages = stages(&launch.module, program.options())?.into_iter();
                explanation.stages.extend(stages.map(|(name, text)| Stage {
                    cluster: launch.name.clone(),
                    name,
                    text,
                }));
            }
        }
        Ok(explanation)
    }

    fn add_sharding(&mut self, launch: &Launch, shards: Option<usize>) -> Result<()> {
        let count = xlift_sharding::shard_count(&launch.module, shards)?;
        if count == 1 {
            return Ok(());
        }
        let partitioned = xlift_sharding::partition(&launch.module, shards)?;
        self.shards = self.shards.max(count);
        self.collectives.extend(partitioned.collectives().into_iter().map(|exchange| Collective {
            kind: exchange.kind,
            bytes: exchange.bytes,
            devices: exchange.devices,
            gathers_whole: exchange.gathers_whole,
            in_loop: exchange.in_loop,
            origin: exchange.origin.to_string(),
        }));
        self.layouts.extend(partitioned.layouts().into_iter().map(|placed| Layout {
            origin: placed.origin.is_known().then(|| placed.origin.to_string()),
            mesh: placed.sharding.mesh.to_string(),
            sharding: placed.sharding.to_string(),
            tile: placed.sharding.tile_dims(&placed.ty.dims).to_vec(),
            tile_of_shard: (0..count).map(|shard| placed.sharding.tile_of(shard).to_vec()).collect_vec(),
            tensor: NamedType { name: placed.name, r#type: placed.ty.to_string() },
        }));
        Ok(())
    }
}

/// The cluster of each node of the function's graph.
fn cluster_of_nodes(function: &Function) -> Vec<Option<usize>> {
    let mut cluster_of = vec![None; function.graph().nodes.len()];
    for (cluster, members) in function.clustering().clusters.iter().enumerate() {
        members.iter().for_each(|&node| cluster_of[node] = Some(cluster));
    }
    cluster_of
}

fn borders(function: &Function) -> Vec<Border> {
    let cluster_of = cluster_of_nodes(function);
    let borders = function.clustering().borders.iter().filter_map(|border| {
        let clusters = [cluster_of[border.nodes[0]]?, cluster_of[border.nodes[1]]?];
        (clusters[0] != clusters[1]).then_some(Border { clusters, reason: border.reason })
    });
    borders.unique_by(|border| border.clusters).sorted_by_key(|border| border.clusters).collect()
}
