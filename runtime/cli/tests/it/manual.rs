//! Runs the commands of the README, the manual and `--help`, each page on its own copy of `examples/`.
//!
//! A fenced block that starts with `// NAME` is saved as that file first. Commands that install, build xlift or start
//! MPI are left out.

use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;

use crate::Folder;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const STARTS_OF_COMMANDS: [&str; 5] = ["xlift ", "source <(xlift ", "cc ", "c++ ", "./"];

struct Block {
    language: String,
    text: String,
}

fn blocks(page: &Path) -> Vec<Block> {
    let block = |fenced: &str| {
        let (language, text) = fenced.split_once('\n').unwrap();
        Block { language: language.into(), text: text.into() }
    };
    std::fs::read_to_string(page).unwrap().split("\n```").skip(1).step_by(2).map(block).collect()
}

fn manual() -> Vec<PathBuf> {
    std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|page| page.unwrap().path()).sorted().collect()
}

/// The commands of a shell script that can run here. A benchmark makes only its fewest calls.
fn commands(script: &str) -> Vec<String> {
    let script = script.replace("\\\n", "").replace("cargo run --release -p xlift-cli --", "xlift");
    let can_run = |line: &&str| {
        STARTS_OF_COMMANDS.iter().any(|start| line.starts_with(start)) && !line.contains("target/")
    };
    let quickly = |line: &str| match line.contains("--seconds") || line.contains("--iterations") {
        true => line.to_owned(),
        false => line.replace("xlift bench ", "xlift bench --seconds 0 "),
    };
    script.lines().map(str::trim).filter(can_run).map(quickly).collect()
}

impl Folder {
    /// Holds a copy of `examples/`, and in that the files that these blocks spell out.
    fn with_examples(blocks: &[Block]) -> Self {
        let folder = Self::new();
        folder.shell(".", &format!("cp -r '{ROOT}/examples' ."));
        for Block { text, .. } in blocks {
            if let Some(name) = text.lines().next().and_then(|line| line.strip_prefix("// ")) {
                folder.write(&format!("examples/{}", name.trim_start_matches("src/")), text);
            }
        }
        folder
    }

    /// Runs a script that has to succeed, and returns what it printed.
    #[track_caller]
    fn shell(&self, place: &str, script: &str) -> String {
        let tools = Path::new(env!("CARGO_BIN_EXE_xlift")).parent().unwrap();
        let done = Command::new("bash")
            .args(["-exc", script])
            .current_dir(self.path(place))
            .env("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap()))
            .env_remove("TF_XLA_FLAGS")
            .output()
            .unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }
}

/// Runs a page's scripts, and compares what it shows after `$ COMMAND` with what that prints. Counts the commands.
fn run_page(page: &Path, place: &str) -> usize {
    let blocks = blocks(page);
    let folder = Folder::with_examples(&blocks);
    let scripts = blocks.iter().filter(|block| block.language == "sh");
    let commands = scripts.flat_map(|block| commands(&block.text)).collect_vec();
    folder.shell(place, &format!(": {}\n{}", page.display(), commands.join("\n")));
    for (command, shown) in
        blocks.iter().filter_map(|block| block.text.strip_prefix("$ xlift ")?.split_once('\n'))
    {
        assert_eq!(folder.shell(place, &format!("xlift {command}")).trim_end(), shown);
    }
    commands.len()
}

#[test]
fn the_commands_of_the_readme_run() {
    assert!(run_page(&Path::new(ROOT).join("README.md"), ".") > 0);
}

#[test]
fn the_commands_of_the_manual_run() {
    assert!(manual().iter().map(|page| run_page(page, "examples")).sum::<usize>() > 0);
}

#[test]
fn every_verb_has_examples_that_run() {
    let folder = Folder::with_examples(&[]);
    let help = folder.exits(0, "--help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let verbs =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|verb| *verb != "help").collect_vec();
    assert!(verbs.contains(&"run"));
    for verb in verbs {
        let help = folder.exits(0, &format!("{verb} --help"));
        let examples = commands(help.split_once("Example").unwrap_or_default().1).join("\n");
        assert!(examples.contains(&format!("xlift {verb} ")), "`{verb}` has no example");
        folder.shell("examples", &examples);
    }
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let doctests = std::fs::read_to_string(format!("{ROOT}/examples/manual.rs")).unwrap();
    for page in
        manual().iter().filter(|page| blocks(page).iter().any(|block| block.language.starts_with("rust")))
    {
        let name = page.file_name().unwrap().display();
        assert!(doctests.contains(&format!("docs/{name}")), "examples/manual.rs lacks {name}");
    }
}

/// A doctest cannot have a build script, so this does what the one in the manual does, and builds as Cargo would.
#[test]
fn the_crate_of_the_manual_runs() {
    let folder = Folder::with_examples(&blocks(&Path::new(ROOT).join("docs/c.md")));
    let build = xlift::aot::Build::new(folder.path("examples/model.mlir"));
    build.compile_into("net", &folder.path("examples")).unwrap();
    folder.shell(
        "examples",
        "OUT_DIR=$PWD rustc --edition 2024 -D warnings main.rs -L . -l static=net\n./main",
    );
}
