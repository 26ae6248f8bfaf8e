//! What a build script writes, built as Cargo would build it.

use itertools::Itertools;
use xlift::Request;
use xlift::aot::Build;

use super::{Folder, bytes_of};

#[test]
fn rust_calls_compiled_models_safely() {
    let folder = Folder::with_sources();
    let out = folder.path(".");
    let request = Request { fetches: vec!["quotient".into()], ..Request::default() };
    let directions = Build::new(folder.path("mlp.mlir")).compile_into("mlp", &out).unwrap()
        + &Build::new(folder.path("counter.pbtxt")).request(request).compile_into("counter", &out).unwrap();
    let flag = |line: &str| {
        let library = line.strip_prefix("cargo::rustc-link-lib=").map(|library| format!("-l {library}"));
        library.or_else(|| Some(format!("-L {}", line.strip_prefix("cargo::rustc-link-search=")?)))
    };
    let flags = directions.lines().filter_map(flag).join(" ");
    folder.run(&format!("rustc --edition 2024 -D warnings embed.rs {flags}"));
    let (expected, _) = folder.expect("mlp.mlir", None);
    assert!(folder.run("./embed") == bytes_of(&expected));
}
