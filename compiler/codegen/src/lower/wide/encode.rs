//! Writes a function's bytes: its prologue and epilogues, instructions, jumps and constant pool.
//!
//! All instructions share one layout, a legacy, VEX or EVEX prefix before a ModRM operand, so no tables have to be
//! built before the first can be encoded.

use cranelift_codegen::binemit::Reloc as RelocKind;

use super::inst::{Address, Allocated, Base, Constant, Imm, Item, Label, Machine, RAX, RSP, Reg, Rm};
use super::opcode::{self as op, Flags, Map, Opcode, Prefix};
use crate::lower::Reloc;

const CALLEE_SAVED: [Reg; 6] = [3, 5, 12, 13, 14, 15];
const PAGE: u32 = 4096;

pub fn encode(function: &Allocated, pool: &[Constant]) -> (Vec<u8>, Vec<Reloc>) {
    let mut encoder = Encoder {
        function,
        bytes: Vec::with_capacity(4 * function.items.len() + 32 * pool.len() + 64),
        relocs: Vec::new(),
        labels: vec![None; function.labels as usize],
        forward_jumps: Vec::new(),
        pool_references: Vec::new(),
    };
    encoder.prologue();
    function.items.iter().for_each(|item| encoder.item(item));
    let Encoder { mut bytes, relocs, labels, forward_jumps, pool_references, .. } = encoder;
    for (field, label) in forward_jumps {
        let target = labels[label.0 as usize].expect("a label that is jumped to is placed");
        point(&mut bytes, field, field + 4, target);
    }
    // Entries that became immediates or were never needed take no room.
    let mut places = vec![None; pool.len()];
    for (field, end, entry) in pool_references {
        let place = *places[entry as usize].get_or_insert_with(|| {
            const BREAKPOINT: u8 = 0xcc;
            bytes.resize(bytes.len().next_multiple_of(32), BREAKPOINT);
            pool[entry as usize].iter().for_each(|word| bytes.extend(word.to_le_bytes()));
            bytes.len() - 32
        });
        point(&mut bytes, field, end, place);
    }
    (bytes, relocs)
}

/// Sets the displacement of the instruction that ends at `end`.
fn point(bytes: &mut [u8], field: usize, end: usize, target: usize) {
    bytes[field..field + 4].copy_from_slice(&(target.wrapping_sub(end) as u32).to_le_bytes());
}

/// A move between a register and an operand, for a variable of the given size.
pub fn load(bytes: u8, reg: Reg, from: Rm<Reg>) -> Machine {
    let vector = if matches!(from, Rm::Reg(_)) { op::VMOVAPS } else { op::VLOAD };
    Machine::new(if bytes == 8 { op::MOV.w(true) } else { vector.sized(bytes.into()) }, reg, from)
}

pub fn store(bytes: u8, slot: u32, reg: Reg) -> Machine {
    Machine::new(
        if bytes == 8 { op::STORE.w(true) } else { op::VSTORE.sized(bytes.into()) },
        reg,
        in_frame(slot),
    )
}

pub fn in_frame(offset: u32) -> Rm<Reg> {
    Address::at(Base::Frame, offset as i32).into()
}

/// The form of `add`, `cmp` and their family that takes an immediate.
pub fn with_immediate(opcode: Opcode, value: i32) -> (Opcode, Imm) {
    let (family, imm) = match i8::try_from(value) {
        Ok(byte) => (op::ARITHMETIC_IMM8, Imm::Byte(byte as u8)),
        Err(_) => (op::ARITHMETIC_IMM, Imm::Word(value)),
    };
    (family.w(opcode.w).slash(opcode.byte >> 3), imm)
}

struct Encoder<'a> {
    function: &'a Allocated,
    bytes: Vec<u8>,
    relocs: Vec<Reloc>,
    labels: Vec<Option<usize>>,
    forward_jumps: Vec<(usize, Label)>,
    /// A displacement field, the end of its instruction, and an entry of the pool.
    pool_references: Vec<(usize, usize, u32)>,
}

impl Encoder<'_> {
    fn saved(&self) -> impl DoubleEndedIterator<Item = Reg> + use<> {
        let written = self.function.written;
        CALLEE_SAVED.into_iter().filter(move |reg| written >> reg & 1 == 1)
    }

    /// Leaves the stack pointer of the entry in `rax`. The frame is aligned for vectors, so the stack pointer
    /// to go back to is kept just past it.
    fn prologue(&mut self) {
        self.machine(&load(8, RAX, Rm::Reg(RSP)));
        self.saved().for_each(|reg| self.push_or_pop(0x50, reg));
        let frame = self.function.frame_bytes;
        if frame == 0 {
            return;
        }
        self.adjust_stack(op::AND, -32);
        let mut remaining = frame.next_multiple_of(32) + 32;
        // Each page is touched in turn, so that a large frame cannot step over the stack's guard.
        while remaining > PAGE / 2 {
            self.adjust_stack(op::SUB, PAGE as i32 / 2);
            self.machine(&store(8, 0, RAX));
            remaining -= PAGE / 2;
        }
        self.adjust_stack(op::SUB, remaining as i32);
        self.machine(&store(8, frame, RAX));
    }

    fn epilogue(&mut self) {
        const VZEROUPPER_RET: [u8; 4] = [0xc5, 0xf8, 0x77, 0xc3];
        if self.function.frame_bytes > 0 {
            // The stack pointer never passes the saved registers, or a signal could overwrite them.
            const RCX: Reg = 1;
            self.machine(&load(8, RCX, in_frame(self.function.frame_bytes)));
            let saved = Address::at(Base::Reg(RCX), -8 * self.saved().count() as i32);
            self.machine(&Machine::new(op::LEA.w(true), RSP, saved.into()));
        }
        self.saved().rev().for_each(|reg| self.push_or_pop(0x58, reg));
        self.bytes.extend(VZEROUPPER_RET);
    }

    fn adjust_stack(&mut self, opcode: Opcode, amount: i32) {
        let (opcode, imm) = with_immediate(opcode.w(true), amount);
        self.machine(&Machine { imm, ..Machine::new(opcode, opcode.extension, Rm::Reg(RSP)) });
    }

    fn push_or_pop(&mut self, opcode: u8, reg: Reg) {
        self.bytes.extend((reg >= 8).then_some(0x41));
        self.bytes.push(opcode + reg % 8);
    }

    fn item(&mut self, item: &Item) {
        match *item {
            Item::Machine(ref machine) => self.machine(machine),
            Item::Defined(var, reg) => {
                if let Some((slot, bytes)) = self.function.slots[var.index()] {
                    self.machine(&store(bytes, slot, reg));
                }
            }
            Item::ExtendSign { w } => self.bytes.extend(w.then_some(0x48).into_iter().chain([0x99])),
            Item::AlignLoop => self.pad(self.bytes.len().wrapping_neg() % 32),
            Item::Label(label) => self.labels[label.0 as usize] = Some(self.bytes.len()),
            Item::Jump(flags, label) => self.jump(flags, label),
            Item::Return => self.epilogue(),
        }
    }

    /// Writes as few no-ops as fill the space.
    fn pad(&mut self, mut bytes: usize) {
        const NOPS: [&[u8]; 9] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        while bytes > 0 {
            let nop = NOPS[bytes.min(NOPS.len()) - 1];
            self.bytes.extend(nop);
            bytes -= nop.len();
        }
    }

    fn jump(&mut self, flags: Option<Flags>, label: Label) {
        let behind = self.labels[label.0 as usize].map(|target| self.bytes.len() + 2 - target);
        if let Some(distance @ ..=128) = behind {
            return self
                .bytes
                .extend([flags.map_or(0xeb, |flags| 0x70 + flags.0), distance.wrapping_neg() as u8]);
        }
        match flags {
            Some(flags) => self.bytes.extend([0x0f, 0x80 + flags.0]),
            None => self.bytes.push(0xe9),
        }
        self.forward_jumps.push((self.bytes.len(), label));
        self.bytes.extend([0; 4]);
    }

    fn machine(&mut self, &Machine { opcode, reg, vvvv, rm, imm }: &Machine) {
        let (base, index) = match rm {
            Rm::Reg(reg) => (Some(reg), None),
            Rm::Mem(Address { base: Base::Reg(reg), index, .. }) => (Some(reg), index),
            Rm::Mem(Address { base: Base::Frame, index, .. }) => (Some(RSP), index),
            Rm::Mem(Address { base: Base::Entry, .. }) => (Some(RAX), None),
            Rm::Mem(_) => (None, None),
        };
        let high = |reg: Option<Reg>| reg.map_or(0, |reg| reg >> 3 & 1);
        self.opcode(opcode, high(Some(reg)) << 2 | high(index.map(|(reg, _)| reg)) << 1 | high(base), vvvv);
        let reg = (reg & 7) << 3;
        let imm_bytes = match imm {
            Imm::None => 0,
            Imm::Byte(_) => 1,
            Imm::Word(_) => 4,
        };
        match (rm, base) {
            (Rm::Reg(rm), _) => self.bytes.push(0xc0 | reg | rm & 7),
            (Rm::Mem(address), Some(base)) => self.indirect(opcode, reg, base & 7, index, address.offset),
            (Rm::Mem(address), None) => self.relative(reg, address.base, imm_bytes),
        }
        match imm {
            Imm::None => {}
            Imm::Byte(byte) => self.bytes.push(byte),
            Imm::Word(word) => self.bytes.extend(word.to_le_bytes()),
        }
    }

    /// `rxb` holds the fourth bits of the `reg`, index and base registers.
    fn opcode(&mut self, opcode: Opcode, rxb: u8, vvvv: Reg) {
        let w = u8::from(opcode.w);
        if opcode.is_evex() {
            // The constant bits choose 512-bit operands among the first 16 registers, with no mask.
            let middle = w << 7 | (!vvvv & 15) << 3 | 4 | opcode.prefix as u8;
            return self.bytes.extend([
                0x62,
                (!rxb & 7) << 5 | 0x10 | opcode.map as u8,
                middle,
                0x48,
                opcode.byte,
            ]);
        }
        if opcode.is_vex {
            let tail = (!vvvv & 15) << 3 | opcode.l << 2 | opcode.prefix as u8;
            if rxb & 3 == 0 && !opcode.w && opcode.map == Map::X0F {
                self.bytes.extend([0xc5, (!rxb & 4) << 5 | tail, opcode.byte]);
            } else {
                self.bytes.extend([0xc4, (!rxb & 7) << 5 | opcode.map as u8, w << 7 | tail, opcode.byte]);
            }
            return;
        }
        if opcode.prefix != Prefix::None {
            self.bytes.push([0x66, 0xf3, 0xf2][opcode.prefix as usize - 1]);
        }
        // Without a REX prefix, four of the byte registers would mean `ah` to `bh`.
        if opcode.w || rxb != 0 || opcode == op::STORE8 {
            self.bytes.push(0x40 | w << 3 | rxb);
        }
        self.bytes.extend((opcode.map == Map::X0F).then_some(0x0f));
        self.bytes.push(opcode.byte);
    }

    fn indirect(&mut self, opcode: Opcode, reg: u8, base: u8, index: Option<(Reg, u8)>, offset: i32) {
        /// As a base, this means that an index byte follows. As an index, it means none.
        const ESCAPE: u8 = 4;
        /// Without a displacement, this base would mean the instruction pointer.
        const RBP: u8 = 5;
        let (mode, length) = match offset {
            0 if base != RBP => (0x00, 0),
            // EVEX would scale a short displacement.
            -128..=127 if !opcode.is_evex() => (0x40, 1),
            _ => (0x80, 4),
        };
        match index.or((base == ESCAPE).then_some((ESCAPE, 0))) {
            Some((index, scale)) => {
                self.bytes.extend([mode | reg | ESCAPE, scale << 6 | (index & 7) << 3 | base])
            }
            None => self.bytes.push(mode | reg | base),
        }
        self.bytes.extend(&offset.to_le_bytes()[..length]);
    }

    fn relative(&mut self, reg: u8, base: Base<Reg>, imm_bytes: usize) {
        self.bytes.push(reg | 5);
        let (offset, rest) = (self.bytes.len(), 4 + imm_bytes);
        self.bytes.extend([0; 4]);
        let (kind, symbol) = match base {
            Base::Pool(entry) => return self.pool_references.push((offset, offset + rest, entry)),
            Base::Near(symbol) => (RelocKind::X86PCRel4, symbol),
            Base::Far(symbol) => (RelocKind::X86GOTPCRel4, symbol),
            Base::Reg(_) | Base::Frame | Base::Entry => unreachable!("these have a base register"),
        };
        self.relocs.push(Reloc { offset, kind, target: symbol.into(), addend: -(rest as i64) });
    }
}
