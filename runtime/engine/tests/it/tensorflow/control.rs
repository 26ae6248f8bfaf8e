//! Calls, branches, loops, lists, and shapes that depend on data.

use super::*;

const COUNT: &str = "fn below i n x -> more; more = Less i n\n";

#[test]
fn a_branch_runs_only_when_it_is_taken() {
    let text = "y = If p x then_branch=&divide else_branch=&keep
                fn divide x -> q; q = FloorDiv 6 x
                fn keep x -> x";
    check(text, &[("1 3", "2"), ("0 0", "0")]);
    check_error(text, "1 0", &["division by zero"]);
    let case = "y = Case i x branches=[&keep,&first]\nfn keep x -> x\nfn first x -> y; y = Slice x [0] [1]";
    check(case, &[("0 [4,5]", "[4,5]"), ("1 [4,5]", "[4]"), ("-7 [4,5]", "[4]")]);
}

#[test]
fn a_loop_that_fills_a_list_is_one_program() {
    let text = "s = Shape x; n = StridedSlice s [0] [1] [1] shrink_axis_mask=1; l = TensorListReserve -1 n element_dtype=f32
                w = While 0 n x l cond=&below body=&step; y = TensorListStack w:3 -1
                fn below i n x l -> more; more = Less i n
                fn step i n x l -> j n x m
                j = AddV2 i 1; at = Pack i; end = Pack j; row = StridedSlice x at end [1] shrink_axis_mask=1
                square = Square row; m = TensorListSetItem l i square";
    check(text, &[("2x2[1.,2.,3.,4.]", "2x2[1.,4.,9.,16.]"), ("[5.]", "[25.]")]);
    let function = fetch(&both(&model(text))[0], "").unwrap();
    assert_eq!(function.prepare(&[tensor("[1.,2.]")]).unwrap().len(), 1);
    assert_eq!(function.module(&[Type::new(DType::F32, &[7, 3])]).unwrap().outputs, ["y"]);
}

#[test]
fn a_moving_slice_does_not_compile_again() {
    let text = "w = While 0 2 x [0,0] cond=&below body=&step; y = Identity w:3
                fn below i n x s -> more; more = Less i n
                fn step i n x s -> j n x u
                j = AddV2 i 1; at = Pack i 1; end = Pack j 3; a = StridedSlice x at end [1,1] shrink_axis_mask=1
                b = Slice x at [1,-1]; c = Squeeze b; t = AddV2 s a; u = AddV2 t c";
    check_whole(text, &[("2x3[1,2,3,4,5,6]", "[14,18]")]);
    let function = fetch(&both(&model("j = AddV2 i 2; y = StridedSlice x i j [1]"))[0], "").unwrap();
    let code = |start| function.prepare(&[tensor(start), tensor("[1,2,3,4]")]).unwrap().remove(0).executable;
    assert!(std::sync::Arc::ptr_eq(&code("[0]"), &code("[2]")));
}

#[test]
fn a_branch_compiles_once_for_each_size_that_its_data_decide() {
    let text = "y = If p x then_branch=&f else_branch=&f\nfn f x -> y; y = Where x";
    check(text, &[("1 [0,5,6]", "2x1[1,2]")]);
    let function = fetch(&both(&model(text))[0], "").unwrap();
    let code = |x| function.prepare(&[tensor("1"), tensor(x)]).unwrap().remove(0).executable;
    assert!(std::sync::Arc::ptr_eq(&code("[0,5,6]"), &code("[7,0,1]")));
}

#[test]
fn lists_split_and_join_rows() {
    check("l = TensorListSplit x -1 [2,2]; y = TensorListGetItem l 1 -1", &[("[1,2,3,4]", "[3,4]")]);
    check(
        "l = TensorListReserve [-1,3] 0 element_dtype=f32; y = TensorListConcatV2 l -1 []",
        &[("", "0x3[] []")],
    );
    let past_the_end = "e = EmptyTensorList -1 4 element_dtype=f32; l = TensorListPushBack e x; y = TensorListGetItem l 2 -1";
    check_error(past_the_end, "1.", &["past the end"]);
}

#[test]
fn lists_are_stacks_and_can_be_added() {
    let text =
        "e = EmptyTensorList -1 4 element_dtype=f32; a = TensorListPushBack e x; b = TensorListPushBack a 7.
                p = TensorListPopBack b -1; sum = AddN p a; y = TensorListStack sum -1; z = Neg p:1";
    check(text, &[("2.", "[4.] -7.")]);
}

#[test]
fn a_loop_may_change_its_shapes() {
    let text = format!(
        "e = Neg x; w = While 0 n e cond=&below body=&double; y = Neg w:2
         {COUNT} fn double i n x -> j n y; j = AddV2 i 1; y = ConcatV2 x x 0"
    );
    check(&text, &[("2 [7.]", "[7.,7.,7.,7.]"), ("0 [1.,2.]", "[1.,2.]")]);
    let types = [Type::scalar(DType::I32), Type::new(DType::F32, &[1])];
    assert_fails(fetch(&both(&model(&text))[0], "").unwrap().module(&types), &["shape changes"]);
}

#[test]
fn v1_branches_and_loops_follow_their_predicates() {
    let branch = "s = Switch x p; t = Neg s:1; f = Square s; m = Merge f t";
    check_whole(branch, &[("1 3.", "-3. 1"), ("0 3.", "9. 0")]);
    let nested = "s = Switch x p; inner = Switch s:1 q; t = FloorDiv 6 inner:1; f = Neg inner; m = Merge f t; n = Merge m s; y = Identity n";
    check_whole(nested, &[("1 1 3", "2"), ("1 0 0", "0"), ("0 1 5", "5")]);
    check_error("s = Switch x p; t = Neg s:1", "0 3.", &["`t`", "not taken"]);
    let running_sums = "a = TensorArrayV3 3 dtype=f32
        ei = Enter 0 frame_name=l; es = Enter 0. frame_name=l; ef = Enter a:1 frame_name=l
        ex = Enter x frame_name=l is_constant=true; h = Enter a frame_name=l is_constant=true
        i = Merge ei ni; sum = Merge es ns; flow = Merge ef nf
        n = Const ^i value=3; less = Less i n; go = LoopCond less
        si = Switch i go; ss = Switch sum go; sf = Switch flow go
        k = Identity si:1; one = Const ^k value=1; j = AddV2 k one; item = Gather ex k; total = AddV2 ss:1 item
        w = TensorArrayWriteV3 h k total sf:1
        ni = NextIteration j; ns = NextIteration total; nf = NextIteration w
        out = Exit sf; y = TensorArrayGatherV3 a [0,1,2] out";
    check_whole(running_sums, &[("[1.,2.,4.]", "[1.,3.,7.]"), ("[0.,5.,5.]", "[0.,5.,10.]")]);
}

#[test]
fn values_that_decide_shapes_may_come_from_the_inputs() {
    check("y = Reshape x z", &[("[1,2] [2,1]", "2x1[1,2]"), ("[1,2] [1,-1]", "1x2[1,2]")]);
    check("m = Max x 0; y = Range 0 m 1", &[("[1,3]", "[0,1,2]"), ("[2,1]", "[0,1]"), ("[3,0]", "[0,1,2]")]);
    let positions = "p = Greater x 0; w = Where p; y = Neg w";
    check(
        positions,
        &[("2x2[0,5,6,0]", "2x2[0,-1,-1,0]"), ("2x2[0,0,0,0]", "0x2[]"), ("2x2[0,0,0,1]", "1x2[-1,-1]")],
    );
    check("u = Unique x", &[("[4,1,4,9,1]", "[4,1,9] [0,1,0,2,1]")]);
}

#[test]
fn each_shape_compiles_once_for_all_threads() {
    let function = fetch(&both(&model("y = Sum x 0"))[0], "").unwrap();
    let code = |args| function.prepare(&[tensor(args)]).unwrap().remove(0).executable;
    assert!(std::sync::Arc::ptr_eq(&code("[1.,2.]"), &code("[3.,4.]")));
    std::thread::scope(|scope| {
        for (args, sum) in [("[1.,2.]", "3."), ("[1.,2.,3.]", "6."), ("[5.,2.]", "7.")] {
            let function = &function;
            scope.spawn(move || (0..20).for_each(|_| assert_close(&run(function, args).unwrap(), sum)));
        }
    });
}

#[test]
fn endless_nesting_and_cycles_are_refused() {
    check_error(
        "y = PartitionedCall x f=&f\nfn f a -> b; b = PartitionedCall a f=&f",
        "1",
        &["nest more than"],
    );
    check_error("y = PartitionedCall x f=&absent", "1", &["`absent` is not defined"]);
    check_error("a = Neg b; b = Neg a; y = Neg a", "", &["cycle"]);
}
