//! The opcodes that are used, as the processor manuals list them.

use crate::kir::Ty;

/// The mandatory prefix, numbered as in a VEX prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

/// The escape bytes, numbered as in a VEX prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Map {
    None,
    X0F,
    X0F38,
    X0F3A,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    pub is_vex: bool,
    pub prefix: Prefix,
    pub map: Map,
    pub byte: u8,
    /// The W bit, which mostly means 64-bit operands.
    pub w: bool,
    /// Vector operands have `16 << l` bytes. Those of 64 take an EVEX prefix in place of VEX.
    pub l: u8,
    /// What goes in the `reg` field, for an instruction that has no operand there.
    pub extension: u8,
}

impl Opcode {
    pub const fn w(self, w: bool) -> Self {
        Self { w, ..self }
    }

    /// For vector operands of this many bytes.
    pub const fn sized(self, bytes: usize) -> Self {
        Self { l: (bytes / 32) as u8, ..self }
    }

    /// A later member of a family of opcodes.
    pub const fn plus(self, distance: u8) -> Self {
        Self { byte: self.byte + distance, ..self }
    }

    pub const fn slash(self, extension: u8) -> Self {
        Self { extension, ..self }
    }

    /// The `ps`, `pd`, `ss` or `sd` form of a float instruction.
    pub const fn on(self, ty: Ty) -> Self {
        let prefix = match (ty.is_vector(), ty.elem.bytes()) {
            (true, 4) => Prefix::None,
            (true, _) => Prefix::X66,
            (false, 4) => Prefix::XF3,
            (false, _) => Prefix::XF2,
        };
        Self { prefix, w: self.w || (ty.bytes() == 64 && ty.elem.bytes() == 8), ..self.sized(ty.bytes()) }
    }

    pub const fn is_evex(self) -> bool {
        self.l == 2
    }
}

macro_rules! opcodes {
    ($is_vex:literal: $($name:ident = $prefix:ident $map:ident $byte:literal $(/ $extension:literal)?,)+) => {$(
        pub const $name: Opcode = Opcode {
            is_vex: $is_vex,
            prefix: Prefix::$prefix,
            map: Map::$map,
            byte: $byte,
            w: false,
            l: 0,
            extension: 0 $(| $extension)?,
        };
    )+};
}

opcodes! { false:
    ADD = None None 0x03,
    OR = None None 0x0b,
    AND = None None 0x23,
    SUB = None None 0x2b,
    XOR = None None 0x33,
    CMP = None None 0x3b,
    MOVSXD = None None 0x63,
    IMUL_IMM = None None 0x69,
    ARITHMETIC_IMM = None None 0x81,
    ARITHMETIC_IMM8 = None None 0x83,
    STORE8 = None None 0x88,
    STORE16 = X66 None 0x89,
    STORE = None None 0x89,
    MOV = None None 0x8b,
    LEA = None None 0x8d,
    SHL_IMM = None None 0xc1 / 4,
    SHR_IMM = None None 0xc1 / 5,
    SAR_IMM = None None 0xc1 / 7,
    MOV_IMM = None None 0xc7,
    MUL_WIDE = None None 0xf7 / 4,
    IMUL_WIDE = None None 0xf7 / 5,
    DIV = None None 0xf7 / 6,
    IDIV = None None 0xf7 / 7,
    PREFETCHT0 = None X0F 0x18 / 1,
    CMOV = None X0F 0x40,
    IMUL = None X0F 0xaf,
    MOVZX8 = None X0F 0xb6,
    MOVZX16 = None X0F 0xb7,
    MOVSX8 = None X0F 0xbe,
    MOVSX16 = None X0F 0xbf,
    POPCNT = XF3 X0F 0xb8,
    TZCNT = XF3 X0F 0xbc,
    LZCNT = XF3 X0F 0xbd,
}

// Float arithmetic, to be completed by `Opcode::on`.
opcodes! { true:
    VLOAD = None X0F 0x10,
    VSTORE = None X0F 0x11,
    VUNPCKL = None X0F 0x14,
    VUNPCKH = None X0F 0x15,
    VCVTSI2 = None X0F 0x2a,
    VCVTT2SI = None X0F 0x2c,
    VUCOMI = None X0F 0x2e,
    VMOVMSK = None X0F 0x50,
    VSQRT = None X0F 0x51,
    VAND = None X0F 0x54,
    VANDN = None X0F 0x55,
    VOR = None X0F 0x56,
    VXOR = None X0F 0x57,
    VADD = None X0F 0x58,
    VMUL = None X0F 0x59,
    VCVT_WIDTH = None X0F 0x5a,
    VSUB = None X0F 0x5c,
    VMIN = None X0F 0x5d,
    VDIV = None X0F 0x5e,
    VMAX = None X0F 0x5f,
    VCMP = None X0F 0xc2,
    VSHUF = None X0F 0xc6,
}

opcodes! { true:
    ANDN = None X0F38 0xf2,
    SHLX = X66 X0F38 0xf7,
    SARX = XF3 X0F38 0xf7,
    SHRX = XF2 X0F38 0xf7,
    VMOVDDUP = XF2 X0F 0x12,
    VMOVAPS = None X0F 0x28,
    VCVTDQ2PS = None X0F 0x5b,
    VCVTTPS2DQ = XF3 X0F 0x5b,
    VCVTDQ2PD = XF3 X0F 0xe6,
    VCVTTPD2DQ = X66 X0F 0xe6,
    VPCMPGTB = X66 X0F 0x64,
    VMOVD_IN = X66 X0F 0x6e,
    VPSRLW_IMM = X66 X0F 0x71 / 2,
    VPSRAW_IMM = X66 X0F 0x71 / 4,
    VPSLLW_IMM = X66 X0F 0x71 / 6,
    VPCMPEQB = X66 X0F 0x74,
    VPCMPEQD = X66 X0F 0x76,
    VMOVD_OUT = X66 X0F 0x7e,
    VPADDQ = X66 X0F 0xd4,
    VPMULLW = X66 X0F 0xd5,
    VPMINUB = X66 X0F 0xda,
    VPMAXUB = X66 X0F 0xde,
    VPMULHUW = X66 X0F 0xe4,
    VPMULHW = X66 X0F 0xe5,
    VPMINSW = X66 X0F 0xea,
    VPMAXSW = X66 X0F 0xee,
    VPMULUDQ = X66 X0F 0xf4,
    VPMADDWD = X66 X0F 0xf5,
    VPSUBB = X66 X0F 0xf8,
    VPADDB = X66 X0F 0xfc,
    VPSHUFB = X66 X0F38 0x00,
    VCVTPH2PS = X66 X0F38 0x13,
    VPERMPS = X66 X0F38 0x16,
    VBROADCASTSS = X66 X0F38 0x18,
    VBROADCASTSD = X66 X0F38 0x19,
    VPABSB = X66 X0F38 0x1c,
    VPMOVSXBW = X66 X0F38 0x20,
    VPMOVSXBD = X66 X0F38 0x21,
    VPMOVSXWD = X66 X0F38 0x23,
    VPMOVSXDQ = X66 X0F38 0x25,
    VPCMPEQQ = X66 X0F38 0x29,
    VMASKMOVPS = X66 X0F38 0x2c,
    VPMOVZXBW = X66 X0F38 0x30,
    VPMOVZXBD = X66 X0F38 0x31,
    VPMOVZXWD = X66 X0F38 0x33,
    VPMOVZXDQ = X66 X0F38 0x35,
    VPCMPGTQ = X66 X0F38 0x37,
    VPMINSB = X66 X0F38 0x38,
    VPMINSD = X66 X0F38 0x39,
    VPMINUW = X66 X0F38 0x3a,
    VPMINUD = X66 X0F38 0x3b,
    VPMAXSB = X66 X0F38 0x3c,
    VPMAXSD = X66 X0F38 0x3d,
    VPMAXUW = X66 X0F38 0x3e,
    VPMAXUD = X66 X0F38 0x3f,
    VPMULLD = X66 X0F38 0x40,
    VPSRLV = X66 X0F38 0x45,
    VPSRAV = X66 X0F38 0x46,
    VPSLLV = X66 X0F38 0x47,
    VFMADD132 = X66 X0F38 0x98,
    VPERMPD = X66 X0F3A 0x01,
    VPERM2F128 = X66 X0F3A 0x06,
    VROUNDPS = X66 X0F3A 0x08,
    VBLENDPS = X66 X0F3A 0x0c,
    VPEXTRW = X66 X0F3A 0x15,
    VPEXTRD = X66 X0F3A 0x16,
    VINSERTF128 = X66 X0F3A 0x18,
    VEXTRACTF128 = X66 X0F3A 0x19,
    VCVTPS2PH = X66 X0F3A 0x1d,
    VINSERTPS = X66 X0F3A 0x21,
    VPINSRD = X66 X0F3A 0x22,
    VBLENDVPS = X66 X0F3A 0x4a,
    VPBLENDVB = X66 X0F3A 0x4c,
}

/// A condition on the flags, numbered as in `jcc` and `cmovcc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(pub u8);

impl Flags {
    pub const BELOW: Self = Self(0x2);
    pub const ABOVE_OR_EQUAL: Self = Self(0x3);
    pub const EQUAL: Self = Self(0x4);
    pub const NOT_EQUAL: Self = Self(0x5);
    pub const BELOW_OR_EQUAL: Self = Self(0x6);
    pub const ABOVE: Self = Self(0x7);
    pub const LESS: Self = Self(0xc);
    pub const GREATER_OR_EQUAL: Self = Self(0xd);
    pub const LESS_OR_EQUAL: Self = Self(0xe);
    pub const GREATER: Self = Self(0xf);

    pub fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}
