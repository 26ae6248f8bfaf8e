//! The instruction sets that code is generated for.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use itertools::Itertools;
use target_lexicon::{Architecture, Triple};
use xlift_hlo::{Error, Result, ensure};
use xlift_passes::Target;

use super::legalize::Abilities;

/// A level of an architecture. Each x86-64 level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cpu {
    Aarch64,
    /// SSE2.
    X86V1,
    /// SSE4.2 and POPCNT.
    X86V2,
    /// AVX2, FMA, F16C, BMI2 and LZCNT.
    X86V3,
    /// AVX-512 F, BW, CD, DQ and VL.
    X86V4,
}

impl Cpu {
    const ALL: [Self; 5] = [Self::X86V1, Self::X86V2, Self::X86V3, Self::X86V4, Self::Aarch64];

    /// The highest level that this machine has.
    pub fn host() -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
            }
            if has!("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt") {
                let is_v3 = has!("avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt");
                let is_v4 = is_v3 && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
                return Ok(if is_v4 {
                    Self::X86V4
                } else if is_v3 {
                    Self::X86V3
                } else {
                    Self::X86V2
                });
            }
        }
        Self::baseline(&Triple::host())
    }

    /// The level that every machine of a target has.
    pub fn baseline(triple: &Triple) -> Result<Self> {
        match triple.architecture {
            Architecture::X86_64 => Ok(Self::X86V1),
            Architecture::Aarch64(target_lexicon::Aarch64Architecture::Aarch64) => Ok(Self::Aarch64),
            other => Err(Error::new(format!("cannot generate code for {other}"))
                .help("the architectures are x86_64 and aarch64")),
        }
    }

    pub fn is_x86(self) -> bool {
        self != Self::Aarch64
    }

    fn includes(self, other: Self) -> bool {
        self >= other && self.is_x86() == other.is_x86()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Aarch64 => "armv8-a",
            Self::X86V1 => "x86-64",
            Self::X86V2 => "x86-64-v2",
            Self::X86V3 => "x86-64-v3",
            Self::X86V4 => "x86-64-v4",
        }
    }

    fn cranelift_features(self) -> &'static [&'static str] {
        const X86: [&str; 11] = [
            "has_sse3",
            "has_ssse3",
            "has_sse41",
            "has_sse42",
            "has_popcnt",
            "has_avx",
            "has_avx2",
            "has_fma",
            "has_bmi1",
            "has_bmi2",
            "has_lzcnt",
        ];
        match self {
            Self::Aarch64 | Self::X86V1 => &[],
            Self::X86V2 => &X86[..5],
            Self::X86V3 | Self::X86V4 => &X86,
        }
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Cpu {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_any = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        // C compilers' names stand for a level that all such CPUs have.
        let level = match name {
            "core-avx2" | "haswell" | "broadwell" | "sapphirerapids" => Self::X86V3.name(),
            _ if is_any(&["skylake", "cascadelake", "icelake", "alderlake", "znver"]) => Self::X86V3.name(),
            "nehalem" | "westmere" | "sandybridge" | "ivybridge" => Self::X86V2.name(),
            _ if is_any(&["armv8", "armv9", "neoverse-", "cortex-a"]) => Self::Aarch64.name(),
            _ => name,
        };
        Self::ALL.into_iter().find(|cpu| cpu.name() == level).ok_or_else(|| {
            Error::new(format!("unknown CPU `{name}`"))
                .help(format!("choose from {}", Self::ALL.iter().join(", ")))
        })
    }
}

/// A machine to generate code for, and the lowerings to use on it.
#[derive(Clone)]
pub struct Isa {
    cpu: Cpu,
    is_wide: bool,
    caches: [usize; 3],
    splits_vectors: bool,
    cranelift: OwnedTargetIsa,
    /// The same, with a register allocator that is quick and careless.
    hasty: OwnedTargetIsa,
}

/// The data caches that are assumed of a machine that cannot be asked.
const USUAL_CACHES: [usize; 3] = [32 << 10, 512 << 10, 8 << 20];

impl Isa {
    /// This machine. `XLIFT_ISA` may name a lower level, or be `cranelift` to turn the wide lowering off.
    pub fn host() -> Result<Self> {
        static HOST: LazyLock<Result<Isa>> = LazyLock::new(|| {
            let best = Cpu::host()?;
            let choice = std::env::var("XLIFT_ISA").unwrap_or_default();
            let cpu = match choice.as_str() {
                "" | "cranelift" => best,
                name => name.parse().map_err(|error: Error| error.context("XLIFT_ISA"))?,
            };
            ensure!(best.includes(cpu), "XLIFT_ISA: this machine cannot run {cpu}");
            let isa = Isa {
                caches: host_caches(),
                splits_vectors: host_splits_vectors(),
                ..Isa::new(Triple::host(), cpu)?
            };
            Ok(if choice == "cranelift" { isa.without_wide() } else { isa })
        });
        HOST.clone()
    }

    /// Every way of generating code that this machine can run, the fastest first.
    pub fn all_on_host() -> Vec<Self> {
        let Ok(best) = Cpu::host() else { return Vec::new() };
        let level = |cpu| Self::new(Triple::host(), cpu).ok();
        let wide = level(best).filter(Self::is_wide);
        let baseline = level(Cpu::X86V1).filter(|_| best > Cpu::X86V1);
        [wide, level(best).map(Self::without_wide), baseline].into_iter().flatten().collect()
    }

    /// The machine that a target triple and a CPU name. Without either it is this one, short of AVX-512, which
    /// many that the code may be copied to lack. With only a triple it is that target's baseline, and the CPU `native` is this machine's.
    pub fn named(target: Option<&str>, cpu: Option<&str>) -> Result<Self> {
        let parse = |name: &str| {
            let mut triple = Triple::from_str(name).map_err(|cause| {
                Error::new(format!("unknown target `{name}`: {cause}"))
                    .help("try x86_64-linux-gnu or aarch64-linux-gnu")
            })?;
            if triple.binary_format == target_lexicon::BinaryFormat::Unknown {
                triple.binary_format = target_lexicon::BinaryFormat::Elf;
            }
            Ok::<_, Error>(triple)
        };
        let triple = target.map_or_else(|| Ok(Triple::host()), parse)?;
        let cpu = match (target, cpu) {
            (None, None) => return Self::host().map(|host| Self { cpu: host.cpu.min(Cpu::X86V3), ..host }),
            (None, Some("native")) => return Self::host(),
            (_, None) => Cpu::baseline(&triple)?,
            (_, Some("native")) => Cpu::host()?,
            (_, Some(name)) => name.parse()?,
        };
        Self::new(triple, cpu)
    }

    /// Any machine of a target and level.
    pub fn new(triple: Triple, cpu: Cpu) -> Result<Self> {
        ensure!(Cpu::baseline(&triple)?.is_x86() == cpu.is_x86(), "{cpu} is not a CPU of {triple}");
        let is_system_v = triple.operating_system != target_lexicon::OperatingSystem::Windows;
        let with = |allocator| {
            cranelift_isa(triple.clone(), cpu, allocator).map_err(|error| Error::new(error.to_string()))
        };
        let (cranelift, hasty) = (with("backtracking")?, with("single_pass")?);
        Ok(Self {
            cpu,
            is_wide: cpu >= Cpu::X86V3 && is_system_v,
            caches: USUAL_CACHES,
            splits_vectors: false,
            cranelift,
            hasty,
        })
    }

    /// The same machine, with all code left to Cranelift.
    #[must_use]
    pub fn without_wide(self) -> Self {
        Self { is_wide: false, ..self }
    }

    /// What schedules need to know.
    pub fn target(&self) -> Target {
        let [l1, l2, l3] = self.caches;
        let abilities = self.abilities(self.is_wide);
        let registers = if self.cpu.is_x86() { 16 } else { 32 };
        let splits_vectors = self.splits_vectors && self.is_wide;
        Target {
            vector_bytes: abilities.vector_bytes(),
            tile_bytes: if abilities.long { 64 } else { abilities.vector_bytes() },
            registers,
            fma: abilities.fma,
            splits_vectors,
            l1,
            l2,
            l3,
        }
    }

    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    pub fn triple(&self) -> &Triple {
        self.cranelift.triple()
    }

    /// Whether this process can run the code.
    pub fn runs_here(&self) -> bool {
        self.triple().operating_system == Triple::host().operating_system
            && Cpu::host().is_ok_and(|host| host.includes(self.cpu))
    }

    /// Whether leaf functions go through the wide lowering.
    pub fn is_wide(&self) -> bool {
        self.is_wide
    }

    pub(super) fn abilities(&self, wide: bool) -> Abilities {
        Abilities {
            wide,
            fma: matches!(self.cpu, Cpu::X86V3 | Cpu::X86V4 | Cpu::Aarch64),
            long: wide && self.cpu == Cpu::X86V4,
            permute: self.cpu != Cpu::X86V1,
        }
    }

    pub(super) fn cranelift(&self) -> &dyn TargetIsa {
        &*self.cranelift
    }

    pub(super) fn hasty_cranelift(&self) -> &dyn TargetIsa {
        &*self.hasty
    }
}

impl fmt::Debug for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cpu, if self.is_wide { "wide" } else { "cranelift" })
    }
}

fn cranelift_isa(
    triple: Triple,
    cpu: Cpu,
    allocator: &str,
) -> Result<OwnedTargetIsa, Box<dyn std::error::Error>> {
    let mut flags = settings::builder();
    // The optimizer would move loads ahead of their arithmetic, and so spill register tiles.
    flags.set("opt_level", "none")?;
    flags.set("enable_verifier", if cfg!(any(test, debug_assertions)) { "true" } else { "false" })?;
    flags.set("regalloc_algorithm", allocator)?;
    flags.set("unwind_info", "false")?;
    flags.enable("is_pic")?;
    flags.enable("enable_probestack")?;
    flags.set("probestack_strategy", "inline")?;
    let mut builder = isa::lookup(triple)?;
    cpu.cranelift_features().iter().try_for_each(|feature| builder.enable(feature))?;
    Ok(builder.finish(settings::Flags::new(flags))?)
}

#[cfg(target_arch = "x86_64")]
fn host_caches() -> [usize; 3] {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    const INSTRUCTIONS: u32 = 2;
    // AMD describes its caches in an extended leaf, in the form that Intel uses for leaf 4.
    let leaf = if __cpuid(0x8000_0000).eax >= 0x8000_001d { 0x8000_001d } else { 4 };
    let mut sizes = USUAL_CACHES;
    for cache in (0..4).map(|index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 31 != 0) {
        let level = (cache.eax >> 5 & 7) as usize;
        let factors = [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx];
        let bytes = factors.iter().map(|&factor| factor as usize + 1).product();
        if cache.eax & 31 != INSTRUCTIONS && (1..=3).contains(&level) && bytes >= 16 << 10 {
            sizes[level - 1] = bytes;
        }
    }
    sizes
}

#[cfg(not(target_arch = "x86_64"))]
fn host_caches() -> [usize; 3] {
    USUAL_CACHES
}

/// AMD's cores say so if their vector units are 128 bits wide, as those of the first Zen are.
#[cfg(target_arch = "x86_64")]
fn host_splits_vectors() -> bool {
    use std::arch::x86_64::__cpuid;
    __cpuid(0x8000_0000).eax >= 0x8000_001a && __cpuid(0x8000_001a).eax & 1 == 1
}

#[cfg(not(target_arch = "x86_64"))]
fn host_splits_vectors() -> bool {
    false
}
