//! Checks many more random programs than the tests do, and goes on after a failure.

use std::process::ExitCode;

use xlift_tests::{Recipe, check_random_program};

fn main() -> ExitCode {
    let Some((recipe, seeds)) = parse(&std::env::args().skip(1).collect::<Vec<_>>()) else {
        eprintln!("usage: fuzz small|medium|large|pixels FIRST_SEED COUNT");
        return ExitCode::from(2);
    };
    let fails = |&seed: &u64| {
        // The last line then names a program that crashes or hangs.
        println!("seed {seed}");
        std::panic::catch_unwind(|| check_random_program(seed, &recipe)).is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).collect();
    println!("{} failed: {failed:?}", failed.len());
    ExitCode::from(u8::from(!failed.is_empty()))
}

fn parse(args: &[String]) -> Option<(Recipe, std::ops::Range<u64>)> {
    let [size, first, count] = args else { return None };
    let recipes = [
        ("small", Recipe::SMALL),
        ("medium", Recipe::MEDIUM),
        ("large", Recipe::LARGE),
        ("pixels", Recipe::PIXELS),
    ];
    let first: u64 = first.parse().ok()?;
    Some((recipes.iter().find(|recipe| recipe.0 == size)?.1, first..first.checked_add(count.parse().ok()?)?))
}
