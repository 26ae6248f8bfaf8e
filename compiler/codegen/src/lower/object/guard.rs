//! The check that an x86-64 CPU has the instructions of its code. The kernel IR has no `cpuid`, so these two
//! small functions are assembled here.

use cranelift_codegen::binemit::Reloc as RelocKind;

use crate::lower::{Code, Cpu, Referent, Reloc};

/// SSE3, SSSE3, SSE4.1, SSE4.2 and POPCNT, in `ecx` of leaf 1.
const V2_BASIC: u32 = 1 | 1 << 9 | 1 << 19 | 1 << 20 | 1 << 23;
/// FMA, OSXSAVE, AVX and F16C, in the same place.
const V3_BASIC: u32 = V2_BASIC | 1 << 12 | 1 << 27 | 1 << 28 | 1 << 29;
/// The operating system saves both halves of vector registers, in `eax` of extended control register 0.
const V3_SAVED: u32 = 1 << 1 | 1 << 2;
/// BMI1, AVX2 and BMI2, in `ebx` of leaf 7.
const V3_STRUCTURED: u32 = 1 << 3 | 1 << 5 | 1 << 8;
/// LZCNT, in `ecx` of leaf 0x80000001.
const V3_EXTENDED: u32 = 1 << 5;
/// The mask registers and all of the 32 long ones are saved too.
const V4_SAVED: u32 = V3_SAVED | 7 << 5;
/// AVX-512 F, DQ, CD, BW and VL.
const V4_STRUCTURED: u32 = V3_STRUCTURED | 1 << 16 | 1 << 17 | 1 << 28 | 1 << 30 | 1 << 31;

const CPUID: &[u8] = &[0x0f, 0xa2];
const XGETBV: &[u8] = &[0x0f, 0x01, 0xd0];
const EAX: u8 = 0;
const ECX: u8 = 1;
const EBX: u8 = 3;

/// Returns the address of `body` if the CPU is of the level, and otherwise that of code which returns `status`.
/// It keeps the registers that hold arguments.
pub fn resolver(cpu: Cpu, body: Referent, status: i32) -> Code {
    let (saved, structured) =
        if cpu == Cpu::X86V4 { (V4_SAVED, V4_STRUCTURED) } else { (V3_SAVED, V3_STRUCTURED) };
    // Each question is safe to ask once those before it have been answered well.
    let questions: &[(&[u8], u32, u8, u32)] = match cpu {
        Cpu::X86V3 | Cpu::X86V4 => &[
            (CPUID, 1, ECX, V3_BASIC),
            (XGETBV, 0, EAX, saved),
            (CPUID, 7, EBX, structured),
            (CPUID, 0x8000_0001, ECX, V3_EXTENDED),
        ],
        _ => &[(CPUID, 1, ECX, V2_BASIC)],
    };
    let mut bytes = vec![0x53, 0x51, 0x52]; // push rbx; push rcx; push rdx
    let mut exits = Vec::new();
    for &(instruction, leaf, answer, wanted) in questions {
        bytes.push(0xb8); // mov eax, leaf
        bytes.extend(leaf.to_le_bytes());
        bytes.extend([0x31, 0xc9]); // xor ecx, ecx
        bytes.extend(instruction);
        bytes.extend([0xf7, 0xd0 | answer, 0xf7, 0xc0 | answer]); // not answer; test answer, wanted
        bytes.extend(wanted.to_le_bytes());
        bytes.extend([0x75, 0]); // jnz done
        exits.push(bytes.len());
    }
    let done = bytes.len();
    exits.into_iter().for_each(|end| bytes[end - 1] = (done - end) as u8);
    bytes.extend([0x5a, 0x59, 0x5b, 0x48, 0x8d, 0x05, 0, 0, 0, 0]); // pop rdx; pop rcx; pop rbx; lea rax, [body]
    let reloc = Reloc { offset: bytes.len() - 4, kind: RelocKind::X86PCRel4, target: body, addend: -4 };
    bytes.extend([0x74, 7, 0x48, 0x8d, 0x05, 1, 0, 0, 0, 0xc3]); // jz 1f; lea rax, [refuse]; 1: ret
    bytes.push(0xb8); // refuse: mov eax, status; ret
    bytes.extend(status.to_le_bytes());
    bytes.push(0xc3);
    Code { name: "check the CPU".into(), bytes, relocs: vec![reloc] }
}

/// Jumps to what `resolver` returns, which the loader has put in the table of addresses if `is_resolved`.
pub fn entry(resolver: Referent, is_resolved: bool) -> Code {
    let (bytes, offset, kind) = if is_resolved {
        (vec![0xff, 0x25, 0, 0, 0, 0], 2, RelocKind::X86GOTPCRel4) // jmp [resolver's entry]
    } else {
        (vec![0xe8, 0, 0, 0, 0, 0xff, 0xe0], 1, RelocKind::X86CallPCRel4) // call resolver; jmp rax
    };
    Code { name: "enter".into(), bytes, relocs: vec![Reloc { offset, kind, target: resolver, addend: -4 }] }
}
