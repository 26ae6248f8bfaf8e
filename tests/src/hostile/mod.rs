//! Damages valid files, and takes each through reading, verifying, compiling and running.
//! An error is a good end. A panic, a signal or a hang is a fault.

mod edits;
mod seeds;
mod trial;

use std::path::{Path, PathBuf};

use rand::prelude::*;
use xlift::Options;

use self::seeds::Seeds;
pub use self::trial::Stage;
use crate::{Recipe, random_program};

/// The parser that the damage is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parser {
    MlirText,
    /// With `jax.export` artifacts.
    MlirBytecode,
    ProtobufText,
    /// The index of a SavedModel's variables.
    Variables,
    /// Shardy's attributes, `mhlo.sharding` strings, and those of `--mesh` and `--shard`.
    Shardings,
}

impl Parser {
    pub const ALL: [(&str, Self); 5] = [
        ("mlir", Self::MlirText),
        ("bytecode", Self::MlirBytecode),
        ("pbtxt", Self::ProtobufText),
        ("variables", Self::Variables),
        ("shardings", Self::Shardings),
    ];
}

pub struct Fuzzer {
    parser: Parser,
    seeds: Seeds,
}

/// A damaged program on disk.
pub struct Mutant {
    path: PathBuf,
    options: Options,
}

impl Fuzzer {
    /// Starts from the repository's own test files, and from those under `folders`.
    pub fn new(parser: Parser, folders: &[PathBuf]) -> Self {
        Self { parser, seeds: Seeds::find(parser, folders) }
    }

    /// Writes a mutant into `folder`. The same seed files and `round` give the same one.
    pub fn mutant(&self, round: u64, folder: &Path) -> Mutant {
        let rng = &mut SmallRng::seed_from_u64(round);
        let (seed, mut bytes) = self.seeds.choose(rng);
        let mut path = folder.join("mutant").with_extension(seed.extension().unwrap_or_default());
        let mut options = Options { threads: Some(1), ..Options::default() };
        match self.parser {
            Parser::MlirText | Parser::ProtobufText => {
                if self.parser == Parser::MlirText && rng.random_ratio(1, 4) {
                    bytes = random_program(round, &Recipe::SMALL).func.to_string().into();
                }
                let donor = self.seeds.choose(rng).1;
                repeat(rng, |rng| edits::text(rng, &mut bytes, &donor));
            }
            Parser::MlirBytecode => repeat(rng, |rng| edits::binary(rng, &mut bytes)),
            Parser::Variables => {
                seeds::copy_saved_model(seed, folder);
                edits::checksummed(&mut bytes, |block| {
                    if rng.random_ratio(1, 2) {
                        repeat(rng, |rng| edits::binary(rng, block));
                    }
                });
                if rng.random_ratio(1, 4) {
                    edits::binary(rng, &mut bytes);
                }
                path = folder.join("variables/variables.index");
            }
            Parser::Shardings if rng.random() => {
                let donor = self.seeds.choose(rng).1;
                repeat(rng, |rng| edits::annotation(rng, &mut bytes, &donor));
            }
            Parser::Shardings => bytes = annotated_at_random(rng, &mut options).into(),
        }
        std::fs::write(&path, bytes).unwrap();
        Mutant { path: if self.parser == Parser::Variables { folder.into() } else { path }, options }
    }
}

/// Most mutants have one edit, since each further one makes it likelier that the parser refuses them.
fn repeat(rng: &mut SmallRng, mut edit: impl FnMut(&mut SmallRng)) {
    edit(rng);
    while rng.random_ratio(1, 3) {
        edit(rng);
    }
}

/// A random program whose parameters are sharded either by `options` or by `mhlo.sharding` strings.
fn annotated_at_random(rng: &mut SmallRng, options: &mut Options) -> String {
    let func = random_program(rng.random(), &Recipe::SMALL).func;
    let mut text = func.to_string();
    let (x, y, by_options) = (rng.random_range(1..5), rng.random_range(1..4), rng.random::<bool>());
    let damaged = |rng: &mut SmallRng, text: String| {
        let mut bytes = text.into_bytes();
        if rng.random_ratio(1, 4) {
            edits::text(rng, &mut bytes, b"{{maximal device=1}, {manual}} last_tile_dims={replicated} x+y,?");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    };
    options.mesh = by_options.then(|| damaged(rng, format!("x={x},y={y}")));
    for (i, ty) in func.param_types().enumerate().take(3) {
        let mut axes = vec![("_", 1); ty.rank().max(1)];
        axes[0] = ("y", y);
        axes.push(("x", x));
        axes.shuffle(rng);
        let (names, sizes): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        if by_options {
            options.input_shardings.push(damaged(rng, format!("arg{i}={}", names[..ty.rank()].join(","))));
        } else if ty.rank() > 0 {
            let sharding = format!("{{devices={sizes:?}<=[{y},{x}]T(1,0) last_tile_dim_replicate}}");
            let param = format!("%{i}: {ty}");
            text = text.replacen(
                &param,
                &format!("{param} {{mhlo.sharding = \"{}\"}}", damaged(rng, sharding)),
                1,
            );
        }
    }
    text
}
