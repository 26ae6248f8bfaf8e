//! The command line of tfcompile, and its C++ class.

use super::{Folder, STRICT};

const COMMAND: &str =
    "xlift compile --graph=counter.pbtxt --config=config.pbtxt --cpp_class=tests::inner::Counter";

#[test]
fn the_class_has_the_accessors_of_tfcompile() {
    let folder = Folder::with_sources();
    folder.run(&format!(
        "{COMMAND} --entry_point=__xla_counter --target_triple={}-pc-linux --out_header=class.h \
         --out_function_object=function.o --out_metadata_object=metadata.o --gen_name_to_index --gen_program_shape=true",
        std::env::consts::ARCH
    ));
    folder.run(&format!("c++ -std=c++11 {STRICT} class.cc function.o metadata.o -o class"));
    assert_eq!(folder.run("./class"), b"ok\n");
    assert_eq!(folder.run("xlift compile --config config.pbtxt --dump_fetch_nodes"), b"quotient,scaled\n");
}

#[test]
fn a_bad_config_is_refused() {
    let folder = Folder::with_sources();
    let config = folder.text("config.pbtxt");
    for (old, new, reason) in [
        (r#"name: "by""#, r#"name: "b;y""#, "not a C identifier"),
        (r#"node_name: "scaled""#, r#"node_name: "absent""#, "absent"),
        (r#"node_name: "total""#, r#"readonly: true node_name: "total""#, "the graph assigns it"),
        (r#"feed { id { node_name: "step" }"#, "# ", "placeholder `step"),
        ("size: 2", "size: -1", "unknown size"),
        ("fetch {", "# ", "no fetch"),
    ] {
        folder.write("config.pbtxt", config.replace(old, new));
        folder.fails(COMMAND, 1, reason);
    }
    assert!(!folder.path("out.h").exists());
}
