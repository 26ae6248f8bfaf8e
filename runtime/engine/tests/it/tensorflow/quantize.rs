//! Quantization to int8, and its debugger.

use std::io::Read;

use xlift::Tensors;
use xlift::graph::Shape;
use xlift::quantize::{Calibration, Comparison, Mode, Quantizer, Samples, Settings, calibrate, compare};

use super::*;

const NETWORK: &str = "c = Conv2D x filter strides=[1,2,1,1] padding=SAME; cb = BiasAdd c bias; cr = Relu6 cb
    d = DepthwiseConv2dNative cr depth strides=[1,1,1,1] padding=SAME
    e = Einsum d mix equation=bhwc,cn->bnhw; r = BatchMatMulV2 e rows; flat = Reshape r [-1,24]
    y = MatMul flat dense transpose_b=true";

fn noise(dims: &[usize], seed: usize) -> Tensor {
    Tensor::from_fn(Type::new(DType::F32, dims), |i| {
        ((i + seed) * (i + 3 * seed) * 7919 % 1009) as f64 / 504.0 - 1.0
    })
}

/// A model whose placeholders, other than `x`, are these constants.
fn with_weights(text: &str, x: (DType, &[i64]), weights: &[(&str, Tensor)]) -> Model {
    let mut model = model(text);
    for node in model.graph.nodes.iter_mut().filter(|node| &*node.op == "Placeholder") {
        match weights.iter().find(|(name, _)| *name == &*node.name) {
            Some((_, value)) => {
                (node.op, node.attrs) = ("Const".into(), [("value", value.clone().into())].into())
            }
            None => node.attrs = [("dtype", x.0.into()), ("shape", Shape::new(x.1.to_vec()).into())].into(),
        }
    }
    model
}

fn network() -> Model {
    let shapes: [(_, &[_]); 6] = [
        ("filter", &[3, 2, 2, 4]),
        ("bias", &[4]),
        ("depth", &[2, 3, 4, 2]),
        ("mix", &[8, 4]),
        ("rows", &[4, 2]),
        ("dense", &[5, 24]),
    ];
    with_weights(
        NETWORK,
        (DType::F32, &[-1, 6, 4, 2]),
        &shapes.map(|(name, dims)| (name, noise(dims, name.len()))),
    )
}

fn quantizer(model: Model, mode: Mode) -> Quantizer {
    Quantizer::new(model, &Request::default(), Settings { min_weights: 0, ..Settings::new(mode) }).unwrap()
}

fn samples(quantizer: &Quantizer, x: Tensor) -> Result<Samples> {
    Samples::new(&quantizer.inputs, &Tensors::from([("x".into(), x)]))
}

fn ranges(quantizer: &Quantizer, samples: &Samples, method: Calibration) -> Vec<[f32; 2]> {
    calibrate(quantizer, samples, method, &Options::default(), &|_, _| {}).unwrap()
}

/// The relative error of the saved quantized model on one input.
fn error(float: Model, graph_def: &[u8], x: Tensor) -> f64 {
    let file = tempfile::Builder::new().suffix(".pb").tempfile().unwrap();
    std::fs::write(&file, graph_def).unwrap();
    let sessions =
        [session(float, ClusterOptions::default()), Session::load(&file, &Options::default()).unwrap()];
    let [want, got] =
        sessions.map(|session| fetch(&session, "").unwrap().run(std::slice::from_ref(&x)).unwrap().remove(0));
    assert_eq!(got.ty(), want.ty());
    let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|x| x * x).sum::<f64>().sqrt();
    norm(&mut got.numbers().zip(want.numbers()).map(|(a, b)| a.to_f64() - b.to_f64()))
        / norm(&mut want.numbers().map(|x| x.to_f64()))
}

#[test]
fn every_mode_stays_close_to_the_float_model() {
    for mode in [Mode::Static, Mode::Dynamic, Mode::WeightOnly] {
        let quantizer = quantizer(network(), mode);
        let functions = quantizer.spots().into_iter().map(|spot| spot.function).join(" ");
        let expected = "conv2d_with_bias_and_relu6 depthwise_conv2d einsum batch_matmul matmul";
        assert_eq!(functions.replace("composite_", "").replace("_fn_1", ""), expected);
        let ranges =
            ranges(&quantizer, &samples(&quantizer, noise(&[32, 6, 4, 2], 1)).unwrap(), Calibration::MinMax);
        let error = error(network(), &quantizer.graph_def(&ranges).unwrap(), noise(&[3, 6, 4, 2], 77));
        assert!((1e-4..0.05).contains(&error), "{mode:?}: {error}");
    }
}

#[test]
fn weights_may_be_batched_transposed_or_on_the_left() {
    let cases: [(_, &[_], &[_]); 10] = [
        ("MatMul w x", &[6, 3], &[5, 6]),
        ("MatMul w x transpose_a=true transpose_b=true", &[3, 6], &[6, 5]),
        ("BatchMatMulV2 x w adj_x=true", &[2, 2, 6, 3], &[6, 5]),
        ("BatchMatMulV2 x w adj_y=true", &[3, 6], &[2, 5, 6]),
        ("BatchMatMulV3 x w", &[2, 4, 1, 3, 6], &[1, 2, 6, 5]),
        ("BatchMatMulV2 w x", &[4, 2, 6, 3], &[2, 5, 6]),
        ("Einsum x w equation=...k,kn->...n", &[6], &[6, 5]),
        ("Einsum x w equation=bhk,khn->bhn", &[3, 2, 6], &[6, 2, 5]),
        ("Einsum w x equation=nhk,...hk->...n", &[3, 4, 2, 6], &[5, 2, 6]),
        ("Conv3D x w strides=[1,1,2,1,1] padding=SAME", &[1, 3, 4, 3, 2], &[2, 3, 2, 2, 3]),
    ];
    for ((line, x, w), mode) in cases.into_iter().cartesian_product([Mode::Static, Mode::WeightOnly]) {
        let sizes = x.iter().map(|&size| size as i64).collect_vec();
        let model = || with_weights(&format!("y = {line}"), (DType::F32, &sizes), &[("w", noise(w, 2))]);
        let graph_def = quantizer(model(), mode).graph_def(&[[-1.0, 1.5]]).unwrap();
        let error = error(model(), &graph_def, noise(x, 5));
        assert!((1e-4..0.02).contains(&error), "{line}, {mode:?}: {error}");
    }
}

#[test]
fn a_table_is_gathered_along_any_axis() {
    for axis in ["0", "1", "-1"] {
        let (text, weights) = (format!("y = GatherV2 t x {axis}"), [("t", noise(&[4, 5, 6], 5))]);
        let table = || with_weights(&text, (DType::I32, &[-1, 1]), &weights);
        let graph_def = quantizer(table(), Mode::WeightOnly).graph_def(&[]).unwrap();
        assert!((1e-4..0.01).contains(&error(table(), &graph_def, tensor("2x1[3,1]"))), "{axis}");
    }
}

#[test]
fn weights_that_are_shared_or_waited_for_are_stored_once() {
    let text = "a = MatMul x w; b = MatMul a w; c = MatMul b w; done = NoOp ^w; y = Identity c ^done";
    let model = with_weights(text, (DType::F32, &[-1, 200]), &[("w", noise(&[200, 200], 5))]);
    assert!(quantizer(model, Mode::WeightOnly).graph_def(&[]).unwrap().len() < 2 * 200 * 200);
}

#[test]
fn a_sum_too_long_for_int32_is_taken_in_floats() {
    let ones = |dims: &[usize]| Tensor::from_fn(Type::new(DType::F32, dims), |_| 1.0);
    let model = || with_weights("y = MatMul x w", (DType::F32, &[1, 70_000]), &[("w", ones(&[70_000, 1]))]);
    let graph_def = quantizer(model(), Mode::Dynamic).graph_def(&[]).unwrap();
    assert!(error(model(), &graph_def, ones(&[1, 70_000])) < 1e-3);
}

#[test]
fn a_table_shrinks_to_about_a_quarter() {
    let table =
        || with_weights("y = GatherV2 table x 0", (DType::I32, &[-1]), &[("table", noise(&[200, 256], 5))]);
    let graph_def = quantizer(table(), Mode::WeightOnly).graph_def(&[]).unwrap();
    assert!(graph_def.len() as f64 * 3.5 < 200.0 * 256.0 * 4.0);
    assert!(error(table(), &graph_def, tensor("[3,199]")) < 0.01);
}

#[test]
fn percentiles_leave_out_a_rare_outlier() {
    let model = with_weights("y = MatMul x w", (DType::F32, &[-1, 4000]), &[("w", noise(&[4000, 1], 1))]);
    let quantizer = quantizer(model, Mode::Static);
    let x =
        Tensor::from_fn(Type::new(DType::F32, &[30, 4000]), |i| if i == 9 { 100.0 } else { (i % 3) as f64 });
    let samples = samples(&quantizer, x).unwrap();
    assert_eq!(ranges(&quantizer, &samples, Calibration::MinMax), [[0.0, 100.0]]);
    assert!((2.0..2.1).contains(&ranges(&quantizer, &samples, Calibration::Percentile)[0][1]));
}

#[test]
fn bad_calibration_data_and_unknown_spots_are_named() {
    let quantizer = quantizer(network(), Mode::Static);
    assert_fails(samples(&quantizer, noise(&[0, 6, 4, 2], 1)), &["`x`", "empty"]);
    assert_fails(samples(&quantizer, noise(&[2, 6, 4], 1)), &["2x6x4xf32", "?x6x4x2xf32"]);
    assert_fails(
        samples(&quantizer, Tensor::from_fn(Type::new(DType::F32, &[1, 6, 4, 2]), |_| f32::NAN)),
        &["NaN"],
    );
    let skipping = |name: &str| {
        Quantizer::new(
            network(),
            &Request::default(),
            Settings { skip: vec![name.into()], ..Settings::new(Mode::Static) },
        )
    };
    assert_eq!(skipping("cb").unwrap().spots().len(), 4);
    assert_fails(skipping("flat"), &["`flat`", "composite_matmul_fn_1"]);
}

#[test]
fn the_debugger_finds_the_badly_conditioned_layer() {
    // The first layer gives the second one huge input, which the second ignores but must make room for.
    let scaled = |seed, scale: fn(usize) -> f64| {
        Tensor::from_fn(Type::new(DType::F32, &[8, 8]), |i| noise(&[64], seed).get(i).to_f64() * scale(i))
    };
    let weights = [
        ("u", scaled(1, |i| if i % 8 == 0 { 100.0 } else { 1.0 })),
        ("v", scaled(2, |i| f64::from(i >= 8))),
        ("w", noise(&[8, 8], 3)),
    ];
    let model =
        with_weights("a = MatMul x u; b = MatMul a v; y = MatMul b w", (DType::F32, &[-1, 8]), &weights);
    let quantizer = quantizer(model, Mode::Static);
    let samples = samples(&quantizer, noise(&[6, 8], 4)).unwrap();
    let ranges = ranges(&quantizer, &samples, Calibration::MinMax);
    for comparison in [Comparison::FloatPerLayer, Comparison::IntPerLayer, Comparison::WholeModel] {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { dump_dir: Some(folder.path().into()), ..Options::default() };
        let errors = compare(&quantizer, &ranges, &samples, comparison, &options, &|_, _| {}).unwrap();
        // Over the whole model, the last layer inherits the error.
        let nodes = errors.iter().map(|layer| &layer.node[..]).collect_vec();
        assert!(
            if comparison == Comparison::WholeModel { nodes[2] == "a" } else { nodes[0] == "b" },
            "{errors:?}"
        );
        for name in ["quantized_tensor_data.pb", "unquantized_tensor_data.pb"] {
            let (file, mut records) =
                (std::fs::File::open(folder.path().join("composite_matmul_fn_2").join(name)), Vec::new());
            flate2::read::ZlibDecoder::new(file.unwrap()).read_to_end(&mut records).unwrap();
            assert_eq!(records.len(), 6 * (usize::from(records[0]) + 16));
        }
    }
}

#[test]
fn a_model_cannot_choose_where_its_dumps_go() {
    let folder = tempfile::tempdir().unwrap();
    let (outside, inside) = (folder.path().join("outside"), folder.path().join("dumps"));
    let text = format!(
        "d = DumpTensor x enabled=true log_dir_path={}/.. file_name=../../f.pb; y = Neg x ^d",
        outside.display()
    );
    for dump_dir in [None, Some(inside.clone())] {
        let session = Session::new(model(&text), &Options { dump_dir, ..Options::default() }).unwrap();
        assert_close(&run(&fetch(&session, "").unwrap(), "1.").unwrap(), "-1.");
        session.write_dumps().unwrap();
        assert!(session.variables().is_empty());
    }
    assert!(inside.join("_../f.pb").is_file());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
