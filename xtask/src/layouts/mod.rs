//! Derives an interpreter's layout from its own headers: gcc describes them, and gdb answers.

mod go;
mod node;
mod perl;
mod php;
mod python;
mod ruby;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::host;

const FOLDERS: [&str; 2] =
    ["profiler-user/src/runtime/interpreter/layouts", "profiler-user/src/runtime/objects/layouts"];

#[derive(clap::Subcommand)]
pub enum Headers {
    /// From the folder that holds Python.h
    Python { include: PathBuf },
    /// From an installed ruby, and its unpacked source or else its MJIT header
    Ruby { ruby: PathBuf, source: Option<PathBuf> },
    /// From the folder CORE of a build with threads
    Perl { core: PathBuf },
    /// From the folder that holds main and Zend, of a build without thread safety
    Php { include: PathBuf },
    /// From a release's `go` command
    Go { go: PathBuf },
    /// From a `node` whose symbols are not stripped
    Node { node: PathBuf },
}

/// A name, and C expressions of which the first that a version has is its value. `type.field`
/// is short for an offset. A name that ends in `?` may have no value.
type Field = (&'static str, &'static [&'static str]);

struct Stub {
    language: &'static str,
    text: String,
    flags: Vec<String>,
    /// The macros for the major and the minor version.
    version: [&'static str; 2],
    /// Those of frames, and those of objects.
    fields: [&'static [Field]; 2],
}

/// Adds the version to its language's files, or replaces it there.
pub fn run(headers: &Headers) -> Result<()> {
    host::install_packages(&["gcc", "gdb"])?;
    let scratch = tempfile::tempdir()?;
    let stub = match headers {
        Headers::Go { go } => return go::add(go, scratch.path()),
        Headers::Node { node } => return node::add(node),
        Headers::Python { include } => python::stub(include),
        Headers::Ruby { ruby, source } => ruby::stub(ruby, source.as_deref(), scratch.path())?,
        Headers::Perl { core } => perl::stub(core, scratch.path())?,
        Headers::Php { include } => php::stub(include),
    };
    let (source, object) = (scratch.path().join("stub.c"), scratch.path().join("stub.o"));
    let [major, minor] = stub.version;
    fs::write(
        &source,
        format!("{}\nenum {{ MAJOR = {major}, MINOR = {minor} }} version;\n", stub.text),
    )?;
    let mut gcc = Command::new("gcc");
    gcc.args(["-c", "-w", "-g", "-fno-eliminate-unused-debug-types"]).args(&stub.flags);
    host::run(gcc.arg(&source).arg("-o").arg(&object))?;

    let version = evaluate(
        &object,
        &[("major", &["MAJOR"]), ("minor", &["MINOR"]), ("incremental", &["INCREMENTAL", "0"])],
    )?;
    let variant = if version["incremental"] == 0 { "" } else { " incremental" };
    let version = format!("{}.{}{variant}", version["major"], version["minor"]);
    for (folder, fields) in FOLDERS.into_iter().zip(stub.fields) {
        let layout = evaluate(&object, fields)?;
        for (name, expressions) in fields.iter().filter(|(name, _)| !name.ends_with('?')) {
            ensure!(layout.contains_key(*name), "this version has none of {expressions:?}");
        }
        let file = host::root().join(folder).join(stub.language).with_extension("json");
        store(&file, &version, Value::from_iter(layout))?;
    }
    Ok(())
}

fn store(file: &Path, version: &str, layout: Value) -> Result<()> {
    let mut layouts: BTreeMap<String, Value> = serde_json::from_slice(&fs::read(file)?)?;
    layouts.insert(version.to_owned(), layout);
    fs::write(file, serde_json::to_string_pretty(&layouts)? + "\n")?;
    println!("{version} is in {}", file.display());
    Ok(())
}

fn evaluate(object: &Path, fields: &[Field]) -> Result<BTreeMap<String, u64>> {
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch"]).arg(object);
    for (name, expressions) in fields {
        // One that gdb cannot evaluate prints nothing, and a later answer replaces an earlier.
        for expression in expressions.iter().rev() {
            let expression = match expression.split_once('.') {
                Some((within, field)) => format!("&(({within} *) 0)->{field}"),
                None => (*expression).to_owned(),
            };
            let name = name.trim_end_matches('?');
            gdb.args(["-ex", &format!(r#"printf "{name} %lu\n", (unsigned long) ({expression})"#)]);
        }
    }
    let answers = String::from_utf8(gdb.output().context("cannot start gdb")?.stdout)?;
    Ok(figures(&answers))
}

/// From lines of a name and a number.
fn figures(lines: &str) -> BTreeMap<String, u64> {
    let figure = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    lines.lines().filter_map(figure).collect()
}

fn include_flag(folder: &Path) -> String {
    format!("-I{}", folder.display())
}
