//! The verbs on a TensorFlow graph.

use serde_json::json;

use crate::{Folder, assert_mentions};

const LAYER: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "product" op: "MatMul" input: "x" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "less" op: "Sub" input: "x" input: "product" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "Abs" input: "less" attr { key: "T" value { type: DT_FLOAT } } }
"#;

#[test]
fn clustering_changes_no_result() {
    let folder = Folder::with_graph(LAYER);
    for (flag, clusters) in [
        ("--auto-jit on", json!([["less", "product", "y"]])),
        ("--auto-jit off", json!([])),
        ("--exclude-ops MatMul", json!([["less", "y"]])),
    ] {
        let printed = folder.exits(0, &format!("run layer.pbtxt --inputs x.npy {flag}"));
        assert_eq!(printed, "y: tensor<2x2xf32> [6.0, 8.0, 12.0, 18.0]\n");
        let mut found =
            folder.json(&format!("explain layer.pbtxt --shape x=2x2 --json {flag}"))["clusters"].take();
        for nodes in found.as_array_mut().unwrap() {
            nodes.as_array_mut().unwrap().sort_by_key(ToString::to_string);
        }
        assert_eq!(found, clusters);
    }
}

#[test]
fn each_border_has_its_own_reason() {
    let folder = Folder::with_graph(LAYER);
    let square = r#"node { name: "z" op: "Square" input: "product" } node { name: "sum" op: "AddV2" input: "z" input: "y" }"#;
    folder.write("forked.pbtxt", format!("{LAYER}{square}"));
    for (flags, reason) in
        [("--max-cluster-size 4", "maximum cluster size"), ("--exclude-ops Square", "a cycle")]
    {
        let borders = &folder.json(&format!("explain forked.pbtxt --shape x=2x2 --json {flags}"))["borders"];
        assert_eq!((borders.as_array().unwrap().len(), &borders[0]["clusters"]), (1, &json!([0, 1])));
        assert_mentions(borders[0]["reason"].as_str().unwrap(), &[reason]);
    }
}

#[test]
fn any_tensor_is_fed_fetched_or_differentiated() {
    let folder = Folder::with_graph(LAYER);
    let printed = folder.exits(0, "run layer.pbtxt --input less:0=x.npy --fetch y:0");
    assert_eq!(printed, "y:0: tensor<2x2xf32> [1.0, 2.0, 3.0, 4.0]\n");
    let printed = folder.exits(0, "run layer.pbtxt --inputs x.npy --grad product:x");
    assert_mentions(&printed, &["dproduct/dx: tensor<2x2xf32> [7.0, 11.0, 9.0, 13.0]"]);
}

#[test]
fn a_graph_is_benchmarked_on_random_data() {
    let folder = Folder::with_graph(LAYER);
    assert_eq!(folder.json("bench layer.pbtxt --shape x=8x8 --iterations 3 --json")["iterations"], 3);
    assert_mentions(&folder.exits(1, "bench layer.pbtxt"), &["--shape x="]);
}

#[test]
fn names_stay_text_in_a_page() {
    let folder = Folder::with_graph(LAYER);
    folder.write("odd.pbtxt", LAYER.replace("less", "</script><img src=x>"));
    assert_eq!(folder.exits(0, "explain odd.pbtxt --inputs x.npy --exclude-ops Sub --html page.html"), "");
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(!page.contains("<img"));
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: serde_json::Value = serde_json::from_str(data).unwrap();
    assert_eq!(data["unclustered"][0]["node"], "</script><img src=x>");
    assert_eq!(data["nodes"][2]["sources"], json!([0, 1]));
    assert!(!data["profile"]["Ok"]["kernels"].as_array().unwrap().is_empty());
}

#[test]
fn every_verb_names_the_file_and_the_node_at_fault() {
    let folder = Folder::with_graph(&LAYER.replace("Abs", "Conv2D"));
    for verb in ["run", "bench", "explain", "compile -o y.o"] {
        let said = folder.exits(1, &format!("{verb} layer.pbtxt --inputs x.npy"));
        assert_mentions(&said, &["error: layer.pbtxt: node `y` (Conv2D): ", "\nhelp: "]);
    }
    assert_mentions(&folder.exits(1, "check layer.pbtxt"), &["layer.pbtxt", "xlift run"]);
}

#[test]
fn a_broken_graph_is_refused_with_a_remedy() {
    for (old, new, problem) in [
        (r#"name: "y""#, r#"nmae: "y""#, "layer.pbtxt: node number 4 has no name"),
        (
            r#"input: "less""#,
            r#"input: "x:3""#,
            "layer.pbtxt: node `x` (Placeholder): it has no result number 3",
        ),
        (r#"input: "less""#, r#"input: "more""#, "layer.pbtxt: node `y`: its input `more`"),
        (r#"input: "product""#, r#"input: "less""#, "layer.pbtxt: node `less` (Sub): the graph has a cycle"),
        (r#""Abs""#, r#""Abs"#, "layer.pbtxt:5:"),
    ] {
        let said = Folder::with_graph(&LAYER.replace(old, new)).exits(1, "run layer.pbtxt --inputs x.npy");
        assert_mentions(&said, &[problem, "\nhelp: "]);
    }
}
