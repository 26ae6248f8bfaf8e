//! What is too large for memory, and what never ends.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::*;

#[track_caller]
fn assert_refused_under_a_cap(name: &str, program: impl AsRef<[u8]>, phrase: &str) {
    let folder = Folder::new();
    folder.write(name, program);
    let capped = ["-c", "ulimit -v 1000000; exec \"$0\" run \"$1\"", env!("CARGO_BIN_EXE_xlift"), name];
    let done = Command::new("sh").args(capped).current_dir(&folder.0).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&done.stderr), &[name, phrase]);
    assert_eq!(done.status.code(), Some(1));
}

#[test]
fn a_program_that_outgrows_memory_is_refused() {
    let main = |ty: &str, ops: &str| format!("!t = {ty} func.func @main() -> !t {{ {ops} return %y : !t }}");
    let iota = "%y = stablehlo.iota dim = 0 : !t";
    let fft = "%x = stablehlo.iota dim = 0 : !t %y = stablehlo.fft %x, type = FFT, length = [30000001] : !t";
    for (ty, ops, phrase) in [
        ("tensor<4294967296x4294967296xf32>", iota, "over the limit"),
        ("tensor<1000000000xf32>", iota, "3814 MB"),
        ("tensor<30000001xcomplex<f32>>", fft, "fft: cannot get"),
    ] {
        assert_refused_under_a_cap("large.mlir", main(ty, ops), phrase);
    }
}

#[test]
fn constants_that_outgrow_their_graph_are_refused() {
    let constant = |name: &str| {
        let tensor = "dtype: DT_FLOAT tensor_shape { dim { size: 400000000 } } float_val: [1, 2]";
        format!(
            "node {{ name: '{name}' op: 'Const' attr {{ key: 'value' value {{ tensor {{ {tensor} }} }} }} }}"
        )
    };
    assert_refused_under_a_cap("one.pbtxt", constant("a"), "node `a`: cannot get 1525 MB");
    assert_refused_under_a_cap("two.pbtxt", constant("a") + &constant("b"), "over the limit of 2 GiB");
}

#[test]
fn lists_that_outgrow_their_file_are_refused() {
    // A field of protocol buffers, with its length in four bytes.
    let field = |content: Vec<u8>, tag: &u8| {
        let length =
            [0, 7, 14, 21].map(|shift| (content.len() >> shift) as u8 & 0x7f | u8::from(shift < 21) << 7);
        [&[tag << 3 | 2], &length[..], &content].concat()
    };
    let within = |path: &[u8], content| path.iter().rev().fold(content, field);
    let empty = |tag: u8| [tag << 3 | 2, 0].repeat(5_000_000);
    for (name, bytes) in [
        ("nodes.pb", empty(1)),
        ("attributes.pb", within(&[1], empty(5))),
        ("functions.pb", within(&[2], empty(1))),
        ("flags.pb", within(&[1, 5, 2, 1, 5], vec![1; 20_000_000])),
        ("saved_model.pb", empty(2)),
        ("saved_model.pbtxt", "meta_graphs{}".repeat(2_000_000).into()),
    ] {
        assert_refused_under_a_cap(name, bytes, "too many nodes, attributes or other entries");
    }
}

#[test]
fn calls_that_outgrow_their_file_are_refused() {
    let call = |field: &str, name: &str, callee: usize| {
        let callee = format!("attr {{ key: 'f' value {{ func {{ name: 'f{callee}' }} }} }}");
        format!("{field} {{ name: '{}' op: 'PartitionedCall' {callee} }}", name.repeat(1000))
    };
    let function = |level: usize| {
        let calls = ["a", "b"].map(|name| {
            call("node_def", name, level + 1) + &format!("control_ret {{ value: '{}' }}", name.repeat(1000))
        });
        let body = if level < 17 { calls.concat() } else { String::new() };
        format!("function {{ signature {{ name: 'f{level}' }} {body} }}")
    };
    let text =
        format!("{} library {{ {} }}", call("node", "c", 0), (0..=17).map(function).collect::<String>());
    assert_refused_under_a_cap("calls.pbtxt", text, "too many nodes");
}

#[test]
fn a_signal_stops_an_endless_loop_and_leaves_no_file() {
    const ENDLESS: &str = "func.func @main() -> tensor<f32> {
      %one = stablehlo.constant dense<1.0> : tensor<f32>
      %last = stablehlo.while(%x = %one) : tensor<f32> cond {
        %more = stablehlo.compare LE, %x, %one : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.cosine %x : tensor<f32>
        stablehlo.return %next : tensor<f32>
      }
      return %last : tensor<f32>
    }";
    for signal in [2, 15] {
        let folder = tempfile::tempdir().unwrap();
        // A shell's background job, as this test may be, ignores Ctrl-C and passes that on.
        let run = ["--default-signal", env!("CARGO_BIN_EXE_xlift"), "run", "/dev/stdin", "--output", "y.npz"];
        let mut xlift =
            Command::new("env").args(run).current_dir(&folder).stdin(Stdio::piped()).spawn().unwrap();
        // This is more than a pipe holds, so xlift has started by the time that it is written.
        write!(xlift.stdin.take().unwrap(), "{}{ENDLESS}", " ".repeat(1 << 17)).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", xlift.id())]).status().unwrap();
        assert_eq!(xlift.wait().unwrap().signal(), Some(signal));
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn days_of_work_on_constants_are_left_to_the_run() {
    let folder = Folder::new();
    folder.write(
        "long.mlir",
        "!t = tensor<1099511627776xf32>
         func.func @main() -> tensor<f32> {
           %x = stablehlo.iota dim = 0 : !t
           %y = stablehlo.sine %x : !t
           %zero = stablehlo.constant dense<0.0> : tensor<f32>
           %sum = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
             : (!t, tensor<f32>) -> tensor<f32>
           return %sum : tensor<f32>
         }",
    );
    assert_mentions(&folder.exits(0, "explain long.mlir --stage hoisted"), &["stablehlo.sine"]);
}
