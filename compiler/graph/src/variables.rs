//! The values of a model's variables.
//!
//! A restored variable is *frozen*: programs hold it as a constant, so that its value is prepared once. It
//! thaws, for good, when the first program that writes it is lowered. That starts a new epoch, and programs
//! that hold frozen values of an earlier epoch are out of date.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Error, Result, Tensor};

use crate::Node;

/// Begins the name of state that is not one of the model's variables, such as that of a random op or a lookup
/// table. No name in a graph can begin so.
const HIDDEN: &str = "(hidden)";

pub(crate) fn hidden_name(name: impl Display) -> Arc<str> {
    format!("{HIDDEN}{name}").into()
}

type Values = FxHashMap<Arc<str>, Tensor>;

#[derive(Default)]
pub struct Variables {
    written: Mutex<Values>,
    version: AtomicUsize,
    start: Arc<Start>,
}

/// What forks share.
#[derive(Default)]
struct Start {
    values: Mutex<Values>,
    frozen: Mutex<FxHashSet<Arc<str>>>,
    epoch: AtomicUsize,
}

/// Locks data that is whole between any two statements, and so is still good after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Variables {
    pub fn restored(values: &BTreeMap<Arc<str>, Tensor>) -> Self {
        let frozen = Mutex::new(values.keys().cloned().collect());
        let start =
            Start { values: Mutex::new(values.clone().into_iter().collect()), frozen, epoch: 0.into() };
        Self { start: start.into(), ..Self::default() }
    }

    /// A copy to write to without changing these. The same programs serve both.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self {
            written: Mutex::new(lock(&self.written).clone()),
            start: self.start.clone(),
            ..Self::default()
        }
    }

    pub fn epoch(&self) -> usize {
        self.start.epoch.load(Ordering::SeqCst)
    }

    /// Changes with every write.
    pub fn version(&self) -> usize {
        self.version.load(Ordering::SeqCst)
    }

    /// Looks at the variables as they are at one moment.
    pub fn view(&self) -> View<'_> {
        View { written: lock(&self.written), start: lock(&self.start.values) }
    }

    /// Stores what a lowered program wrote.
    pub fn write(&self, writes: impl IntoIterator<Item = (Arc<str>, Tensor)>) {
        let mut written = lock(&self.written);
        self.version.fetch_add(1, Ordering::SeqCst);
        written.extend(writes);
    }

    /// The model's own variables, in name order.
    pub fn snapshot(&self) -> Vec<(String, Tensor)> {
        let view = self.view();
        let own = view.start.iter().chain(&*view.written).filter(|(name, _)| !name.starts_with(HIDDEN));
        own.map(|(name, value)| (name.to_string(), value.clone()))
            .collect::<BTreeMap<_, _>>()
            .into_iter()
            .collect()
    }

    pub(crate) fn initialize(&self, name: &Arc<str>, value: impl FnOnce() -> Tensor) {
        lock(&self.start.values).entry(name.clone()).or_insert_with(value);
    }

    pub(crate) fn is_frozen(&self, name: &str) -> bool {
        lock(&self.start.frozen).contains(name)
    }

    pub fn thaw(&self, name: &str) {
        let mut frozen = lock(&self.start.frozen);
        if frozen.remove(name) {
            self.start.epoch.fetch_add(1, Ordering::SeqCst);
        }
    }
}

/// Nothing can write the variables while this lives.
pub struct View<'a> {
    written: MutexGuard<'a, Values>,
    start: MutexGuard<'a, Values>,
}

impl View<'_> {
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.written.get(name).or_else(|| self.start.get(name))
    }

    pub fn read(&self, name: &str) -> Result<Tensor> {
        self.get(name).cloned().ok_or_else(|| {
            Error::new(format!("the variable `{name}` has no value"))
                .help("run its initializer first, or use a SavedModel or a frozen graph")
        })
    }
}

/// The variable or table that a node declares.
pub(crate) fn variable_name(node: &Node) -> Arc<str> {
    // TensorFlow gives this name to a variable that shares with no other.
    const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
    let text = |attr| node.attrs.get::<&str>(attr).filter(|&text| !text.is_empty() && text != ANONYMOUS);
    match (text("container"), text("shared_name").unwrap_or(&node.name)) {
        (Some(container), name) => format!("{container}//{name}").into(),
        (None, name) => name.into(),
    }
}
