//! Machine instructions, before and after their registers are assigned.

use super::opcode::{Flags, Opcode};
use crate::kir::Symbol;

/// A virtual register, which is written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(pub u32);

impl Var {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct VarInfo {
    /// 8 in a general register, and 16, 32 or 64 in a vector register, where float scalars live too.
    pub bytes: u8,
    /// How to make the value again, if no instruction computes it. Such a value is never spilled.
    pub known: Option<Known>,
}

impl VarInfo {
    pub fn is_vector(self) -> bool {
        self.bytes > 8
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Known {
    /// An entry of the constant pool.
    Constant(u32),
    /// The address of an offset in the stack frame.
    Frame(u32),
}

/// An entry of the constant pool.
pub type Constant = [u64; 4];

/// A general register from 0 to 15, or a vector register from 16 to 31.
pub type Reg = u8;

pub const RAX: Reg = 0;
pub const RDX: Reg = 2;
pub const RSP: Reg = 4;
pub const XMM0: Reg = 16;

#[derive(Clone, Copy, Debug)]
pub enum Base<R> {
    Reg(R),
    Frame,
    /// The stack pointer on entry, which only a function's first instructions can use.
    Entry,
    Pool(u32),
    Near(Symbol),
    /// The table entry that holds the address of something.
    Far(Symbol),
}

#[derive(Clone, Copy, Debug)]
pub struct Address<R> {
    pub base: Base<R>,
    /// A register, and the logarithm of its scale.
    pub index: Option<(R, u8)>,
    pub offset: i32,
}

impl<R> Address<R> {
    pub fn at(base: Base<R>, offset: i32) -> Self {
        Self { base, index: None, offset }
    }
}

/// The operand that may be in memory.
#[derive(Clone, Copy, Debug)]
pub enum Rm<R> {
    Reg(R),
    Mem(Address<R>),
}

impl From<Var> for Rm<Var> {
    fn from(var: Var) -> Self {
        Self::Reg(var)
    }
}

impl<R> From<Address<R>> for Rm<R> {
    fn from(address: Address<R>) -> Self {
        Self::Mem(address)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Imm {
    None,
    Byte(u8),
    Word(i32),
}

/// Where an instruction takes its operands. `a` and `b` have to be in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `dst = op(a, rm, b)`, of which `a` and `b` may be missing.
    Plain,
    /// `dst = op(rm)`, with no memory form.
    FromRegister,
    /// `dst = op(rm)`, with `dst` in the `vvvv` field and no memory form.
    VectorShift,
    /// `dst = op(rm)`, with the fields of the two operands swapped.
    Extract,
    /// `op(a, rm)` gives no value. `a` may be missing.
    Effect,
    /// `dst = op(a, rm)` overwrites `a`.
    Update,
    /// `dst = op(rm)` overwrites `rm`.
    UpdateSelf,
    /// `dst = a * rm + b`, or `a * b + rm`, overwrites any one operand.
    MulAdd { adds_rm: bool },
    /// `rdx:rax = op(a, rm)`, of which one half is the result.
    Double { result: Reg },
}

#[derive(Clone, Copy, Debug)]
pub struct Inst {
    pub opcode: Opcode,
    pub form: Form,
    /// Whether `a` and `rm` may change places.
    pub commutes: bool,
    pub dst: Option<Var>,
    pub a: Option<Var>,
    pub b: Option<Var>,
    pub rm: Rm<Var>,
    pub imm: Imm,
}

impl Inst {
    pub fn new(opcode: Opcode, a: Option<Var>, rm: impl Into<Rm<Var>>) -> Self {
        Self {
            opcode,
            form: Form::Plain,
            commutes: false,
            dst: None,
            a,
            b: None,
            rm: rm.into(),
            imm: Imm::None,
        }
    }

    pub fn unary(opcode: Opcode, rm: impl Into<Rm<Var>>) -> Self {
        Self::new(opcode, None, rm)
    }

    pub fn binary(opcode: Opcode, a: Var, rm: impl Into<Rm<Var>>) -> Self {
        Self::new(opcode, Some(a), rm)
    }

    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    pub fn imm(self, byte: u8) -> Self {
        Self { imm: Imm::Byte(byte), ..self }
    }

    /// Gives `visit` each variable that is read, and whether it has to be in a register.
    pub fn for_each_use(&self, mut visit: impl FnMut(Var, bool)) {
        let is_movable = self.commutes || matches!(self.form, Form::MulAdd { .. });
        self.a.into_iter().chain(self.b).for_each(|var| visit(var, !is_movable));
        match self.rm {
            Rm::Reg(var) => visit(var, !self.has_memory_form()),
            Rm::Mem(Address { base, index, .. }) => {
                if let Base::Reg(var) = base {
                    visit(var, true);
                }
                index.into_iter().for_each(|(var, _)| visit(var, true));
            }
        }
    }

    pub fn has_memory_form(&self) -> bool {
        !matches!(self.form, Form::FromRegister | Form::VectorShift | Form::Extract)
    }
}

/// What a selected function does next. The markers are those of the kernel IR.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Inst(Inst),
    Begin(u32),
    Middle(u32),
    End(u32),
    Return(Option<Var>),
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Control {
    /// The index is the first carried value.
    For { hi: Var, may_be_empty: bool },
    /// The instruction before the middle marker sets the flags.
    While(Flags),
    /// The instruction before the opening marker sets the flags.
    If(Flags),
    #[default]
    Pruned,
}

/// See [`crate::kir::Carried`].
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    pub first: Var,
    pub second: Var,
    pub param: Var,
    pub result: Var,
}

#[derive(Clone, Debug, Default)]
pub struct Region {
    pub control: Control,
    pub carried: Vec<Carried>,
}

impl Region {
    pub fn is_loop(&self) -> bool {
        matches!(self.control, Control::For { .. } | Control::While(_))
    }
}

/// A function over virtual registers.
#[derive(Default)]
pub struct Selected {
    /// The parameters that arrive in registers.
    pub params: Vec<(Var, Reg)>,
    pub steps: Vec<Step>,
    pub regions: Vec<Region>,
    pub vars: Vec<VarInfo>,
    pub pool: Vec<Constant>,
}

/// An instruction whose fields are all known.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub opcode: Opcode,
    pub reg: Reg,
    pub vvvv: Reg,
    pub rm: Rm<Reg>,
    pub imm: Imm,
}

impl Machine {
    pub fn new(opcode: Opcode, reg: Reg, rm: Rm<Reg>) -> Self {
        Self { opcode, reg, vvvv: 0, rm, imm: Imm::None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

#[derive(Clone, Copy, Debug)]
pub enum Item {
    Machine(Machine),
    /// A variable has just been written to a register. It is stored here if it turns out to need a slot.
    Defined(Var, Reg),
    /// `cqo` or `cdq`.
    ExtendSign {
        w: bool,
    },
    AlignLoop,
    Label(Label),
    Jump(Option<Flags>, Label),
    Return,
}

/// A function over real registers.
#[derive(Default)]
pub struct Allocated {
    pub items: Vec<Item>,
    pub labels: u32,
    /// For each variable that is ever read from the frame, its offset and size.
    pub slots: Vec<Option<(u32, u8)>>,
    pub frame_bytes: u32,
    /// A bit for each register that is written.
    pub written: u32,
}
