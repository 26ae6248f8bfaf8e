//! Device names. Every device is a local CPU, but the work of different devices stays apart and runs side by side.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device {
    is_accelerator: bool,
    /// A hash of the job, replica and task.
    host: u64,
    index: u32,
}

impl Device {
    /// Reads a name such as `/job:worker/task:1/device:GPU:0` or `/cpu:1`. A missing part has its default.
    pub fn parse(name: &str) -> Self {
        let (mut host, mut is_accelerator, mut index) = (["localhost", "0", "0"], false, 0);
        for part in name.split('/').filter(|part| !part.is_empty()) {
            let part = part.strip_prefix("device:").unwrap_or(part);
            let (key, value) = part.split_once(':').unwrap_or((part, "0"));
            match ["job", "replica", "task"].iter().position(|&known| known == key) {
                Some(i) => host[i] = value,
                None => {
                    (is_accelerator, index) = (!key.eq_ignore_ascii_case("cpu"), value.parse().unwrap_or(0))
                }
            }
        }
        Self { is_accelerator, host: FxBuildHasher.hash_one(host), index }
    }

    /// Whether one cluster may hold the work of both: they are the same, or a CPU and an accelerator.
    pub(crate) fn joins(self, other: Self) -> bool {
        self == other || (self.host == other.host && self.is_accelerator != other.is_accelerator)
    }
}
