//! Deep and huge programs end in a module or an error: never a panic or a hang.

use itertools::Itertools;

use crate::{assert_refused, import};

fn nested_branches(depth: usize) -> String {
    let (open, close) = ("\"stablehlo.case\"(%i) ({\n", "stablehlo.return }) : (tensor<i32>) -> ()\n");
    format!("func.func @main(%i: tensor<i32>) {{\n{}{}return }}", open.repeat(depth), close.repeat(depth))
}

/// Each function makes `calls` calls of the next.
fn nested_calls(depth: usize, calls: usize) -> String {
    let function = |level: usize| {
        let calls = if level < depth { calls } else { 0 };
        let call = |i| format!("%{} = call @f{}(%{i}) : (tensor<f32>) -> tensor<f32>", i + 1, level + 1);
        format!(
            "func.func private @f{level}(%x: tensor<f32>) -> tensor<f32> {{
            %0 = stablehlo.negate %x : tensor<f32> {} return %{calls} : tensor<f32> }}\n",
            (0..calls).map(call).join("\n")
        )
    };
    (0..=depth).map(function).collect()
}

const CALL_FIRST: &str = "%y = func.call @f0(%x) : (tensor<f32>) -> tensor<f32>";

#[test]
fn nesting_works_up_to_a_limit() {
    let main = format!("func.func @main(%x: tensor<f32>) {{ {CALL_FIRST} return }}");
    import(nested_branches(190)).unwrap();
    import(nested_calls(190, 2) + &main).unwrap();
    assert_refused(nested_branches(20_000), "nesting is over the limit of 200");
    assert_refused(nested_calls(1000, 1) + &main, "nest more than 200 deep");
    assert_refused(format!("#a = {}", "[".repeat(100_000)), "nesting is over the limit");
    assert_refused(
        format!("!t = {}{}", "tuple<".repeat(1000), ">".repeat(1000)),
        "nesting is over the limit",
    );
    let aliases = (0..1000).map(|i| format!("#a{} = [#a{i}]\n", i + 1)).join("");
    assert_refused(format!("#a0 = unit\n{aliases}"), "nesting is over the limit");
}

#[test]
fn what_would_outgrow_its_text_is_refused() {
    let aliases = (0..100).map(|i| format!("!t{} = tuple<!t{i}, !t{i}>\n", i + 1)).join("");
    assert_refused(format!("!t0 = tuple<>\n{aliases}"), "a type has more than 1048576 parts");
    let (list, uses) = (["1"; 10_000].join(","), ["#a"; 10_000].join(","));
    assert_refused(format!("#a = [{list}] #b = [{uses}]"), "#a is too large to be used so often");
    let inlining = format!(
        "func.func @main(%v: tensor<2xf32>) {{
          %w = \"stablehlo.map\"(%v) ({{ ^bb0(%x: tensor<f32>): {CALL_FIRST} stablehlo.return %y : tensor<f32> }})
            : (tensor<2xf32>) -> tensor<2xf32>
          return }}"
    );
    assert_refused(nested_calls(60, 2) + &inlining, "grows too large");
}

#[test]
fn a_long_program_shares_its_callee() {
    let line = |i: usize| match i % 100 {
        0 => format!("%{} = call @f0(%{i}) : (tensor<f32>) -> tensor<f32>\n", i + 1),
        _ => format!("%{} = stablehlo.add %{i}, %0 : tensor<f32>\n", i + 1),
    };
    let body = (0..100_000).map(line).join("");
    let module =
        import(format!("{} func.func @main(%0: tensor<f32>) {{ {body} return }}", nested_calls(0, 0)))
            .unwrap();
    assert_eq!(module.main.nodes().len(), 100_000);
    let callees = module.main.nodes().iter().flat_map(|node| node.op.regions());
    assert_eq!(
        callees.map(|callee| &raw const **callee).dedup_with_count().map(|(count, _)| count).collect_vec(),
        [1000]
    );
}

#[test]
fn equal_functions_are_one_region() {
    let calls = format!("{CALL_FIRST} %z = func.call @g0(%y) : (tensor<f32>) -> tensor<f32>");
    let (first, second) = (nested_calls(60, 2), nested_calls(60, 2).replace("@f", "@g"));
    let module =
        import(format!("{first}{second} func.func @main(%x: tensor<f32>) {{ {calls} return }}")).unwrap();
    let callees = module.main.nodes().iter().flat_map(|node| node.op.regions());
    assert_eq!(
        callees.map(|callee| &raw const **callee).dedup_with_count().map(|(count, _)| count).collect_vec(),
        [2]
    );
}
