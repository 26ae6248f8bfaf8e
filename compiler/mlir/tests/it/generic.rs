//! Other dialects come through as generic ops.

use itertools::Itertools;
use xlift_mlir::ir::{Attribute, Document};

#[test]
fn tensorflow_executor_graphs_parse() {
    let text = br#"
    module { func.func @main(%flag: tensor<i1>) -> tensor<*xf32> attributes {tf.entry_function = {inputs = "flag"}} {
      %result = tf_executor.graph {
        %c, %done = tf_executor.island wraps "tf.Const"() {value = dense<1.5> : tensor<2xf32>, shape = #tf_type.shape<2>} : () -> tensor<*xf32> loc(#node)
        %s:2 = tf_executor.island(%done) {
          %t = "tf.Const"() {value = dense<["a", "\22b\22"]> : tensor<2x!tf_type.string>} : () -> tensor<2x!tf_type.string>
          tf_executor.yield %t : tensor<2x!tf_type.string>
        }
        %no, %yes, %control = tf_executor.Switch %c, %flag : tensor<*xf32> {T = f32}
        tf_executor.fetch %yes, %s#1 : tensor<*xf32>, !tf_executor.control
      }
      return %result : tensor<*xf32>
    } }
    #node = loc(fused["Const:", "layer/bias"])"#;
    let document = Document::parse("graph.mlir", text).unwrap();
    let graph = &document.module().1[0].regions[0].ops[0];
    assert_eq!(graph.results.iter().map(|&result| document.ty(result)).join(", "), "tensor<*xf32>");
    let [first, second, switch, _] = &graph.regions[0].ops[..] else { panic!() };
    assert_eq!((&second.operands[..], switch.results.len()), (&first.results[1..], 3));
    assert!(switch.attributes.get("T").is_some());

    let constant = &first.regions[0].ops[0];
    assert_eq!(document.location_name(constant).as_deref(), Some("layer/bias"));
    let value = document.elements(constant.attributes.get("value").unwrap()).unwrap().to_tensor();
    assert_eq!(value.as_slice::<f32>().unwrap(), [1.5; 2]);
    assert!(matches!(
        constant.attributes.get("shape"),
        Some(Attribute::Opaque { name: "tf_type.shape", body: "2" })
    ));
    let strings = second.regions[0].ops[0].attributes.get("value");
    assert!(matches!(strings, Some(Attribute::Strings(_, strings)) if *strings[1] == *b"\"b\""));
}
