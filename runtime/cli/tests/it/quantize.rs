//! `xlift quantize`, and running what it writes.

use xlift::{DType, files};

use crate::{Folder, assert_mentions, counting};

const LAYER: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } } }
node { name: "w" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } dim { size: 2 } }
    float_val: [1, -2, 3, 4] } } } }
node { name: "y" op: "MatMul" input: "x" input: "w" attr { key: "T" value { type: DT_FLOAT } } }
"#;

#[test]
fn a_quantized_model_runs_whole_or_in_shards() {
    let folder = Folder::with_graph(LAYER);
    for mode in ["static --calibration x.npy", "dynamic", "weight-only"] {
        folder.exits(0, &format!("quantize layer.pbtxt --min-weights 0 -o q.pb --mode {mode}"));
        for shards in [1, 2] {
            folder.exits(0, &format!("run q.pb --inputs x.npy -o y.npy --shards {shards}"));
            let y = &files::read(folder.path("y.npy")).unwrap()["y"];
            let mut pairs = y.as_slice::<f32>().unwrap().iter().zip([7.0, 6.0, 15.0, 10.0]);
            assert!(y.dims() == [2, 2] && pairs.all(|(got, want)| (got - want).abs() < 0.1), "{mode}: {y:?}");
        }
    }
}

#[test]
fn the_debugger_lists_and_dumps_each_spot() {
    let folder = Folder::with_graph(LAYER);
    let words =
        "quantize layer.pbtxt --mode static --calibration x.npy --debug int-per-layer --dump-dir d -o q.pb";
    assert_mentions(&folder.exits(0, words), &["relative error", "composite_matmul_fn_1"]);
    for name in ["quantized_tensor_data.pb", "unquantized_tensor_data.pb", "quant_unit.pb"] {
        assert!(folder.path("d/composite_matmul_fn_1").join(name).is_file(), "{name}");
    }
}

#[test]
fn samples_of_the_wrong_shape_leave_no_output() {
    let folder = Folder::with_graph(LAYER);
    folder.save("wide.npy", [("x", counting(DType::F32, &[2, 3]))]);
    let said = folder.exits(1, "quantize layer.pbtxt --mode static --calibration wide.npy -o q.pb");
    assert_mentions(&said, &["wide.npy", "`x`", "2x3xf32"]);
    assert!(!folder.path("q.pb").exists());
}

#[test]
fn a_run_dumps_only_into_the_folder_that_it_is_given() {
    let folder = Folder::with_graph(LAYER);
    let dump = r#"
node { name: "dump" op: "DumpTensor" input: "y" attr { key: "enabled" value { b: true } }
  attr { key: "log_dir_path" value { s: "logs/spot" } } attr { key: "file_name" value { s: "data.pb" } } }
node { name: "z" op: "Neg" input: "y" input: "^dump" }"#;
    folder.write("dumping.pbtxt", [LAYER, dump].concat());
    folder.exits(0, "run dumping.pbtxt --inputs x.npy");
    folder.exits(0, "run dumping.pbtxt --inputs x.npy --dump-dir d");
    assert!(folder.path("d/spot/data.pb").is_file() && !folder.path("logs").exists());
}
