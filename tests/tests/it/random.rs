//! Random programs against the evaluator. The `fuzz` binary tries more seeds.

use xlift_tests::{Recipe, check_random_program, random_program};

#[test]
fn small_programs_agree_with_the_evaluator() {
    (0..250).for_each(|seed| check_random_program(seed, &Recipe::SMALL));
}

#[test]
fn medium_programs_agree_with_the_evaluator() {
    (0..70).for_each(|seed| check_random_program(seed, &Recipe::MEDIUM));
}

#[test]
fn large_programs_agree_with_the_evaluator() {
    (0..12).for_each(|seed| check_random_program(seed, &Recipe::LARGE));
}

#[test]
fn programs_on_pixels_agree_with_the_evaluator() {
    (0..60).for_each(|seed| check_random_program(seed, &Recipe::PIXELS));
}

#[test]
fn printed_programs_parse_back() {
    for seed in 0..120 {
        random_program(seed, &Recipe::SMALL).check(&format!("seed {seed}"), &|func, args| {
            let text = func.to_string();
            let module = xlift_mlir::Program::parse("printed.mlir", text.as_bytes())?.import_static()?;
            xlift_hlo::evaluate(&module.main, args)
        });
    }
}
