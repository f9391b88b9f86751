//! Builds the probes on stable Rust, with the same code and types in any checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use btf_rs::{Btf, Type};
use object::{Object, ObjectSection};

use crate::host;

#[path = "../../profiler-user/probes/digest.rs"]
mod digest;

/// The compiler that the committed object comes from, and the LLVM inside it.
const RUST: &str = "1.95.0";
const LLVM: &str = "22";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";

pub fn build(check: bool) -> Result<()> {
    let version = host::read(Command::new("rustc").arg("--version"))?;
    ensure!(
        version.contains(RUST),
        "the probes are built with Rust {RUST}, and this is {version}: try `cargo +{RUST} xtask`"
    );
    let sysroot = PathBuf::from(host::read(Command::new("rustc").args(["--print", "sysroot"]))?);
    let object = compile(&linker(&sysroot)?, &rust_sources(&sysroot)?)?;

    let committed = host::root().join("profiler-user/probes");
    if check {
        let same = comparable(&fs::read(committed.join("probes.o"))?)? == comparable(&object)?;
        ensure!(same, "probes.o differs from a fresh build: run `cargo xtask build-ebpf`");
        return Ok(());
    }
    fs::write(committed.join("probes.o"), object)?;
    Ok(fs::write(committed.join("sources.sha256"), digest::of_sources(host::root())?)?)
}

fn compile(linker: &Path, rust_sources: &Path) -> Result<Vec<u8>> {
    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        format!("-Clinker={}", linker.display()),
    ];
    // The object's line table names its source files, and must not name this machine's folders.
    let mut remap = |from: &Path, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(host::root(), "memtide");
    remap(&registry_sources()?, "crates");
    remap(rust_sources, "rust");

    let target_dir = host::root().join("target/probes-build");
    host::run(
        host::cargo()
            .args(["build", "--locked", "--package=profiler-ebpf", "--features=probes"])
            .args(["--profile=probes", "-Zbuild-std=core", "--target", TARGET, "--target-dir"])
            .arg(&target_dir)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_sources)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
    )?;
    without_dwarf(&fs::read(target_dir.join(TARGET).join("probes/probes"))?)
}

/// The linker needs DWARF to derive BTF from. After that it is only four fifths of the file.
fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let mut builder = object::build::elf::Builder::read(object)?;
    for section in builder.sections.iter_mut() {
        section.delete =
            section.name.starts_with(b".debug_") || section.name.starts_with(b".rel.debug_");
    }
    // LLVM keeps section names among the symbols' names, and the builder wants them apart.
    let names = builder.sections.add();
    (names.name, names.sh_type) = (".shstrtab".into(), object::elf::SHT_STRTAB);
    names.data = object::build::elf::SectionData::SectionString;
    let mut stripped = Vec::new();
    builder.write(&mut stripped)?;
    Ok(stripped)
}

/// The object's types, and its bytes without them. LLVM writes forward declarations in an order that
/// differs between builds, so those count by name and not by number.
fn comparable(object: &[u8]) -> Result<(Vec<String>, Vec<u8>)> {
    let file = object::File::parse(object)?;
    let range = file.section_by_name(".BTF").and_then(|section| section.file_range());
    let (start, size) = range.context("the probes have no BTF")?;
    let mut rest = object.to_vec();
    let btf: Vec<u8> = rest.drain(start as usize..(start + size) as usize).collect();
    let btf = Btf::from_bytes(&btf)?;
    let describe = |it: Type| {
        if let Type::Ptr(pointer) = &it
            && let Type::Fwd(declaration) = btf.resolve_chained_type(pointer)?
        {
            return Ok(btf.resolve_name(&declaration)?);
        }
        Ok(format!("{it:?}"))
    };
    let types = (1..).map_while(|id| btf.resolve_type_by_id(id).ok());
    let types = types.filter(|it| !matches!(it, Type::Fwd(_))).map(describe);
    Ok((types.collect::<Result<_>>()?, rest))
}

/// The folder into which Cargo unpacks dependencies.
fn registry_sources() -> Result<PathBuf> {
    let metadata = host::read(host::cargo().args(["metadata", "--locked", "--format-version=1"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let aya = packages.find(|package| package["name"] == "aya-ebpf");
    let manifest = aya.and_then(|aya| aya["manifest_path"].as_str()).map(Path::new);
    let folder = manifest.and_then(|manifest| manifest.ancestors().nth(2));
    Ok(folder.context("cargo metadata does not list aya-ebpf")?.to_owned())
}

/// bpf-linker, linked against the compiler's own LLVM so that the two cannot disagree.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let prefix = host::cache()?.join(format!("bpf-linker-{LINKER}"));
    let linker = prefix.join("bin/bpf-linker");
    if !linker.exists() {
        let lib = sysroot.join("lib").display().to_string();
        let flags = [
            format!("-L{lib}"),
            format!("-Clink-arg=-lLLVM-{LLVM}-rust-{RUST}-stable"),
            format!("-Clink-arg=-Wl,-rpath,{lib}"),
        ];
        host::run(
            host::cargo()
                .args(["install", "bpf-linker", "--locked", "--version", LINKER])
                .args(["--no-default-features", &format!("--features=llvm-{LLVM},no-llvm-linking")])
                .arg("--root")
                .arg(&prefix)
                .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        )?;
    }
    Ok(linker)
}

/// The sources of `core`, which has no prebuilt form for eBPF.
fn rust_sources(sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let prefix = host::cache()?.join(format!("rust-src-{RUST}"));
    let find = || [sysroot, &prefix].map(|top| top.join(LIBRARY)).into_iter().find(|p| p.exists());
    if find().is_none()
        && host::run(Command::new("rustup").args(["component", "add", "rust-src"])).is_err()
    {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "-qy", "-c", "conda-forge", "--no-deps", "-p"]).arg(&prefix);
        host::run(micromamba.arg(format!("rust-src={RUST}")))
            .context("cannot get Rust's sources: this needs rustup or micromamba")?;
    }
    find().context("Rust's sources were installed, but not where expected")
}
