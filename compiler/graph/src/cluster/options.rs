//! What a user can say about clustering, in xlift's terms or through `TF_XLA_FLAGS`.

use std::str::FromStr;

use rustc_hash::FxHashSet;
use xlift_hlo::{Error, Result, bail};

use super::categories::expand;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoJit {
    On,
    Off,
    /// On, for the `FUSIBLE` category of ops.
    Fusible,
}

impl FromStr for AutoJit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            "fusible" => Ok(Self::Fusible),
            _ => bail!("auto-jit is on, off or fusible, not `{text}`"),
        }
    }
}

/// By default every op is clustered, with no limit on size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterOptions {
    pub auto_jit: Option<AutoJit>,
    /// The only ops and categories to cluster.
    pub cluster_ops: Option<Vec<String>>,
    pub exclude_ops: Option<Vec<String>>,
    /// `Const` and `Identity` nodes do not count towards it.
    pub min_cluster_size: Option<usize>,
    pub max_cluster_size: Option<usize>,
    /// The value of `TF_XLA_FLAGS`. If it is given, even empty, clustering starts from TensorFlow's defaults,
    /// refuses the ops that TensorFlow refuses, and follows the flags. The other fields override them.
    pub tf_xla_flags: Option<String>,
}

/// The options with every default filled in.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(super) like_tensorflow: bool,
    /// TensorFlow's global JIT level is on. Alone, that only changes which scopes count.
    pub(super) level_on: bool,
    pub(super) on_cpu: bool,
    pub(super) allowed: Option<FxHashSet<String>>,
    pub(super) excluded: FxHashSet<String>,
    pub(super) min_size: usize,
    pub(super) max_size: usize,
    pub(super) fuel: usize,
    pub(super) orders_variables: bool,
}

/// How the names begin of the flags that steer parts of TensorFlow which xlift does not have.
const IGNORED_FLAGS: &str = "always_defer_compilation async_compilation check_cluster_ clustering_debug \
    compile_on_demand deterministic_cluster_names disable_ enable_ persistent_cache_ print_cluster_outputs \
    random_ sparse_core_ use_ ";

impl ClusterOptions {
    pub fn policy(&self) -> Result<Policy> {
        let like_tensorflow = self.tf_xla_flags.is_some();
        let mut policy = Policy {
            like_tensorflow,
            level_on: !like_tensorflow,
            on_cpu: !like_tensorflow,
            allowed: None,
            excluded: FxHashSet::default(),
            min_size: if like_tensorflow { 4 } else { 1 },
            max_size: usize::MAX,
            fuel: usize::MAX,
            orders_variables: like_tensorflow,
        };
        for flag in self.tf_xla_flags.iter().flat_map(|flags| flags.split_whitespace()) {
            policy.apply(flag).map_err(|error| error.context(format!("TF_XLA_FLAGS has `{flag}`")))?;
        }
        if let Some(auto_jit) = self.auto_jit {
            policy.on_cpu = true;
            policy.set(auto_jit)?;
        }
        if let Some(names) = &self.cluster_ops {
            policy.allow(names)?;
        }
        if let Some(names) = &self.exclude_ops {
            policy.excluded = expand(names)?;
        }
        policy.min_size = self.min_cluster_size.unwrap_or(policy.min_size);
        policy.max_size = self.max_cluster_size.unwrap_or(policy.max_size);
        Ok(policy)
    }
}

impl Policy {
    fn set(&mut self, auto_jit: AutoJit) -> Result<()> {
        self.level_on = auto_jit != AutoJit::Off;
        if auto_jit == AutoJit::Fusible { self.allow(["FUSIBLE"]) } else { Ok(()) }
    }

    /// An empty list allows every op.
    fn allow(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.allowed = Some(expand(names)?).filter(|ops| !ops.is_empty());
        Ok(())
    }

    fn apply(&mut self, flag: &str) -> Result<()> {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        let value = value.trim_matches(['"', '\'']);
        let number = || match value.parse::<i64>() {
            Ok(number) => Ok(number.max(0) as usize),
            Err(_) => Err(Error::new("its value must be an integer")),
        };
        let truth = || match value.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(Error::new("its value must be true or false")),
        };
        match name.strip_prefix("--tf_xla_").unwrap_or_default() {
            "auto_jit" if value == "fusible" => self.set(AutoJit::Fusible)?,
            "auto_jit" if value.starts_with("single-gpu(") => self.level_on = false,
            "auto_jit" => self.level_on = number()? > 0,
            "cpu_global_jit" => self.on_cpu = truth()?,
            "min_cluster_size" => self.min_size = number()?,
            "max_cluster_size" => self.max_size = number()?,
            "clustering_fuel" => self.fuel = number()?,
            "ops_to_cluster" => self.allow(value.split(','))?,
            "cluster_exclude_ops" => self.excluded = expand(value.split(','))?,
            "disable_resource_variable_safety_checks_for_debugging" => self.orders_variables = !truth()?,
            rest if IGNORED_FLAGS.split_whitespace().any(|start| rest.starts_with(start)) => {}
            _ if name.starts_with("--tf_mlir_") || name.starts_with("--tf_introduce_") => {}
            _ => return Err(Error::new("TensorFlow has no such flag").help("check its spelling")),
        }
        Ok(())
    }
}
