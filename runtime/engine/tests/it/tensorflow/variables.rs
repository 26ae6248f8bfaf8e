//! State that outlives a call.

use super::*;

fn restored(text: &str, values: &[(&str, &str)]) -> [Session; 2] {
    let variables = values.iter().map(|&(name, value)| (name.into(), tensor(value))).collect();
    both(&Model { variables, ..model(text) })
}

#[test]
fn a_write_reaches_functions_that_held_the_old_value_as_a_constant() {
    let text = "v = VarHandleOp; r = ReadVariableOp v; y = Mul r x; add = AssignAddVariableOp v d";
    for session in restored(text, &[("v", "[1.,2.]")]) {
        let (scale, add) = (fetch(&session, "y").unwrap(), fetch(&session, "add").unwrap());
        assert_close(&run(&scale, "10.").unwrap(), "[10.,20.]");
        add.prepare(&[tensor("[9.,9.]")]).unwrap();
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| run(&add, "[1.,0.5]").unwrap()))));
        assert_close(&run(&scale, "10.").unwrap(), "[50.,40.]");
        session.assign("v", tensor("[3.]"));
        assert_close(&run(&scale, "10.").unwrap(), "[30.]");
    }
}

#[test]
fn loops_and_branches_carry_the_variables_that_they_write() {
    let text = "v = VarHandleOp; w = While 0 n v cond=&below body=&step; y = ReadVariableOp v ^w
                fn below i n v -> more; more = Less i n
                fn step i n v -> j n v; odd = FloorMod i 2; c = If odd v then_branch=&double else_branch=&skip; j = AddV2 i 1 ^c
                fn double v -> done; r = ReadVariableOp v; a = AssignAddVariableOp v r; done = Const ^a value=0
                fn skip v -> done; done = Const value=0";
    for session in restored(text, &[("v", "1.")]) {
        let function = fetch(&session, "y").unwrap();
        assert_close(&run(&function, "6").unwrap(), "8.");
        assert_close(&run(&function, "2").unwrap(), "16.");
        let whole = function.module(&[Type::scalar(DType::I32)]).unwrap();
        assert_eq!(
            (whole.inputs, whole.outputs),
            (vec!["n".into(), "v".into()], vec!["y".into(), "v".into()])
        );
    }
}

#[test]
fn optimizers_and_scatters_update_in_place() {
    let text = "x = VarHandleOp; m = VarHandleOp; v = VarHandleOp
                adam = ResourceApplyAdam x m v 0.5 0.75 0.1 0.5 0.75 0. g; sub = ResourceScatterSub x [1,1] [1.,2.] ^adam";
    for session in restored(text, &[("x", "[1.,1.]"), ("m", "[0.,0.]"), ("v", "[0.,0.]")]) {
        run(&fetch(&session, "sub").unwrap(), "[2.,-4.]").unwrap();
        let values = session.variables().into_iter().map(|variable| variable.1).collect_vec();
        assert_close(&values, "[1.,-2.] [1.,4.] [0.9,-1.9]");
    }
}

#[test]
fn optimizers_shrink_weights_or_follow_signs() {
    for (step, expected) in [
        ("ResourceApplyProximalGradientDescent x 0.5 2. 2. g", "[0.,1.25]"),
        ("ResourceApplyProximalAdagrad x sum 2.5 2. 2. g", "[0.,1.25]"),
        ("ResourceApplyFtrl x sum linear g 0.5 2. 1. -0.5", "[0.,0.416667]"),
        ("ResourceApplyAddSign x sum 0.5 1. 0.5 0.5 g", "[-1.25,2.75]"),
        ("ResourceApplyPowerSign x sum 0.5 2. 0.5 0.5 g", "[-3.077423,2.551819]"),
    ] {
        let text = format!(
            "x = VarHandleOp; sum = VarHandleOp; linear = VarHandleOp; step = {step}; y = ReadVariableOp x ^step"
        );
        for session in restored(&text, &[("x", "[1.,2.]"), ("sum", "[16.,16.]"), ("linear", "[0.,0.]")]) {
            assert_close(&run(&fetch(&session, "y").unwrap(), "[3.,-3.]").unwrap(), expected);
        }
    }
}

#[test]
fn a_variable_must_be_given_a_value_before_it_is_read() {
    for session in
        both(&model("v = VariableV2; init = Assign v [1,2]; y = Neg v; ready = IsVariableInitialized v"))
    {
        let [read, init, ready] = ["y", "init", "ready"].map(|name| fetch(&session, name).unwrap());
        assert_fails(run(&read, ""), &["`v` has no value"]);
        assert_close(&run(&ready, "").unwrap(), "0");
        run(&init, "").unwrap();
        assert_close(&[run(&ready, "").unwrap(), run(&read, "").unwrap()].concat(), "1 [-1,-2]");
    }
}

#[test]
fn a_seeded_random_op_repeats_its_sequence_but_not_its_values() {
    let draws = both(&model("y = RandomUniform [5] dtype=f32 seed=1 seed2=2")).map(|session| {
        let function = fetch(&session, "").unwrap();
        [run(&function, "").unwrap(), run(&function, "").unwrap()]
    });
    assert_eq!(draws[0], draws[1]);
    assert_ne!(draws[0][0], draws[0][1]);
}

#[test]
fn a_size_that_a_variable_decides_holds_while_other_threads_write() {
    let text =
        "v = VarHandleOp; r = ReadVariableOp v; y = Range 0 r 1; z = AddV2 r 0; set = AssignVariableOp v n";
    let [session, _] = restored(text, &[("v", "1")]);
    let (read, set) = (fetch(&session, "y z").unwrap(), fetch(&session, "set").unwrap());
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            for results in (0..200).map(|_| run(&read, "").unwrap()) {
                assert_close(&results[1..], &results[0].dims()[0].to_string());
            }
        });
        ["1", "2"]
            .iter()
            .cycle()
            .take_while(|_| !reader.is_finished())
            .for_each(|n| drop(run(&set, n).unwrap()));
    });
}

#[test]
fn a_table_of_numbers_is_looked_up_once_it_is_filled() {
    let text =
        "t = HashTableV2; fill = LookupTableImportV2 t [9,4,7] [1.,2.,3.]; y = LookupTableFindV2 t x -1.";
    for session in both(&model(text)) {
        let find = fetch(&session, "y").unwrap();
        assert_fails(run(&find, "[4]"), &["`t` has not been filled"]);
        run(&fetch(&session, "fill").unwrap(), "").unwrap();
        assert_close(&run(&find, "2x2[7,5,9,10]").unwrap(), "2x2[3.,-1.,1.,-1.]");
        assert!(session.variables().is_empty());
    }
}
