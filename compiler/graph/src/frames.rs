//! The v1 loop that each node is in.

use rustc_hash::FxHashMap;
use xlift_hlo::{Error, Result, ensure};

use crate::{Graph, MAX_NESTING};

/// Frame 0 is outside every loop. A loop's `Enter` and `Exit` nodes count as inside it.
pub(crate) struct Frames {
    pub of: Vec<usize>,
    pub parents: Vec<usize>,
    pub depths: Vec<usize>,
}

impl Frames {
    /// The nodes must be in the order of a [`Function`](crate::Function).
    pub fn new(graph: &Graph) -> Result<Self> {
        let mut frames =
            Self { of: Vec::with_capacity(graph.nodes.len()), parents: vec![0], depths: vec![0] };
        let mut by_name = FxHashMap::default();
        for (id, node) in graph.nodes.iter().enumerate() {
            let mut sources = node.sources().filter(|&source| source < id).map(|source| {
                let frame = frames.of[source];
                if graph.nodes[source].kind() == "Exit" { frames.parents[frame] } else { frame }
            });
            let mut frame = sources.next().unwrap_or(0);
            let misplaced = matches!(node.kind(), "Exit" | "NextIteration") && frame == 0;
            if misplaced || sources.any(|other| other != frame) {
                return Err(
                    node.blame(Error::new("its inputs cross the border of a v1 loop with no Enter or Exit"))
                );
            }
            if node.kind() == "Enter" {
                let (parent, name) = (frame, node.attrs.get::<&[u8]>("frame_name"));
                frame = *by_name.entry((parent, name)).or_insert_with(|| {
                    frames.parents.push(parent);
                    frames.depths.push(frames.depths[parent] + 1);
                    frames.parents.len() - 1
                });
                ensure!(frames.depths[frame] <= MAX_NESTING, "v1 loops nest more than {MAX_NESTING} deep");
            }
            frames.of.push(frame);
        }
        Ok(frames)
    }
}
