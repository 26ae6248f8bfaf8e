//! Functions, their nodes and values, and whole programs.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Deref, Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::{Binary, Op, Origin, Scalar, Sharding, Type, Values};

/// A tensor in one function: a parameter or one result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node's position in [`Func::nodes`].
pub type NodeId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Def {
    Param(usize),
    Node(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub operands: Values,
    pub results: Values,
    pub origin: Origin,
}

/// Nodes in execution order. Only a [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Func {
    pub(crate) params: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) results: Vec<Value>,
    pub(crate) values: Vec<(Type, Def)>,
}

impl Func {
    pub fn params(&self) -> &[Value] {
        &self.params
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        (0..self.values.len() as u32).map(Value)
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].0
    }

    pub fn dims(&self, value: Value) -> &[usize] {
        &self.ty(value).dims
    }

    pub fn def(&self, value: Value) -> Def {
        self.values[value.index()].1
    }

    /// The node that computes a value, or `None` for a parameter.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        match self.def(value) {
            Def::Param(_) => None,
            Def::Node(id) => Some(&self.nodes[id]),
        }
    }

    /// How often each value is an operand or a result.
    pub fn use_counts(&self) -> ValueMap<u32> {
        let mut uses = ValueMap::new(self, 0);
        self.nodes.iter().flat_map(|node| &node.operands).chain(&self.results).for_each(|&x| uses[x] += 1);
        uses
    }

    pub fn param_types(&self) -> impl ExactSizeIterator<Item = &Type> + Clone {
        self.params.iter().map(|&param| self.ty(param))
    }

    pub fn result_types(&self) -> impl ExactSizeIterator<Item = &Type> + Clone {
        self.results.iter().map(|&result| self.ty(result))
    }

    /// The op of a combiner that only applies it to its two parameters.
    pub fn as_binary(&self) -> Option<Binary> {
        use Binary::*;
        let (&[a, b], &[result]) = (&self.params[..], &self.results[..]) else { return None };
        let node = self.producer(result)?;
        let Op::Map(Scalar::Binary(op)) = node.op else { return None };
        let commutes = matches!(op, Add | Mul | Max | Min | And | Or | Xor);
        (node.operands[..] == [a, b] || (commutes && node.operands[..] == [b, a])).then_some(op)
    }
}

/// A shared function inside an op. Cloning, hashing and comparing one are cheap.
#[derive(Clone, Debug)]
pub struct Region(Arc<Summarized>);

#[derive(Debug)]
struct Summarized {
    func: Func,
    hash: u64,
    depth: usize,
    has_effects: bool,
}

impl Region {
    pub fn has_effects(&self) -> bool {
        self.0.has_effects
    }

    /// How deeply regions nest here, counting this one.
    pub fn depth(&self) -> usize {
        self.0.depth
    }
}

impl From<Func> for Region {
    fn from(func: Func) -> Self {
        let ops = || func.nodes.iter().map(|node| &node.op);
        let depth = 1 + ops().flat_map(Op::regions).map(Self::depth).max().unwrap_or(0);
        let has_effects = ops().any(Op::has_effects);
        Self(Arc::new(Summarized { hash: FxBuildHasher.hash_one(&func), func, depth, has_effects }))
    }
}

impl Deref for Region {
    type Target = Func;

    fn deref(&self) -> &Func {
        &self.0.func
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.hash == other.0.hash && self.0.func == other.0.func)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

/// A whole program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub main: Func,
    /// The number of devices that the program says it is for.
    pub devices: Option<usize>,
    /// One for each of `main`'s parameters.
    pub param_shardings: Vec<Option<Sharding>>,
    /// One for each of `main`'s results.
    pub result_shardings: Vec<Option<Sharding>>,
}

impl From<Func> for Module {
    fn from(main: Func) -> Self {
        let (param_shardings, result_shardings) =
            (vec![None; main.params.len()], vec![None; main.results.len()]);
        Self { main, devices: None, param_shardings, result_shardings }
    }
}

/// A side table with an entry for each value of a function.
#[derive(Clone, Debug)]
pub struct ValueMap<T>(Vec<T>);

impl<T: Clone> ValueMap<T> {
    pub fn new(func: &Func, initial: T) -> Self {
        Self(vec![initial; func.values.len()])
    }
}

impl<T> Index<Value> for ValueMap<T> {
    type Output = T;

    fn index(&self, value: Value) -> &T {
        &self.0[value.index()]
    }
}

impl<T> IndexMut<Value> for ValueMap<T> {
    fn index_mut(&mut self, value: Value) -> &mut T {
        &mut self.0[value.index()]
    }
}
