//! The functions of a model, by name.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use xlift_hlo::{Result, bail};

use crate::format::proto::FunctionDef;
use crate::{Attrs, Callee, Function, Node};

type Deferred = LazyLock<Result<Function>, Box<dyn FnOnce() -> Result<Function> + Send>>;

/// Each function is read when it is first called: a SavedModel holds many that never are.
#[derive(Default)]
pub struct Library {
    functions: FxHashMap<String, Deferred>,
    /// The functions as a GraphDef gave them, to write them out again.
    pub(crate) sources: FxHashMap<String, Arc<FunctionDef>>,
    parent: Option<Arc<Library>>,
}

impl Library {
    pub fn insert(&mut self, name: String, read: impl FnOnce() -> Result<Function> + Send + 'static) {
        self.functions.insert(name, LazyLock::new(Box::new(read)));
    }

    pub(crate) fn extending(parent: Arc<Self>) -> Self {
        Self { parent: Some(parent), ..Self::default() }
    }

    /// Adds a function under a name that no graph can have given one.
    pub(crate) fn add(&mut self, function: Function) -> String {
        let name = format!("({})", self.functions.len());
        self.insert(name.clone(), move || Ok(function));
        name
    }

    pub(crate) fn source(&self, name: &str) -> Option<&FunctionDef> {
        self.sources.get(name).map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Result<&Function> {
        let function = match (self.functions.get(name), &self.parent) {
            (Some(function), _) => function,
            (None, Some(parent)) => return parent.get(name),
            (None, None) => bail!("the function `{name}` is not defined"),
        };
        function.as_ref().map_err(|error| error.clone().context(format!("in the function `{name}`")))
    }

    /// The function that an attribute of a node names.
    pub fn callee(&self, node: &Node, attr: &str) -> Result<&Function> {
        self.get(node.attrs.require::<Callee>(attr)?.0)
    }

    /// Whether a node is a call that `jit_compile=True` made.
    pub(crate) fn must_compile(&self, node: &Node) -> bool {
        let marked = |attrs: &Attrs| attrs.flag("_XlaMustCompile");
        node.is_call() && (marked(&node.attrs) || self.callee(node, "f").is_ok_and(|f| marked(&f.attrs)))
    }
}
