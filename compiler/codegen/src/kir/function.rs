//! A function: a flat list of instructions, in which markers open and close loops and branches.

use smallvec::SmallVec;

use super::{Elem, FuncId, Mem, Symbol, Ty};

/// An instruction, and the value that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub(super) id: u32,
    pub(super) ty: Ty,
}

impl std::hash::Hash for Value {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u32(self.id);
    }
}

impl Value {
    pub fn ty(self) -> Ty {
        self.ty
    }

    pub fn elem(self) -> Elem {
        self.ty.elem
    }

    pub fn lanes(self) -> usize {
        self.ty.lanes()
    }

    /// The position in [`Function::insts`], and in side tables.
    pub fn index(self) -> usize {
        self.id as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Nearest,
    Popcnt,
    Clz,
    Ctz,
    FromHalf,
    ToHalf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    UDiv,
    Rem,
    URem,
    Min,
    Max,
    UMin,
    UMax,
    And,
    AndNot,
    Or,
    Xor,
    Shl,
    UShr,
    SShr,
    SMulHigh,
    UMulHigh,
    DotPairs,
    /// The 64-bit product of the unsigned low halves of `I64` lanes.
    MulHalves,
    /// For each `I8` of the second operand, the byte that it numbers among the same 16 of the first, or 0 if it
    /// is negative. Only legalizing makes it.
    LookUp,
}

impl BinaryOp {
    pub fn commutes(self, elem: Elem) -> bool {
        use BinaryOp::*;
        match self {
            Add | Mul | UMin | UMax | And | Or | Xor | SMulHigh | UMulHigh | DotPairs | MulHalves => true,
            Min | Max => !elem.is_float(),
            Sub | Div | UDiv | Rem | URem | AndNot | Shl | UShr | SShr | LookUp => false,
        }
    }

    pub fn is_division(self) -> bool {
        matches!(self, Self::Div | Self::UDiv | Self::Rem | Self::URem)
    }

    pub fn is_shift(self) -> bool {
        matches!(self, Self::Shl | Self::UShr | Self::SShr)
    }
}

/// A comparison. "Greater" is "less" with the operands swapped. Only `Ne` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cond {
    Eq,
    Ne,
    Lt,
    Le,
    ULt,
    ULe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A parameter of the function, or the index of a loop.
    Param,
    /// The `param` or `result` of one of a region's [`Carried`] values.
    Carried {
        region: u32,
        position: u32,
    },
    /// The same bits in every lane.
    Const(u64),
    /// A constant whose lanes are one of [`Function::lists`].
    Lanes(u32),
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// `a * b + c`, rounded once. Unless `exact`, it may be rounded twice where that is faster.
    MulAdd {
        exact: bool,
    },
    /// The first operand on a machine that fuses multiply-adds, and the second on any other.
    IfFused,
    Compare(Cond),
    Select,
    Convert {
        signed: bool,
    },
    Bitcast,
    Splat,
    Extract(u8),
    Build,
    /// Picks lanes of its operands by one of [`Function::lists`]. Once legal, it has two.
    Shuffle(u32),
    Permute,
    MaskBits,
    /// Reads at its operand plus a displacement.
    Load(Mem, i32),
    /// Writes its second operand at its first plus a displacement.
    Store(Mem, i32),
    Gather(Mem),
    Prefetch(i32),
    /// The address of this offset in the function's stack memory.
    Stack(u32),
    Address(Symbol),
    Call(FuncId),
    CallIndirect {
        returns: bool,
    },
    Return,
    /// Opens one of [`Function::regions`].
    Begin(u32),
    /// Ends the condition of a `while`, or the first branch of an `if`.
    Middle(u32),
    End(u32),
}

impl Op {
    /// Whether the instruction has to run even if nothing uses its value.
    pub fn has_effect(self) -> bool {
        self.is_call() || matches!(self, Self::Store(..) | Self::Prefetch(_) | Self::Return)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::CallIndirect { .. })
    }

    pub fn is_constant(self) -> bool {
        matches!(self, Self::Const(_) | Self::Lanes(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub ty: Ty,
    pub args: SmallVec<Value, 3>,
}

#[derive(Clone, Copy, Debug)]
pub enum Control {
    For { index: Value, lo: Value, hi: Value, step: i32 },
    While { cond: Value },
    If { cond: Value },
}

/// A value that flows through a region.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    /// What a loop starts with, or what the first branch gives.
    pub first: Value,
    /// What a loop's body gives, or the second branch.
    pub second: Value,
    /// The value inside a loop. In an `if` it is `result`.
    pub param: Value,
    /// The value after the region.
    pub result: Value,
}

#[derive(Clone, Debug)]
pub struct Region {
    pub control: Control,
    pub carried: Vec<Carried>,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub params: Vec<Value>,
    pub result: Option<Ty>,
    pub insts: Vec<Inst>,
    /// The instructions in the order in which they run. Constants and parameters are not among them.
    pub order: Vec<Value>,
    pub regions: Vec<Region>,
    pub lists: Vec<Box<[u64]>>,
    pub stack_bytes: u32,
}

impl Function {
    pub fn inst(&self, value: Value) -> &Inst {
        &self.insts[value.index()]
    }

    pub fn op(&self, value: Value) -> Op {
        self.inst(value).op
    }

    pub fn region(&self, region: u32) -> &Region {
        &self.regions[region as usize]
    }

    pub fn list(&self, list: u32) -> &[u64] {
        &self.lists[list as usize]
    }

    /// The bits of a constant whose lanes are all equal.
    pub fn as_bits(&self, value: Value) -> Option<u64> {
        match self.op(value) {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    pub fn as_int(&self, value: Value) -> Option<i64> {
        self.as_bits(value).filter(|_| !value.elem().is_float()).map(|bits| value.elem().signed(bits))
    }

    /// The bits of one lane of a constant.
    pub fn lane_bits(&self, value: Value, lane: usize) -> Option<u64> {
        match self.op(value) {
            Op::Lanes(list) => Some(self.list(list)[lane]),
            _ => self.as_bits(value),
        }
    }

    /// The operands of `value`, if `op` made it.
    pub fn operands_of(&self, value: Value, op: BinaryOp) -> Option<(Value, Value)> {
        let inst = self.inst(value);
        (inst.op == Op::Binary(op)).then(|| (inst.args[0], inst.args[1]))
    }

    /// Whether the function calls no other.
    pub fn is_leaf(&self) -> bool {
        !self.order.iter().any(|&value| self.op(value).is_call())
    }
}
