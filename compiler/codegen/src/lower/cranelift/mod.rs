//! Compiles a legal function with Cranelift: its control flow, calls and symbols.

mod ops;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, Block, BlockArg, ExternalName, InstBuilder, LibCall, types};
use cranelift_codegen::{Context, MachReloc, RelocTarget};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlift_hlo::{Error, Result, bail};

use super::{Code, Isa, Reach, Referent, Reloc};
use crate::kir::{Carried, Control, Elem, FuncId, Function, Op, Region, Symbol, Ty, Value};

/// The namespaces of Cranelift's external names.
const FUNCTIONS: u32 = 0;
const DATA: u32 = 1;

pub fn compile(function: &Function, isa: &Isa, reach: &Reach) -> Result<Code> {
    let mut context = Context::new();
    context.func.signature = signature(isa, &function.params, function.result);
    let stack = (function.stack_bytes > 0).then(|| {
        let slot = ir::StackSlotData::new(ir::StackSlotKind::ExplicitSlot, function.stack_bytes, 4);
        context.func.create_sized_stack_slot(slot)
    });
    Translator {
        source: function,
        isa,
        reach,
        cursor: FuncCursor::new(&mut context.func),
        values: vec![None; function.insts.len()],
        open: Vec::new(),
        callees: FxHashMap::default(),
        stack,
    }
    .translate();
    let backend = if is_mostly_calls(function) { isa.hasty_cranelift() } else { isa.cranelift() };
    if let Err(error) = context.compile(backend, &mut ControlPlane::default()) {
        return Err(Error::new(format!("cannot compile `{}`: {:?}", function.name, error.inner)));
    }
    let code = context.compiled_code().expect("the function has just been compiled");
    let relocs = code.buffer.relocs().iter().map(|reloc| relocation(reloc, &context.func));
    Ok(Code {
        name: function.name.clone(),
        bytes: code.code_buffer().to_vec(),
        relocs: relocs.collect::<Result<_>>()?,
    })
}

/// Whether a function only steers others, so that good registers would not make it faster.
fn is_mostly_calls(function: &Function) -> bool {
    const INSTRUCTIONS_PER_CALL: usize = 16;
    let calls = function.order.iter().filter(|&&value| function.op(value).is_call()).count();
    function.order.len() <= calls * INSTRUCTIONS_PER_CALL
}

struct Translator<'a> {
    source: &'a Function,
    isa: &'a Isa,
    reach: &'a Reach,
    cursor: FuncCursor<'a>,
    values: Vec<Option<ir::Value>>,
    /// For each open region, its loop header or second branch, and the block that follows it.
    open: Vec<(Block, Block)>,
    callees: FxHashMap<FuncId, ir::FuncRef>,
    stack: Option<ir::StackSlot>,
}

impl Translator<'_> {
    fn translate(mut self) {
        let source = self.source;
        let entry = self.block(source.params.iter().copied());
        self.cursor.insert_block(entry);
        for (position, &value) in source.order.iter().enumerate() {
            let inst = source.inst(value);
            match inst.op {
                Op::Begin(region) => self.begin(source.region(region)),
                Op::Middle(region) => self.middle(source.region(region)),
                Op::End(region) => self.end(source.region(region)),
                Op::Return => {
                    let results = self.all(&inst.args);
                    self.cursor.ins().return_(&results);
                    if position + 1 < source.order.len() {
                        let unreachable = self.block([]);
                        self.cursor.insert_block(unreachable);
                    }
                }
                Op::Call(callee) => {
                    let (callee, args) = (self.callee(callee, &inst.args), self.all(&inst.args));
                    let call = self.cursor.ins().call(callee, &args);
                    self.values[value.index()] = self.cursor.func.dfg.inst_results(call).first().copied();
                }
                Op::CallIndirect { returns } => {
                    let signature = signature(self.isa, &inst.args[1..], returns.then_some(inst.ty));
                    let (signature, args) =
                        (self.cursor.func.import_signature(signature), self.all(&inst.args));
                    let call = self.cursor.ins().call_indirect(signature, args[0], &args[1..]);
                    self.values[value.index()] = self.cursor.func.dfg.inst_results(call).first().copied();
                }
                _ => self.values[value.index()] = self.instruction(inst),
            }
        }
    }

    fn begin(&mut self, region: &Region) {
        let params = region.carried.iter().map(|carried| carried.param);
        let after = self.block(region.carried.iter().map(|carried| carried.result));
        let (kept, next) = match region.control {
            Control::For { index, lo, hi, .. } => {
                let body = self.block(params.chain([index]));
                let lo = self.get(lo);
                self.iterate(lo, hi, region, |carried| carried.first, [body, after]);
                (body, body)
            }
            Control::While { .. } => {
                let header = self.block(params);
                self.jump(header, region, |carried| carried.first);
                (header, header)
            }
            Control::If { cond } => {
                let (first, second, cond) = (self.block([]), self.block([]), self.condition(cond));
                self.cursor.ins().brif(cond, first, &[], second, &[]);
                (second, first)
            }
        };
        self.open.push((kept, after));
        self.cursor.insert_block(next);
    }

    fn middle(&mut self, region: &Region) {
        let (mut next, after) = *self.open.last().expect("a region is open");
        if let Control::While { cond } = region.control {
            next = self.block([]);
            let (results, cond) = (self.arguments(region, |carried| carried.param), self.condition(cond));
            self.cursor.ins().brif(cond, next, &[], after, &results);
        } else {
            self.jump(after, region, |carried| carried.first);
        }
        self.cursor.insert_block(next);
    }

    fn end(&mut self, region: &Region) {
        let (header, after) = self.open.pop().expect("a region is open");
        match region.control {
            Control::For { index, hi, step, .. } => {
                let index = self.get(index);
                let next = self.cursor.ins().iadd_imm_s(index, i64::from(step));
                self.iterate(next, hi, region, |carried| carried.second, [header, after]);
            }
            Control::While { .. } => self.jump(header, region, |carried| carried.second),
            Control::If { .. } => self.jump(after, region, |carried| carried.second),
        }
        self.cursor.insert_block(after);
    }

    /// Enters a loop's body if `index` is below `hi`, and otherwise leaves the loop.
    fn iterate(
        &mut self,
        index: ir::Value,
        hi: Value,
        region: &Region,
        field: Field,
        [body, after]: [Block; 2],
    ) {
        let (mut args, hi) = (self.arguments(region, field), self.get(hi));
        args.push(index.into());
        let is_below = self.cursor.ins().icmp(IntCC::SignedLessThan, index, hi);
        self.cursor.ins().brif(is_below, body, &args, after, &args[..region.carried.len()]);
    }

    fn jump(&mut self, block: Block, region: &Region, field: Field) {
        let args = self.arguments(region, field);
        self.cursor.ins().jump(block, &args);
    }

    fn arguments(&mut self, region: &Region, field: Field) -> SmallVec<BlockArg, 8> {
        region.carried.iter().map(|carried| self.get(field(carried)).into()).collect()
    }

    /// A new block whose parameters are the given values.
    fn block(&mut self, params: impl IntoIterator<Item = Value>) -> Block {
        let dfg = &mut self.cursor.func.dfg;
        let block = dfg.make_block();
        for param in params {
            self.values[param.index()] = Some(dfg.append_block_param(block, register_type(param.ty())));
        }
        block
    }

    /// A constant is made again for each use, so that it never occupies a register for long.
    fn get(&mut self, value: Value) -> ir::Value {
        self.values[value.index()].unwrap_or_else(|| self.constant(value))
    }

    fn all(&mut self, values: &[Value]) -> SmallVec<ir::Value, 8> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn callee(&mut self, callee: FuncId, args: &[Value]) -> ir::FuncRef {
        let name = self.name(callee.into());
        *self.callees.entry(callee).or_insert_with(|| {
            let signature = self.cursor.func.import_signature(signature(self.isa, args, callee.result()));
            let colocated = !self.reach.is_far(callee.into());
            self.cursor.func.import_function(ir::ExtFuncData { name, signature, colocated, patchable: false })
        })
    }

    fn address(&mut self, symbol: Symbol) -> ir::Value {
        let (name, colocated) = (self.name(symbol), !self.reach.is_far(symbol));
        let global = ir::GlobalValueData::Symbol { name, offset: 0.into(), colocated, tls: false };
        let global = self.cursor.func.create_global_value(global);
        self.cursor.ins().symbol_value(types::I64, global)
    }

    fn name(&mut self, symbol: Symbol) -> ExternalName {
        let name = match symbol {
            Symbol::Func(id) => ir::UserExternalName::new(FUNCTIONS, id.index() as u32),
            Symbol::Data(id) => ir::UserExternalName::new(DATA, id.index() as u32),
        };
        ExternalName::User(self.cursor.func.declare_imported_user_function(name))
    }
}

type Field = fn(&Carried) -> Value;

fn register_type(ty: Ty) -> ir::Type {
    let lane = match ty.elem {
        Elem::I8 => types::I8,
        Elem::I16 => types::I16,
        Elem::I32 => types::I32,
        Elem::I64 => types::I64,
        Elem::F32 => types::F32,
        Elem::F64 => types::F64,
    };
    if ty.is_vector() { ops::filled_with(lane) } else { lane }
}

fn signature(isa: &Isa, params: &[Value], result: Option<Ty>) -> ir::Signature {
    ir::Signature {
        params: params.iter().map(|param| AbiParam::new(register_type(param.ty()))).collect(),
        returns: result.map(|ty| AbiParam::new(register_type(ty))).into_iter().collect(),
        call_conv: isa.cranelift().default_call_conv(),
    }
}

fn relocation(reloc: &MachReloc, function: &ir::Function) -> Result<Reloc> {
    let target = match &reloc.target {
        RelocTarget::ExternalName(ExternalName::User(name)) => {
            let name = &function.params.user_named_funcs()[*name];
            (if name.namespace == FUNCTIONS { Referent::Func } else { Referent::Data })(name.index as usize)
        }
        RelocTarget::ExternalName(ExternalName::LibCall(call)) => Referent::Libm(match call {
            LibCall::CeilF32 => "ceilf",
            LibCall::CeilF64 => "ceil",
            LibCall::FloorF32 => "floorf",
            LibCall::FloorF64 => "floor",
            LibCall::TruncF32 => "truncf",
            LibCall::TruncF64 => "trunc",
            LibCall::NearestF32 => "nearbyintf",
            LibCall::NearestF64 => "nearbyint",
            LibCall::FmaF32 => "fmaf",
            LibCall::FmaF64 => "fma",
            other => bail!("generated code needs {other}, which the C library lacks"),
        }),
        other => bail!("generated code refers to {other:?}, which cannot be linked"),
    };
    Ok(Reloc { offset: reloc.offset as usize, kind: reloc.kind, target, addend: reloc.addend })
}
