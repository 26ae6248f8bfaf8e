//! Single ops, their errors, and the rewrites around them.

use xlift::Operation;
use xlift::graph::supported_ops;
use xlift::hlo::{Module, Op};

use super::*;

/// Each row is an op with its attributes, its arguments `a`, `b`, …, and its results.
#[track_caller]
fn check_ops(rows: &[(&str, &str, &str)]) {
    for (op, args, expected) in rows {
        let function = fetch(&session(model(&format!("y = {op}")), ClusterOptions::default()), "").unwrap();
        assert_close(&run(&function, args).unwrap_or_else(|error| panic!("{op}: {error}")), expected);
    }
}

#[test]
fn arithmetic_follows_tensorflow() {
    check_ops(&[
        ("FloorDiv a b", "[7,-7,7] [2,2,-2]", "[3,-4,-4]"),
        ("FloorMod a b", "[7.,-7.,7.] [2.,2.,-2.]", "[1.,1.,-1.]"),
        ("DivNoNan a b", "2x1[1.,2.] [0.,4.]", "2x2[0.,0.25,0.,0.5]"),
        ("Round a", "[0.5,1.5,-2.5]", "[0.,2.,-2.]"),
        ("LeftShift a b", "[1,1] [-1,40]", "[1,-2147483648]"),
        ("Softplus a", "[0.,100.,-100.]", "[0.693147,100.,0.]"),
        ("LeakyRelu a", "[-1.,2.]", "[-0.2,2.]"),
        ("Mean a [-1] keep_dims=true", "2x2[1,2,-3,-4]", "2x1[1,-3]"),
        ("Cumsum a 0 exclusive=true reverse=true", "[1,2,3]", "[5,3,0]"),
        ("TopKV2 a 2", "[1.,7.,3.,7.]", "[7.,7.] [1,3]"),
        ("Softmax a", "[1000.,1000.]", "[0.5,0.5]"),
    ]);
}

#[test]
fn elements_move_as_in_tensorflow() {
    check_ops(&[
        ("StridedSlice a [-1] [0] [-2] end_mask=1", "[1,2,3,4,5]", "[5,3,1]"),
        (
            "StridedSlice a [0,0,1] [0,0,2] [1,1,1] new_axis_mask=1 ellipsis_mask=2 shrink_axis_mask=4",
            "2x2[1,2,3,4]",
            "1x2[2,4]",
        ),
        ("TensorStridedSliceUpdate a [0] [4] [2] b", "[1,2,3,4] [8,9]", "[8,2,9,4]"),
        ("MirrorPad a 1x2[2,1] mode=REFLECT", "[1,2,3]", "[3,2,1,2,3,2]"),
        ("Tile a [2,2]", "1x2[1,2]", "2x4[1,2,1,2,1,2,1,2]"),
        ("SplitV a [1,-1] 0 num_split=2", "[1,2,3]", "[1] [2,3]"),
        ("GatherV2 a b 1 batch_dims=1", "2x2[1,2,3,4] 2x1[1,0]", "2x1[2,3]"),
        ("UnsortedSegmentSum a b 3", "[1,2,4] [2,-1,2]", "[0,0,5]"),
        ("SpaceToBatchND a [2] 1x2[1,0]", "1x3[1,2,3]", "2x2[0,2,1,3]"),
        ("OneHot a 2 5 0", "[1,-1]", "2x2[0,5,0,0]"),
        ("XlaSplitND a num_splits=[2] paddings=[1] N=2", "[1,2,3]", "[1,2] [3,0]"),
        ("XlaConcatND a b num_concats=[2] paddings=[1]", "[1,2] [3,0]", "[1,2,3]"),
        ("ResizeBilinear a [1,3] align_corners=true", "1x1x2x1[0.,4.]", "1x1x3x1[0.,2.,4.]"),
    ]);
}

#[test]
fn layers_compute_what_tensorflow_does() {
    check_ops(&[
        ("BatchMatMulV2 a b adj_y=true", "2x1x2[1.,2.,3.,4.] 1x2[1.,10.]", "2x1x1[21.,43.]"),
        ("Einsum a equation=ii->i", "2x2[1,2,3,4]", "[1,4]"),
        (
            "_FusedMatMul a b c fused_ops=[BiasAdd,Relu6]",
            "1x1[2.] 1x3[-1.,1.,9.] [1.,1.,1.]",
            "1x3[0.,3.,6.]",
        ),
        ("Conv2D a b strides=[1,1,2,1] padding=SAME", "1x1x3x1[1.,2.,3.] 1x2x1x1[1.,10.]", "1x1x2x1[21.,3.]"),
        (
            "Conv2D a b strides=[1,1,1,1] dilations=[1,1,1,2] padding=VALID data_format=NCHW",
            "1x1x1x3[1.,2.,3.] 1x2x1x1[1.,10.]",
            "1x1x1x1[31.]",
        ),
        ("AvgPool a ksize=[1,1,2,1] strides=[1,1,2,1] padding=SAME", "1x1x3x1[1.,2.,4.]", "1x1x2x1[1.5,4.]"),
        ("LRN a depth_radius=1 beta=1.", "1x1x1x3[1.,2.,0.]", "1x1x1x3[0.166667,0.333333,0.]"),
    ]);
}

#[test]
fn incomplete_functions_match_their_closed_forms() {
    check_ops(&[
        // 1 - (1 + x) exp(-x), and erfc(sqrt(x)).
        ("Igamma a b", "2. [0.,1.,5.]", "[0.,0.264241,0.959572]"),
        ("Igammac a b", "0.5 [0.,0.25,4.,inf]", "[1.,0.479500,0.004678,0.]"),
        // 3x² - 2x³, and 2 asin(sqrt(x)) / π.
        ("Betainc a a b", "2. [0.,0.25,0.9,1.]", "[0.,0.15625,0.972,1.]"),
        ("Betainc a a b", "0.5 [0.25,0.75]", "[0.333333,0.666667]"),
    ]);
}

#[test]
fn floats_become_levels_and_come_back() {
    check_ops(&[
        ("QuantizeV2 a 1. 2.55 T=ui8", "[-1.,0.5,9.]", "[0,50,255] 0. 2.55"),
        ("QuantizeV2 a -1. 1.55 T=i8 mode=MIN_FIRST", "[-2.,0.,0.5]", "[-128,-28,22] -1. 1.55"),
        (
            "QuantizeV2 a [-1.,-1.] [1.27,12.7] T=i8 mode=SCALED narrow_range=true axis=0",
            "[-9.,0.5]",
            "[-127,5] [-1.27,-12.7] [1.27,12.7]",
        ),
        (
            "FakeQuantWithMinMaxVarsGradient a b -1. 2. num_bits=2",
            "[1.,2.,4.,8.] [-2.,0.,2.,3.]",
            "[0.,2.,4.,0.] 1. 8.",
        ),
    ]);
    for (mode, expected) in
        [("MIN_COMBINED", "[-1.004,0.276]"), ("MIN_FIRST", "[-1.,0.28]"), ("SCALED", "[-1.558173,0.]")]
    {
        check(
            &format!("q = Cast x DstT=i8; y = Dequantize q -1.004 1.546 mode={mode}"),
            &[("[-128,0]", expected)],
        );
    }
}

#[test]
fn suppression_goes_on_when_the_best_boxes_run_out() {
    // Three piles of equal boxes, each far longer than a shortlist, with falling scores.
    let boxes = (0..1800).map(|i| format!("0.,{0}.,1.,{0}.5", i / 600)).join(",");
    let args = format!("1800x4[{boxes}] [{}]", (0..1800).map(|i| format!("{}.", 1800 - i)).join(","));
    check_ops(&[
        ("NonMaxSuppressionV3 a b 9 0.5 0.", &args, "[0,600,1200]"),
        ("NonMaxSuppressionV5 a b 4 0.5 0. 0.25", &args, "[0,600,1200,1] [1800.,1200.,600.,243.468] 4"),
    ]);
}

#[test]
fn edge_cases_follow_tensorflow() {
    check_ops(&[
        ("ArgMax a 0", "[1.,nan,3.,2.]", "2"),
        ("ArgMin a 0", "[nan,5.,7.]", "1"),
        ("InTopKV2 a b 1", "2x2[1.,-inf,1.,0.] [0,0]", "[0,1]"),
        ("Bucketize a boundaries=[-0.5,0.5,1.5]", "[-1,0,1,2]", "[0,1,2,3]"),
        ("TruncateDiv a b", "[1.,-7.,7.] [0.,2.,2.]", "[inf,-3.,3.]"),
        ("SqrtGrad a b", "[0.,2.] [0.,1.]", "[0.,0.25]"),
        ("Cast a DstT=bf16 Truncate=true", "[1.999]", "[1.9921875]"),
        ("Range a b c", "-2000000000 2000000000 1500000000", "[-2000000000,-500000000,1000000000]"),
        ("MaxPool a ksize=[1,1,2,1] strides=[1,1,1,1] padding=SAME", "0x1x2x1[]", "0x1x2x1[]"),
        ("DataFormatVecPermute a dst_format=NCWH", "[5,6]", "[6,5]"),
        ("AdjustHue a 0.5", "1x1x3[-1.,-3.,-3.]", "1x1x3[-3.,-1.,-1.]"),
        ("SegmentMax a [1,1,2]", "[-inf,-inf,1.]", "[0.,-inf,1.]"),
        ("GatherNd a b bad_indices_policy=IGNORE", "[5,6] 2x1[1,2]", "[6,0]"),
    ]);
    check("n = Cast a DstT=ui8; y = Mean n 0", &[("[200,250,255]", "235")]);
    let long_sum = "x = Fill [512] 1.; n = Cast x DstT=bf16; s = Fill [512] a; y = UnsortedSegmentSum n s 1";
    check(long_sum, &[("0", "[512.]")]);
}

#[test]
fn slices_take_bounds_that_are_inputs() {
    check_ops(&[
        ("StridedSlice a b c [2]", "[1,2,3,4,5] [-9] [4]", "[1,3]"),
        ("StridedSlice a b c [-2]", "[1,2,3,4,5] [-2] [-9]", "[4,2]"),
        ("StridedSlice a b c [1]", "[1,2,3] [2] [1]", "[]"),
        ("StridedSliceGrad [5] a b [-2] c", "[3] [0] [8,9]", "[0,9,0,8,0]"),
        ("TensorStridedSliceUpdate a b c [1] d", "[1,2,3] [1] [9] [8,9]", "[1,8,9]"),
        ("Slice a b [-1]", "[1,2,3] [1]", "[2,3]"),
    ]);
}

#[test]
fn searches_find_what_they_should() {
    check_ops(&[
        ("LowerBound a b", "1x5[1,3,3,3,7] 1x4[0,3,4,9]", "1x4[0,1,4,5]"),
        ("UpperBound a b", "1x5[1,3,3,3,7] 1x4[0,3,7,9]", "1x4[0,4,5,5]"),
        ("ListDiff a b", "[5,0,2,9] [9,2,1]", "[5,0] [0,1]"),
        ("ListDiff a b", "[0] []", "[0] [0]"),
        ("NthElement a 1", "[5,1,9,3]", "3"),
        ("HistogramFixedWidth a [0.,4.] 2", "[-1.,1.,2.,9.,3.]", "[2,3]"),
        ("UnravelIndex a [2,3]", "[5,1]", "2x2[1,0,2,1]"),
        ("CumulativeLogsumexp a 0", "[-inf,0.,0.]", "[-inf,0.,0.693147]"),
    ]);
}

#[test]
fn any_band_of_diagonals_packs_and_unpacks() {
    check_ops(&[
        ("MatrixDiagPartV3 a 1 0", "2x3[1,2,3,4,5,6]", "[2,6]"),
        ("MatrixDiagPartV3 a [-1,2] 9", "2x3[1,2,3,4,5,6]", "4x2[9,3,2,6,1,5,4,9]"),
        ("MatrixDiagPartV3 a [-1,2] 9 align=LEFT_RIGHT", "2x3[1,2,3,4,5,6]", "4x2[3,9,2,6,1,5,9,4]"),
        ("MatrixDiagV3 a -1 -1 -1 7", "[1,2]", "3x3[7,7,7,1,7,7,7,2,7]"),
        ("MatrixSetDiagV3 a b [0,1]", "2x2[0,0,7,0] 2x2[9,1,2,3]", "2x2[2,1,7,3]"),
    ]);
}

#[test]
fn linear_systems_are_solved_with_pivoting() {
    let matrix = "3x3[0.,1.,0.,0.,0.,2.,4.,0.,0.]";
    check_ops(&[
        ("MatrixInverse a", matrix, "3x3[0.,0.,0.25,1.,0.,0.,0.,0.5,0.]"),
        ("MatrixSolve a 3x1[4.,1.,6.] adjoint=true", matrix, "3x1[1.,3.,1.]"),
        ("Lu a", matrix, "3x3[4.,0.,0.,0.,1.,0.,0.,0.,2.] [2,0,1]"),
        ("MatrixDeterminant a", "2x2x2[1.,2.,3.,4.,2.,0.,0.,3.]", "[-2.,6.]"),
        ("LogMatrixDeterminant a", "2x2[1.,2.,3.,4.]", "-1. 0.693147"),
        ("Qr a", "2x1[3.,4.]", "2x1[-0.6,-0.8] 1x1[-5.]"),
        ("Svd a compute_uv=false", "2x2[0.,-3.,2.,0.]", "[3.,2.] [] []"),
        ("SelfAdjointEigV2 a compute_v=false", "2x2[2.,9.,1.,2.]", "[1.,3.] []"),
        ("Cross a b", "[1,0,0] [0,2,0]", "[0,0,2]"),
    ]);
    check_error("y = MatrixInverse a", "2x2[1.,2.,2.,4.]", &["`y`", "not invertible"]);
}

#[test]
fn detectors_pick_and_crop_boxes() {
    let boxes = "4x4[0.,0.,1.,1.,0.,0.,1.,2.,3.,3.,2.,2.,5.,5.,6.,6.] [0.8,0.9,0.5,0.1]";
    check_ops(&[
        ("NonMaxSuppressionV3 a b 9 0.4 0.2", boxes, "[1,2]"),
        ("NonMaxSuppressionV4 a b 5 0.5 0.2 pad_to_max_output_size=true", boxes, "[1,0,2,0,0] 3"),
        ("NonMaxSuppressionV5 a b 3 0.4 0.2 0.125", boxes, "[1,2,0] [0.9,0.5,0.294304] 3"),
        (
            "CombinedNonMaxSuppression a b 2 3 0.4 0.2",
            "1x2x1x4[0.,0.,1.,1.,0.,0.,0.5,2.] 1x2x2[0.1,0.7,0.9,0.1]",
            "1x3x4[0.,0.,0.5,1.,0.,0.,1.,1.,0.,0.,0.,0.] 1x3[0.9,0.7,0.] 1x3[0.,1.,0.] [2]",
        ),
        (
            "CropAndResize a b [0] [1,3] extrapolation_value=9.",
            "1x2x2x1[0.,2.,4.,6.] 1x4[0.,0.5,1.,1.5]",
            "1x1x3x1[3.,4.,9.]",
        ),
        (
            "MaxPoolWithArgmax a ksize=[1,1,2,1] strides=[1,1,2,1] padding=SAME",
            "1x1x3x1[1.,2.,-4.]",
            "1x1x2x1[2.,-4.] 1x1x2x1[1,2]",
        ),
        ("Dilation2D a b strides=[1,1,1,1] padding=SAME", "1x1x2x1[1.,-5.] 1x2x1[0.,9.]", "1x1x2x1[4.,-5.]"),
        ("QuantizeAndDequantizeV2 a 0. 0. num_bits=3", "[-2.,0.7,1.]", "[-2.,0.5,1.]"),
    ]);
}

#[test]
fn sparse_tensors_are_rearranged_and_multiplied() {
    let rows = [
        ("SparseReorder i [5.,6.] [3,2]", "2x2[0,1,2,0] [6.,5.]"),
        ("SparseReshape i [3,2] [-1]", "2x1[4,1] [6]"),
        ("SparseFillEmptyRows i [5.,6.] [3,2] 9.", "3x2[0,1,1,0,2,0] [6.,9.,5.] [0,1,0] [2,0]"),
        ("SparseTensorDenseMatMul i [5.,6.] [3,2] 2x1[1.,10.]", "3x1[60.,0.,5.]"),
    ];
    for (op, expected) in rows {
        check(&format!("i = Cast a DstT=i64; y = {op}"), &[("2x2[2,0,0,1]", expected)]);
    }
}

/// The expected values are TensorFlow's.
#[test]
fn seeded_random_numbers_are_tensorflows() {
    check_ops(&[
        ("StatelessRandomUniformInt [5] a 0 1000", "[1,2]", "[140,849,294,179,227]"),
        ("StatelessRandomUniform [3] a", "[1,2]", "[0.8440604,0.19204533,0.9962232]"),
        ("StatelessRandomNormal [3] a", "[1,2]", "[0.5441101,0.20738031,0.07356432]"),
        (
            "StatelessTruncatedNormal [5] a",
            "[1,2]",
            "[0.5441101,0.20738031,0.07356432,0.04643455,0.16820592]",
        ),
        ("RandomShuffle a seed=1 seed2=2", "[0,1,2,3,4,5,6,7,8,9,10]", "[5,6,8,2,1,9,0,10,7,3,4]"),
        ("StatelessRandomGammaV2 [3] a [0.5,1.,3.]", "[1,2]", "[0.066953614,1.7193093,4.674579]"),
    ]);
}

#[test]
fn matmul_works_eagerly_in_all_eight_types() {
    use DType::*;
    let product = Operation::new("MatMul", 2, [("transpose_a", true.into())], &Options::default()).unwrap();
    let product = product.on("/device:GPU:1");
    for dtype in [BF16, F16, F32, F64, I32, I64, C64, C128] {
        let matrix = |values: [i32; 4]| Tensor::from_fn(Type::new(dtype, &[2, 2]), |i| values[i]);
        assert_eq!(
            product.run(&[matrix([1, 2, 3, 4]), matrix([5, 6, 7, -8])]).unwrap(),
            [matrix([26, -18, 38, -20])]
        );
    }
    assert_fails(product.run(&[tensor("1x2[1,2]"), tensor("2x1[1,2]")]), &["MatMul", "differ"]);
    assert_fails(Operation::new("Matmul", 2, [], &Options::default()), &["not supported: Matmul"]);
}

#[test]
fn what_tensorflows_kernels_refuse_is_an_error() {
    check_error("q = Div a b", "[1,2] [1,0]", &["`q`", "division by zero"]);
    check_error("g = Gather a b", "[1,2] [2]", &["`g`", "not in [0, 2)"]);
    check_error("r = Reciprocal a; c = CheckNumerics r message=loss", "0.", &["loss", "infinity"]);
    check_error("p = Less a 0; c = Assert p a; y = Neg a ^c", "1", &["`c`", "assertion failed"]);
    check_error("y = InvertPermutation a", "[0,0,1]", &["not a permutation"]);
    check_error(
        "y = AvgPoolGrad [1,4,4,1] a ksize=[1,2,2,1] strides=[1,2,2,1] padding=VALID",
        "1x1x1x1[1.]",
        &["[1, 2, 2, 1]"],
    );
    check_error("u = DynamicPartition a 0 num_partitions=4000000000; y = Neg u", "1.", &["tensors"]);
    check_error("p = Fill [2000000000] 0; y = Transpose a p", "1.", &["decides a shape", "over the limit"]);
    check_error("y = Unpack a num=4000000000", "1.", &["tensors"]);
    check_error("u = DynamicPartition a 0 num_partitions=65536; y = Neg u", "1.", &["limit of 1024"]);
    check_error("s = AddV2 a b", "[1,2] [1,2,3]", &["s", "[2] and [3]"]);
}

#[test]
fn one_error_lists_every_unsupported_op_that_is_reached() {
    let text =
        "a = Fact x; b = If p a then_branch=&f else_branch=&f; other = Timestamp x\nfn f x -> y; y = Eig x";
    let message = fetch(&both(&model(text))[0], "b").err().unwrap().to_string();
    assert!(
        message.contains("Eig (node `y`), Fact (node `a`)") && !message.contains("Timestamp"),
        "{message}"
    );

    let session =
        &both(&model("low = StringLower text; ids = StringToHashBucketFast low; y = Gather [5,6] ids"))[0];
    assert_fails(fetch(session, ""), &["StringLower", "feed `ids`"]);
    let numeric = session.function(&Request { feeds: vec!["ids:0".into()], ..Request::default() }).unwrap();
    assert_close(&run(&numeric, "[1]").unwrap(), "[6]");
}

/// No op may panic, whatever its inputs are and whichever attributes it lacks.
#[test]
fn malformed_nodes_are_errors() {
    let inputs = [
        "",
        "0",
        "[]",
        "[1.] [2] -3",
        "2x2[1.,2.,3.,4.] [0,1] [1,1] [0,0] [1,0]",
        "0x2[] 0 0 0",
        "1x1x1x1[1.] [1,1] [1,1] 1.",
        "0x4[] [] 1 0.5 0.5 0.5",
        "1x1[0] [2000000000] [2000000000,2000000000] -1 -1",
    ];
    let attrs = "dtype=f32 element_dtype=f32 padding=SAME strides=[1,1,1,1] ksize=[1,1,1,1] num_split=2 num=2 block_size=2";
    for op in supported_ops().into_iter().flat_map(|family| family.1) {
        for inputs in inputs {
            let session = session(model(&format!("y = {op} {inputs} {attrs}")), ClusterOptions::default());
            let lower = || fetch(&session, "y").and_then(|function| function.module(&[])).map(drop);
            assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(lower)).is_ok(), "{op} {inputs}");
        }
    }
}

/// The ops, from the result back along first operands, of a graph's one output.
fn spine(text: &str, args: &str) -> Vec<&'static str> {
    let types = args.split_whitespace().map(|arg| tensor(arg).ty().clone()).collect_vec();
    let Module { main, .. } = fetch(&both(&model(text))[0], "").unwrap().module(&types).unwrap().module;
    let nodes =
        std::iter::successors(main.producer(main.results()[0]), |node| main.producer(node.operands[0]));
    nodes.filter(|node| !matches!(node.op, Op::Reshape(_))).map(|node| node.op.name()).collect()
}

#[test]
fn batch_norm_folds_into_the_weights() {
    let text = "c = Conv2D x 1x1x1x2[1.,2.] strides=[1,1,1,1] padding=VALID; b = BiasAdd c [1.,0.]
                n = FusedBatchNormV3 b [2.,6.] [0.,1.] [1.,0.] [1.,4.] is_training=false epsilon=0.; y = Identity n";
    check(text, &[("1x1x1x1[5.]", "1x1x1x2[10.,31.]")]);
    assert_eq!(spine(text, "1x1x1x1[5.]"), ["add", "add", "convolution"]);
}

#[test]
fn a_batch_of_products_is_one_dot() {
    let args = "2x1x2[1.,2.,3.,4.] 2x2x1[1.,0.,0.,1.]";
    let unrolled = "u = Unpack a num=2; v = Unpack b num=2; p = MatMul u v; q = MatMul u:1 v:1; y = Pack p q";
    check(unrolled, &[(args, "2x1x1[1.,4.]")]);
    assert_eq!(spine(unrolled, args), ["dot_general"]);
    let crossed = unrolled.replace("u v;", "u v:1;").replace("u:1 v:1", "u:1 v");
    check(&crossed, &[(args, "2x1x1[2.,3.]")]);
    assert_eq!(spine(&crossed, args)[0], "concatenate");
    let shared = "u = Unpack a num=2; p = MatMul u b; q = MatMul u:1 b; y = Pack p q";
    check(shared, &[("2x1x2[1.,2.,3.,4.] 2x1[1.,10.]", "2x1x1[21.,43.]")]);
    assert_eq!(spine(shared, "2x1x2[1.,2.,3.,4.] 2x1[1.,10.]"), ["dot_general"]);
    assert_eq!(spine("y = BatchMatMulV2 b a", "1x2x1[1.,0.] 2x1x2[1.,2.,3.,4.]"), ["dot_general"]);
}

/// Set `UPDATE_DOCS` to write the page anew.
#[test]
fn the_manual_lists_the_supported_ops() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tensorflow-ops.md");
    let page = std::fs::read_to_string(path).unwrap();
    let section = |(family, ops): (&str, Vec<&str>)| format!("\n## {family}\n\n`{}`\n", ops.join("`, `"));
    let current =
        page.split("\n## ").next().unwrap().to_owned() + &supported_ops().into_iter().map(section).join("");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &current).unwrap();
    } else {
        assert!(page == current, "docs/tensorflow-ops.md is out of date: run this test with UPDATE_DOCS=1");
    }
}
