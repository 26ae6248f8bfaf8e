//! Libraries, as a C program sees them.

use xlift::{DType, Isa, Tensor};

use super::{Folder, STRICT, bytes_of};

/// Builds `main.c` with `compiler` against `net.h` and the given libraries.
fn link(folder: &Folder, compiler: &str, libraries: &str) {
    folder.run(&format!("{compiler} {STRICT} main.c -x none {libraries} -o main"));
}

#[test]
fn every_format_gives_the_bits_of_the_jit() {
    let folder = Folder::with_sources();
    let (expected, sizes) = folder.expect("mixed.mlir", None);
    for (library, compiler) in
        [("net.o", "cc -std=c99 -static"), ("net.a", "c++ -std=c++11 -x c++"), ("./net.so", "cc")]
    {
        folder.run(&format!("xlift compile mixed.mlir -o {library}"));
        link(&folder, compiler, &format!("{library} -lm"));
        for workers in [1, 3] {
            assert!(
                folder.run(&format!("./main {workers} {sizes}")) == bytes_of(&expected),
                "{library}, {workers}"
            );
        }
    }
}

#[test]
fn a_sharded_loop_with_an_all_reduce_needs_only_libc() {
    let folder = Folder::with_sources();
    assert!(
        String::from_utf8(folder.run("xlift explain sharded.mlir --json")).unwrap().contains("all_reduce")
    );
    let (expected, sizes) = folder.expect("sharded.mlir", None);
    folder.run("xlift compile sharded.mlir -o net.o");
    link(&folder, "cc", "net.o -nodefaultlibs -lc");
    assert!(folder.run(&format!("./main 2 {sizes}")) == bytes_of(&expected));

    let inputs = Tensor::from_bytes(
        xlift::Type::new(DType::F32, &[68, 64]),
        xlift::hlo::Bytes::copy_of(&folder.read("inputs")),
    );
    let inputs: Vec<f64> = inputs.unwrap().numbers().map(|x| x.to_f64()).collect();
    let (x, w) = inputs.split_at(4 * 64);
    let step = |x: Vec<f64>, _| {
        (0..256)
            .map(|i| (0..64).map(|k| x[i / 64 * 64 + k] * w[k * 64 + i % 64]).sum::<f64>() / 16.0)
            .collect()
    };
    for (plain, compiled) in (0..3).fold(x.to_vec(), step).into_iter().zip(expected[0].numbers()) {
        assert!((plain - compiled.to_f64()).abs() < 1e-5, "{plain} and {compiled:?}");
    }
}

#[test]
fn models_link_together_and_hold_no_state() {
    let folder = Folder::with_sources();
    folder.run("xlift compile sharded.mlir -o net.a");
    folder.run("xlift compile mixed.mlir -o other-model.o");
    link(&folder, "cc -include other-model.h", "other-model.o net.a -lm");
    let (expected, sizes) = folder.expect("sharded.mlir", None);
    assert!(folder.run(&format!("./main 1 {sizes}")) == bytes_of(&expected));
    let symbols = String::from_utf8(folder.run("nm other-model.o")).unwrap();
    assert!(symbols.contains(" T other_model_run"));
    assert!(!symbols.lines().any(|line| "bBdDC".contains(&line[17..18])), "{symbols}");
}

#[test]
fn output_is_reproducible_and_small() {
    let folder = Folder::with_sources();
    for name in ["net.so", "net.a"] {
        let [first, second] = [(); 2].map(|()| {
            folder.run(&format!("xlift compile mixed.mlir -o {name}"));
            (folder.read(name), folder.read("net.h"))
        });
        assert!(first == second, "{name}");
    }
    folder.run("xlift compile mlp.mlir -o net.o");
    assert!(folder.read("net.o").len() < 50_000);
}

#[test]
fn aarch64_output_runs() {
    let folder = Folder::with_sources();
    for (program, library) in [("mixed.mlir", "./net.so"), ("mixed.mlir", "net.a"), ("sharded.mlir", "net.o")]
    {
        let (expected, sizes) = folder.expect(program, None);
        folder.run(&format!("xlift compile {program} --target aarch64-linux-gnu -o {library}"));
        link(&folder, "aarch64-linux-gnu-gcc", library);
        let mut bytes = &folder.run(&format!("qemu-aarch64 -L /usr/aarch64-linux-gnu main 2 {sizes}"))[..];
        for (k, wanted) in expected.iter().enumerate() {
            let own = xlift::hlo::Bytes::copy_of(bytes.split_off(..wanted.bytes().len()).unwrap());
            // Another instruction set may group sums differently.
            for (x, y) in
                Tensor::from_bytes(wanted.ty().clone(), own).unwrap().numbers().zip(wanted.numbers())
            {
                let slack = if wanted.dtype().is_float() { 1e-4 * (1.0 + y.to_f64().abs()) } else { 0.0 };
                assert!(
                    (x.to_f64() - y.to_f64()).abs() <= slack,
                    "result {k} of {program}: {x:?}, not {y:?}"
                );
            }
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_level_runs_on_its_cpus_and_is_refused_by_older_ones() {
    let folder = Folder::with_sources();
    let levels = [
        ("x86-64", "qemu64", None),
        ("x86-64-v2", "Nehalem", Some("qemu64")),
        ("x86-64-v3", "Haswell", Some("IvyBridge")),
    ];
    for ((level, cpu, older), library) in levels.into_iter().zip(["net.o", "net.a", "./net.so"]) {
        let (expected, sizes) = folder.expect("mixed.mlir", Some(Isa::named(None, Some(level)).unwrap()));
        folder.run(&format!("xlift compile mixed.mlir --cpu {level} -o {library}"));
        link(&folder, "cc", &format!("{library} -lm"));
        assert!(
            folder.run(&format!("qemu-x86_64 -cpu {cpu} main 1 {sizes}")) == bytes_of(&expected),
            "{level}"
        );
        if let Some(older) = older {
            folder.fails(&format!("qemu-x86_64 -cpu {older} main 1 {sizes}"), 3, "this CPU lacks");
        }
    }
    // The emulator has no AVX-512.
    let (_, sizes) = folder.expect("mixed.mlir", None);
    folder.run("xlift compile mixed.mlir --cpu x86-64-v4 -o net.o");
    link(&folder, "cc", "net.o -lm");
    folder.fails(&format!("qemu-x86_64 -cpu Haswell main 1 {sizes}"), 3, "this CPU lacks");
    let (expected, sizes) = folder.expect("mlp.mlir", Some(Isa::named(None, Some("x86-64-v3")).unwrap()));
    folder.run("xlift compile mlp.mlir --target x86_64-linux-musl --cpu x86-64-v3 -o net.o");
    link(&folder, "cc", "net.o");
    assert!(folder.run(&format!("qemu-x86_64 -cpu Haswell main 1 {sizes}")) == bytes_of(&expected));
    folder.fails(&format!("qemu-x86_64 -cpu Nehalem main 1 {sizes}"), 3, "this CPU lacks");
}

#[test]
fn variables_checks_and_odd_names() {
    let folder = Folder::with_sources();
    folder
        .write("odd.pbtxt", folder.text("counter.pbtxt").replace(r#""step""#, r#""*/ #error ??/\n\"step""#));
    folder.run("xlift compile odd.pbtxt --fetch quotient -o net.a");
    assert!(folder.text("net.h").contains(r#"#define net_ARG1_BYTES 8 /* "divisor": i32[2], 8 bytes */"#));
    folder.run(&format!("cc -std=c99 {STRICT} counter.c net.a -o counter"));
    let printed = String::from_utf8(folder.run("./counter")).unwrap();
    let (values, message) = printed.split_once('\n').unwrap();
    assert_eq!(values, "total 6 60, quotient 3 20");
    assert!(message.contains("quotient") && message.contains("zero"), "{message}");
}

#[test]
fn stablehlo_output_runs_like_its_source() {
    let folder = Folder::with_sources();
    folder.run("xlift compile mixed.mlir -o again.mlir");
    assert!(bytes_of(&folder.expect("again.mlir", None).0) == bytes_of(&folder.expect("mixed.mlir", None).0));
    folder.run("xlift compile counter.pbtxt --fetch quotient -o counter.mlir");
    assert!(!folder.text("counter.mlir").contains("custom_call"), "XLA has no handler for a check");
}

#[test]
fn a_program_with_an_fft_names_its_runtime() {
    let folder = Folder::with_sources();
    folder.write(
        "fft.mlir",
        "func.func @main(%x: tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>> {
           %y = stablehlo.fft %x, type = FFT, length = [8] : (tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>>
           return %y : tensor<8xcomplex<f32>>
         }",
    );
    folder.fails("xlift compile fft.mlir -o net.o", 0, "-lxlift_library");
    assert!(String::from_utf8(folder.run("nm net.o")).unwrap().contains("U xlift_library_call"));
}

#[test]
fn failures_are_explained_and_write_nothing() {
    let folder = Folder::with_sources();
    folder.write(
        "open.mlir",
        "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }",
    );
    folder.fails("xlift compile open.mlir -o net.a", 1, "--shape arg0=");
    folder.fails("xlift compile dynamic.pbtxt -o net.a", 1, "at `grid`, `ramp`, `longer`\n");
    folder.fails("xlift compile mlp.mlir -o net.txt", 2, ".o, .a, .so or .mlir");
    folder.fails("xlift compile -o net.a", 2, "PROGRAM");
    folder.fails("xlift compile mlp.mlir -o net.a --name 1;x", 1, "not a C identifier");
    folder.fails("xlift compile mlp.mlir -o net.a --cpu z80", 1, "x86-64-v3");
    folder.fails("xlift compile mlp.mlir -o net.a --target riscv64gc-linux-gnu", 1, "aarch64");
    folder.fails("xlift compile mlp.mlir -o net.a --target x86_64-pc-windows-msvc", 1, "ELF");
    folder.fails(
        "xlift compile mlp.mlir -o net.a --target aarch64-linux-gnu --cpu x86-64",
        1,
        "not a CPU of",
    );
    std::fs::create_dir(folder.path("net.h")).unwrap();
    folder.fails("xlift compile mlp.mlir -o net.a", 1, "net.h");
    assert!(!folder.path("net.a").exists());
    folder.run("xlift compile open.mlir --shape arg0=5 -o fixed.a");
    assert!(folder.text("fixed.h").contains("fixed_RESULT0_BYTES 20"));
}
