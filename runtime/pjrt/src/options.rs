//! The parts of XLA's `CompileOptionsProto` that matter here.

use itertools::Itertools;
use prost::Message;
use xlift::{Error, Result};

#[derive(Message)]
struct CompileOptions {
    #[prost(message, required, tag = 3)]
    build: BuildOptions,
}

#[derive(Message)]
pub struct BuildOptions {
    #[prost(message, optional, tag = 9)]
    pub assignment: Option<Assignment>,
    /// For each result, or once for all: whether the plugin may choose its sharding.
    #[prost(bool, repeated, tag = 12)]
    pub free_results: Vec<bool>,
    #[prost(bool, repeated, tag = 18)]
    pub free_params: Vec<bool>,
}

#[derive(Message)]
pub struct Assignment {
    #[prost(int32, tag = 1)]
    pub replicas: i32,
    #[prost(int32, tag = 2)]
    pub partitions: i32,
    #[prost(message, repeated, tag = 3)]
    devices: Vec<Replicas>,
}

/// The devices of one partition.
#[derive(Message)]
struct Replicas {
    #[prost(int64, repeated, tag = 1)]
    ids: Vec<i64>,
}

impl BuildOptions {
    pub fn read(compile_options: &[u8]) -> Result<Self> {
        let options = CompileOptions::decode(compile_options);
        Ok(options.map_err(|cause| Error::new(format!("bad compile options: {cause}")))?.build)
    }
}

impl Assignment {
    pub fn first_device() -> Self {
        Self { replicas: 1, partitions: 1, devices: vec![Replicas { ids: vec![0] }] }
    }

    /// The partitions of the first replica, then those of the second, and so on.
    pub fn device_ids(&self) -> impl Iterator<Item = i64> {
        let places = (0..self.replicas as usize).cartesian_product(&self.devices);
        places.filter_map(|(replica, partition)| partition.ids.get(replica).copied())
    }
}
