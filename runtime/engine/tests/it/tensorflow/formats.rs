//! GraphDefs, SavedModels, checkpoints and MLIR.

use std::path::Path;

use super::*;

/// A function `shift(x) = x + w`, where the checkpoint calls the variable `w` by the key `layer/w`.
const SAVED_MODEL: &str = r#"meta_graphs {
  meta_info_def { tags: "serve" }
  graph_def {
    node { name: "in" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "w" op: "VarHandleOp" }
    node { name: "call" op: "StatefulPartitionedCall" input: ["in", "w"] attr { key: "f" value { func { name: "shift" } } } }
    node { name: "add" op: "AssignAddVariableOp" input: ["w", "in"] }
    node { name: "keys" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING string_val: "layer/w" } } } }
    node { name: "read" op: "RestoreV2" input: ["keys", "keys"] }
    node { name: "restore" op: "AssignVariableOp" input: ["w", "read"] }
    library { function {
      signature { name: "shift" input_arg { name: "x" } input_arg { name: "handle" } output_arg { name: "sum" } }
      node_def { name: "value" op: "ReadVariableOp" input: "handle" }
      node_def { name: "plus" op: "AddV2" input: ["x", "value:value:0"] }
      ret { key: "sum" value: "plus:z:0" }
    } }
  }
  saver_def { restore_op_name: "restore" }
  signature_def { key: "serving_default" value { inputs { key: "x" value { name: "in:0" } } outputs { key: "y" value { name: "call:0" } } } }
}"#;

fn load(path: &Path) -> Result<Session> {
    Session::load(path, &Options::default())
}

#[test]
fn a_saved_model_restores_updates_and_saves_its_variables() {
    let folder = tempfile::tempdir().unwrap();
    let (path, prefix) = (folder.path(), folder.path().join("variables/variables"));
    assert_fails(load(path), &["no saved_model.pb"]);
    std::fs::write(path.join("saved_model.pbtxt"), SAVED_MODEL).unwrap();
    assert_fails(load(path), &["variables.index"]);
    std::fs::create_dir(path.join("variables")).unwrap();
    let writer = session(Model::default(), ClusterOptions::default());
    writer.assign("layer/w", tensor("[1.,2.]"));
    writer.save_checkpoint(&prefix).unwrap();

    let first = load(path).unwrap();
    let shift = fetch(&first, "").unwrap();
    assert_eq!((&*shift.inputs()[0].name, shift.outputs()), ("x", &["y".to_owned()][..]));
    assert_close(&run(&shift, "10.").unwrap(), "[11.,12.]");
    assert_fails(run(&shift, "10"), &["`x`", "f32"]);
    assert_close(&run(&fetch(&first, "call/value").unwrap(), "").unwrap(), "[1.,2.]");
    assert_fails(
        first.function(&Request { signature: Some("train".into()), ..Request::default() }),
        &["serving_default"],
    );
    run(&fetch(&first, "add").unwrap(), "[5.,5.]").unwrap();
    first.save_checkpoint(&prefix).unwrap();
    assert_close(&run(&fetch(&load(path).unwrap(), "").unwrap(), "0.").unwrap(), "[6.,7.]");

    drop((first, shift));
    std::fs::write(prefix.with_extension("data-00000-of-00001"), "version https://git-lfs.github.com")
        .unwrap();
    assert_fails(load(path), &["data-00000-of-00001", "git lfs pull"]);
    std::fs::write(prefix.with_extension("data-00000-of-00001"), [0; 8]).unwrap();
    assert_fails(load(path), &["`layer/w`", "checksum"]);
    std::fs::write(prefix.with_extension("data-00000-of-00001"), [0; 7]).unwrap();
    assert_fails(load(path), &["data-00000-of-00001", "cut short"]);
}

/// Writes [`SAVED_MODEL`] with more nodes and other edits, and with `[1, 2, 3]` in its checkpoint.
fn saved_model_with(nodes: &str, edits: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let text = SAVED_MODEL.replace("library {", &format!("{nodes} library {{"));
    let text = edits.iter().fold(text, |text, (old, new)| text.replace(old, new));
    std::fs::write(folder.path().join("saved_model.pbtxt"), text).unwrap();
    std::fs::create_dir(folder.path().join("variables")).unwrap();
    let writer = session(Model::default(), ClusterOptions::default());
    writer.assign("layer/w", tensor("[1.,2.,3.]"));
    writer.save_checkpoint(folder.path().join("variables/variables")).unwrap();
    folder
}

fn serve(folder: &Path) -> Result<Vec<Tensor>> {
    run(&fetch(&load(folder)?, "")?, "0.")
}

#[test]
fn the_init_op_runs_and_a_write_that_cannot_leaves_no_value() {
    let nodes = r#"node { name: "old" op: "ReadVariableOp" input: "w" }
        node { name: "new" op: "Square" input: "old" }
        node { name: "set" op: "AssignVariableOp" input: ["w", "new"] }
        node { name: "words" op: "InitializeTableFromTextFileV2" input: "keys" }
        node { name: "init" op: "NoOp" input: ["^set", "^words"] }"#;
    let by_signature = r#"signature_def { key: "__saved_model_init_op" value { outputs { value { name: "init" } } } } saver_def"#;
    let by_collection =
        r#"collection_def { key: "legacy_init_op" value { node_list { value: "init" } } } saver_def"#;
    for naming in [by_signature, by_collection] {
        assert_close(&serve(saved_model_with(nodes, &[("saver_def", naming)]).path()).unwrap(), "[1.,4.,9.]");
    }
    let unsupported = saved_model_with(nodes, &[("saver_def", by_signature), ("Square", "ReadFile")]);
    assert_fails(serve(unsupported.path()), &["`w` has no value"]);
    let huge = r#"op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } } } }"#;
    let endless =
        saved_model_with(nodes, &[("saver_def", by_signature), (r#"op: "Square" input: "old""#, huge)]);
    assert_fails(load(endless.path()), &["the init op `init`", "too long"]);
}

#[test]
fn a_variable_may_be_a_slice_of_what_is_saved() {
    let spec = r#"node { name: "spec" op: "Const" attr { key: "value" value { tensor { dtype: DT_STRING string_val: "3 1,2" } } } }"#;
    let folder = saved_model_with(spec, &[(r#""keys", "keys""#, r#""keys", "keys", "spec""#)]);
    assert_close(&serve(folder.path()).unwrap(), "[2.,3.]");
    let session = load(folder.path()).unwrap();
    run(&fetch(&session, "add").unwrap(), "[5.,5.]").unwrap();
    session.save_checkpoint(folder.path().join("variables/variables")).unwrap();
    std::fs::write(folder.path().join("saved_model.pbtxt"), SAVED_MODEL).unwrap();
    assert_close(&serve(folder.path()).unwrap(), "[1.,7.,8.]");
}

#[test]
fn text_graphs_may_use_the_whole_text_format() {
    let text = "\u{feff}# A comment.\r\nnode <name: 'a' \"b\" op: 'Const' later_field { x: [1, 2] y: NAME }\r\n\
        attr: { key: 'value' value { tensor { dtype: DT_FLOAT, tensor_shape { dim { size: 0x3 } } float_val: [1e0, -2.5f] } } }>\r\n\
        node { name: 'c' op: 'Const' attr { key: 'value' value { tensor { dtype: 3 tensor_content: '\\001\\x01\\0\\0' } } } }";
    let session = session(Model::from_pbtxt(text, "g.pbtxt").unwrap(), ClusterOptions::default());
    assert_close(&run(&fetch(&session, "ab c").unwrap(), "").unwrap(), "[1.,-2.5,-2.5] 257");
    let parse = |text: &str| Model::from_pbtxt(text, "g.pbtxt");
    assert_fails(parse("node {\n  name: x }"), &["g.pbtxt:2:9", "quoted string"]);
    assert_fails(
        parse("node { name: 'a' op: 'Neg' input: 'b' }"),
        &["g.pbtxt", "`a`", "`b` is not in the graph"],
    );
    assert_fails(parse(&"x {".repeat(10_000)), &["nest more than"]);
}

#[test]
fn binary_graphs_may_have_unknown_fields() {
    let field = |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len() as u8], bytes].concat();
    let x = [field(1, b"x"), field(2, b"Placeholder"), field(15, b"new")].concat();
    let y = [field(1, b"y"), field(2, b"Neg"), field(3, b"x:0")].concat();
    let (bytes, folder) = ([field(1, &y), field(1, &x)].concat(), tempfile::tempdir().unwrap());
    let path = folder.path().join("g.pb");
    std::fs::write(&path, &bytes).unwrap();
    assert_close(&run(&fetch(&load(&path).unwrap(), "").unwrap(), "3").unwrap(), "-3");
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert_fails(load(&path), &["g.pb", "not a TensorFlow model"]);
}

fn shards_and_collectives(function: &Function, args: &[Tensor]) -> (usize, Vec<&'static str>) {
    let [launch] = &function.prepare(args).unwrap()[..] else { panic!("it should be one cluster") };
    let partitioned = xlift_sharding::partition(&launch.module, None).unwrap();
    (partitioned.shards(), partitioned.collectives().iter().map(|exchange| exchange.kind).collect())
}

#[test]
fn the_sharded_example_needs_one_all_reduce() {
    let model =
        Model::from_pbtxt(include_str!("../../../../../examples/sharded_mlp.pbtxt"), "example").unwrap();
    let [on, off] = both(&model).map(|session| fetch(&session, "logits").unwrap());
    assert_eq!(shards_and_collectives(&on, &[]), (2, vec!["all_reduce"]));
    [on, off].iter().for_each(|function| assert_close(&run(function, "").unwrap(), "2x2[1.5,1.,0.5,0.]"));
}

#[test]
fn mlir_with_a_sharded_matmul_runs() {
    let text = r#"func.func @main(%a: tensor<?x2xf32>, %b: tensor<*xf32>) -> tensor<*xf32> {
      %0 = "tf.MatMul"(%a, %b) {_XlaSharding = "\08\03\1A\02\02\01\22\02\00\01", device = "/device:GPU:0", transpose_b = true}
        : (tensor<?x2xf32>, tensor<*xf32>) -> tensor<*xf32>
      %1 = "tf.Cast"(%0) : (tensor<*xf32>) -> tensor<*xi32>
      return %1 : tensor<*xi32>
    }"#;
    assert!(xlift::graph::is_tensorflow_mlir(text));
    let [on, off] =
        both(&Model::from_mlir(text, "m.mlir").unwrap()).map(|session| fetch(&session, "").unwrap());
    let args = ["2x2[1.,2.,3.,4.]", "1x2[1.,10.]"].map(tensor);
    assert_eq!(shards_and_collectives(&on, &args).0, 2);
    [&on, &off].iter().for_each(|function| assert_eq!(function.run(&args).unwrap(), [tensor("2x1[21,43]")]));
    assert_fails(run(&on, "[1.] [1.]"), &["`arg0`", "tensor<?x2xf32>"]);
}

#[test]
fn mlir_islands_run_in_the_order_of_their_control_tokens() {
    let text = r#"func.func @main(%x: tensor<f32>) -> tensor<f32> attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
      %y = tf_executor.graph {
        %v, %c0 = tf_executor.island wraps "tf.VarHandleOp"() {shared_name = "v"} : () -> tensor<!tf_type.resource<tensor<f32>>>
        %c1 = tf_executor.island wraps "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource<tensor<f32>>>, tensor<f32>) -> ()
        %r, %c2 = tf_executor.island(%c1) {
          %0 = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource<tensor<f32>>>) -> tensor<f32>
          %1 = "tf.Square"(%0) : (tensor<f32>) -> tensor<f32>
          tf_executor.yield %1 : tensor<f32>
        }
        tf_executor.fetch %r : tensor<f32>
      }
      return %y : tensor<f32>
    }"#;
    for session in both(&Model::from_mlir(text, "m.mlir").unwrap()) {
        assert_close(&run(&fetch(&session, "y").unwrap(), "3.").unwrap(), "9.");
    }
}

#[test]
fn an_island_of_several_ops_runs_inside_its_v1_loop() {
    let text = r#"func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %y = tf_executor.graph {
        %next, %token, %c0 = tf_executor.NextIteration.Source : tensor<i32>
        %first, %c1 = tf_executor.Enter %x frame "loop" : tensor<i32>
        %i, %which, %c2 = tf_executor.Merge %first, %next : tensor<i32>
        %small, %c3 = tf_executor.island {
          %0 = "tf.Const"() {value = dense<10> : tensor<i32>} : () -> tensor<i32>
          %1 = "tf.Less"(%i, %0) : (tensor<i32>, tensor<i32>) -> tensor<i1>
          tf_executor.yield %1 : tensor<i1>
        }
        %go, %c4 = tf_executor.LoopCond %small : tensor<i1>
        %last, %again, %c5 = tf_executor.Switch %i, %go : tensor<i32>
        %tripled, %c6 = tf_executor.island {
          %0 = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
          %1 = "tf.Mul"(%again, %0) : (tensor<i32>, tensor<i32>) -> tensor<i32>
          tf_executor.yield %1 : tensor<i32>
        }
        tf_executor.NextIteration.Sink [%token] %tripled : tensor<i32>
        %out, %c7 = tf_executor.Exit %last : tensor<i32>
        tf_executor.fetch %out : tensor<i32>
      }
      return %y : tensor<i32>
    }"#;
    for session in both(&Model::from_mlir(text, "m.mlir").unwrap()) {
        let function = fetch(&session, "").unwrap();
        assert_close(&run(&function, "2").unwrap(), "18");
        let whole = function.module(&[Type::scalar(DType::I32)]).unwrap();
        assert_close(&xlift::hlo::evaluate(&whole.module.main, &[tensor("1")]).unwrap(), "27");
    }
}

#[test]
fn a_graph_may_hold_a_stablehlo_module() {
    let code = "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
                  %0 = stablehlo.negate %x : tensor<?xi32>
                  return %0 : tensor<?xi32>
                }";
    let call =
        xlift::Operation::new("XlaCallModule", 1, [("module", code.into())], &Options::default()).unwrap();
    assert_close(&call.run(&[tensor("[1,2]")]).unwrap(), "[-1,-2]");
}

#[test]
fn the_name_of_a_tensorflow_op_is_not_one() {
    let stablehlo =
        "// \"tf.Neg\"(%x)\r%y = stablehlo.negate %x : tensor<f32> loc(\"tf.Neg\"(\"model.py\":1:2))";
    assert!(!xlift::graph::is_tensorflow_mlir(stablehlo));
    assert!(xlift::graph::is_tensorflow_mlir("// A comment.\r%y = \"tf.Neg\"(%x)"));
}

#[test]
fn what_would_outgrow_its_graph_is_refused() {
    let call =
        |name: &str, op: &str, input: &str| format!("{{ name: '{name}' op: '{op}' input: '{input}' }}");
    let function = |level: usize| {
        let op = if level < 40 { format!("f{}", level + 1) } else { "Neg".into() };
        format!(
            "function {{ signature {{ name: 'f{level}' input_arg {{ name: 'x' }} output_arg {{ name: 'y' }} }}
               node_def {} node_def {} ret {{ key: 'y' value: 'b:y:0' }} }}",
            call("a", &op, "x"),
            call("b", &op, "a:y:0")
        )
    };
    let open = |text: &str| {
        fetch(&session(Model::from_pbtxt(text, "g.pbtxt").unwrap(), ClusterOptions::default()), "")
    };
    let (y, library) = (call("y", "f0", "x"), (0..=40).map(function).join(""));
    let doubling = format!("node {{ name: 'x' op: 'Placeholder' }} node {y} library {{ {library} }}");
    assert_fails(open(&doubling), &["node `y`", "over 2000000 tensors"]);

    let shape = "attr { key: 'shape' value { shape { dim { size: 9000000000000 } } } }";
    let (dtype, read) = ("attr { key: 'dtype' value { type: DT_INT8 } }", call("y", "ReadVariableOp", "v"));
    let variable = format!("node {{ name: 'v' op: 'VarHandleOp' {dtype} {shape} }} node {read}");
    // Only a system that grants any amount of memory has room for it.
    if Tensor::try_zeros(Type::new(DType::I8, &[9_000_000_000_000])).is_err() {
        assert_fails(open(&variable).unwrap().module(&[]), &["variable `v`", "cannot get"]);
    }
}
