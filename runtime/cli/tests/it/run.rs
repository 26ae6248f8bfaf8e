//! `xlift run`.

use xlift::{DType, files};

use crate::{Folder, PRODUCT, assert_mentions, counting};

const PRINTED: &str = "out0: tensor<1x2xf32> [7.0, 10.0]\nout1: tensor<1x2xf32> [-7.0, -10.0]\n";

#[test]
fn results_are_printed_or_saved() {
    let folder = Folder::new();
    assert_eq!(folder.exits(0, "run product.mlir --inputs inputs.npz"), PRINTED);
    assert_eq!(folder.exits(0, "run product.mlir --inputs inputs.npz --output y.safetensors"), "");
    let results = files::read(folder.path("y.safetensors")).unwrap();
    assert_eq!(results["out1"].as_slice::<f32>().unwrap(), [-7.0, -10.0]);
}

#[test]
fn one_input_replaces_another_and_one_output_is_fetched() {
    let folder = Folder::new();
    folder.save("rows.npy", [("", counting(DType::F32, &[2, 2]))]);
    folder.exits(0, "run product.mlir --inputs inputs.npz --input arg0=rows.npy --fetch out1 -o z.npy");
    let results = files::read(folder.path("z.npy")).unwrap();
    assert_eq!(results["z"].as_slice::<f32>().unwrap(), [-7.0, -10.0, -15.0, -22.0]);
}

#[test]
fn a_file_saved_on_windows_gives_the_same_result() {
    let folder = Folder::new();
    folder.write("windows.mlir", format!("\u{feff}// Größe\r\n{}", PRODUCT.replace('\n', "\r\n")));
    assert_eq!(folder.exits(0, "run windows.mlir --inputs inputs.npz"), PRINTED);
}

#[test]
fn wrong_inputs_are_named() {
    let folder = Folder::new();
    folder.save("doubles.npy", [("", counting(DType::F64, &[1, 2]))]);
    folder.save("wide.npy", [("", counting(DType::F32, &[1, 3]))]);
    for (flags, phrases) in [
        ("--inputs absent.npz", &["absent.npz", "cannot read"][..]),
        ("--input arg0=inputs.npz", &["no tensor was given for `arg1` (tensor<2x2xf32>)"]),
        ("--inputs inputs.npz --input x=wide.npy", &["no input named `x`", "`arg0` (tensor<?x2xf32>)"]),
        ("--inputs inputs.npz --input arg0=wide.npy", &["`arg0`", "?x2xf32", "1x3xf32"]),
        ("--inputs inputs.npz --input arg0=doubles.npy", &["`arg0`", "f64", "astype"]),
        ("--inputs inputs.npz --shape arg0=5x2", &["`arg0`", "5x2"]),
        ("--inputs inputs.npz --fetch y", &["no output named `y`", "out0, out1"]),
        ("--inputs inputs.npz -o y.npy", &["y.npy", "one tensor"]),
        ("--inputs inputs.npz -o nowhere/y.npz", &["nowhere/y.npz", "cannot write"]),
    ] {
        assert_mentions(
            &folder.exits(1, &format!("run product.mlir {flags}")),
            &[phrases, &["\nhelp: "]].concat(),
        );
    }
    assert!(!folder.path("y.npy").exists());
}

#[test]
fn other_kinds_of_file_are_shown_the_way_out() {
    let folder = Folder::new();
    for (name, contents, remedy) in [
        ("model.keras", "PK", ".export("),
        ("model.h5", "HDF", ".export("),
        ("model.onnx", "\x08", "onnx2tf"),
        ("model.tflite", "TFL3", "SavedModel"),
        ("model.pt", "PK", "StableHLO"),
        ("dump.txt", "HloModule jit_f", "as_text"),
        ("weights.safetensors", "", "--inputs"),
        ("model.pb", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ] {
        folder.write(name, contents);
        for verb in ["run", "bench", "explain", "check", "compile -o y.o", "quantize --mode dynamic -o y.pb"]
        {
            assert_mentions(&folder.exits(1, &format!("{verb} {name}")), &[name, remedy]);
        }
    }
    assert_mentions(&folder.exits(1, "run absent.mlir"), &["absent.mlir", "cannot read"]);
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let folder = Folder::new();
    folder.save("odd.npz", [("\x1b[2J", counting(DType::F32, &[]))]);
    assert_mentions(&folder.exits(1, "run product.mlir --inputs odd.npz"), &["`\\u001b[2J`"]);
}
