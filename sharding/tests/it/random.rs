//! Random meshes of up to 8 devices, and shardings on them.

use std::sync::Arc;

use rand::prelude::*;
use xlift_hlo::{Axis, Mesh, Sharding};

pub fn random_mesh(rng: &mut SmallRng) -> Arc<Mesh> {
    let sizes: [&[usize]; 7] = [&[2], &[3], &[4], &[2, 2], &[2, 3], &[4, 2], &[2, 2, 2]];
    let mut mesh = Mesh::new(["x", "y", "z"].into_iter().zip(sizes.choose(rng).unwrap().iter().copied()));
    if rng.random_ratio(1, 8) {
        mesh.devices = (0..mesh.size()).collect();
        mesh.devices.shuffle(rng);
    }
    mesh.into()
}

pub fn random_sharding(mesh: &Arc<Mesh>, rank: usize, rng: &mut SmallRng) -> Sharding {
    let mut axes = Vec::new();
    for (index, &(_, size)) in mesh.axes.iter().enumerate() {
        match size {
            4 if rng.random() => axes.extend([1, 2].map(|before| Axis { index, before, size: 2 })),
            _ => axes.push(Axis { index, before: 1, size }),
        }
    }
    axes.shuffle(rng);
    let mut sharding = Sharding { mesh: mesh.clone(), ..Sharding::replicated(rank) };
    for axis in axes {
        if rank > 0 && rng.random_ratio(3, 4) {
            sharding.dims[rng.random_range(0..rank)].axes.push(axis);
        }
    }
    sharding.dims.iter_mut().for_each(|dim| dim.open = rng.random_ratio(1, 8));
    sharding
}
