//! The users of each value of a function.

use smallvec::SmallVec;
use xlift_hlo::{Func, NodeId, Value, ValueMap};

pub struct Uses {
    users: ValueMap<SmallVec<NodeId, 2>>,
    is_result: ValueMap<bool>,
}

impl Uses {
    pub fn new(func: &Func) -> Self {
        let mut uses =
            Self { users: ValueMap::new(func, SmallVec::new()), is_result: ValueMap::new(func, false) };
        for (id, node) in func.nodes().iter().enumerate() {
            node.operands.iter().for_each(|&operand| uses.users[operand].push(id));
        }
        func.results().iter().for_each(|&result| uses.is_result[result] = true);
        uses
    }

    /// One entry for each use, in program order.
    pub fn of(&self, value: Value) -> &[NodeId] {
        &self.users[value]
    }

    pub fn is_result(&self, value: Value) -> bool {
        self.is_result[value]
    }

    /// The one node that uses a value which the function does not return.
    pub fn only(&self, value: Value) -> Option<NodeId> {
        let (&first, rest) = self.of(value).split_first()?;
        (!self.is_result(value) && rest.iter().all(|&other| other == first)).then_some(first)
    }
}
