//! Builds the OCI image: the binary, its libraries and the public authorities, in one layer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::host;
use crate::package::{VERSION, install, last_commit, with_folder};

const MEDIA: &str = "application/vnd.oci.image";
/// Not the builder's own bundle, which may hold private authorities.
const AUTHORITIES: &str = "/usr/share/ca-certificates/mozilla";

/// Returns the archive's path. The same binary and commit give the same bytes.
pub fn build(binary: &Path) -> Result<PathBuf> {
    host::install_packages(&["binutils", "ca-certificates"])?;
    let scratch = tempfile::tempdir()?;
    let [tree, layout, layer] = ["tree", "layout", "layer"].map(|it| scratch.path().join(it));
    fill(&tree, binary)?;
    pack(&tree, &layer)?;
    // xtask is unoptimised, and its own hash would take many seconds over the whole layer.
    let unpacked_digest =
        format!("sha256:{:.64}", host::read(Command::new("sha256sum").arg(&layer))?);
    host::run(Command::new("gzip").arg("-3n").arg(&layer))?;

    let layer = add_blob(&layout, "layer.v1.tar+gzip", &fs::read(layer.with_extension("gz"))?)?;
    let config = json!({
        "created": last_commit("%cI")?,
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Entrypoint": ["/usr/bin/memtide"],
            "Cmd": ["--help"],
            "Env": ["PATH=/usr/bin"],
            "Labels": {
                "org.opencontainers.image.title": "memtide",
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.revision": last_commit("%H")?,
            },
        },
        "rootfs": { "type": "layers", "diff_ids": [unpacked_digest] },
    });
    let config = add_blob(&layout, "config.v1+json", config.to_string().as_bytes())?;
    describe(&layout, &config, &layer)?;

    let archive = host::target().join(format!("oci/memtide_{VERSION}_amd64.tar"));
    pack(&layout, with_folder(&archive)?)?;
    Ok(archive)
}

fn fill(tree: &Path, binary: &Path) -> Result<()> {
    let memtide = tree.join("usr/bin/memtide");
    host::run(
        Command::new("strip").args(["--strip-debug", "-o"]).args([with_folder(&memtide)?, binary]),
    )?;
    let libraries = host::read(Command::new("ldd").arg(&memtide))?;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    let licences = ["libc6", "libgcc-s1", "ca-certificates"]
        .map(|it| format!("/usr/share/doc/{it}/copyright"));
    for path in libraries.chain(licences.iter().map(String::as_str)) {
        install(Path::new(path), &tree.join(&path[1..]))?;
    }
    for licence in ["packaging/debian/copyright", "LICENSE-MIT", "LICENSE-APACHE"].map(Path::new) {
        let name = licence.file_name().unwrap_or_default();
        install(&host::root().join(licence), &tree.join("usr/share/doc/memtide").join(name))?;
    }
    let mut authorities = Command::new("sh");
    let authorities = host::read(
        authorities.env("LC_ALL", "C").args(["-c", "awk 1 *.crt"]).current_dir(AUTHORITIES),
    )?;
    fs::write(with_folder(&tree.join("etc/ssl/certs/ca-certificates.crt"))?, authorities + "\n")?;
    Ok(fs::write(tree.join("etc/nsswitch.conf"), "hosts: files dns\n")?)
}

/// Writes the manifest, and the files by which each tool finds it.
fn describe(layout: &Path, config: &Value, layer: &Value) -> Result<()> {
    let name = format!("localhost/memtide:{VERSION}");
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let mut manifest = add_blob(layout, "manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["annotations"] =
        json!({ "io.containerd.image.name": name, "org.opencontainers.image.ref.name": name });
    let path =
        |blob: &Value| blob["digest"].as_str().map(|it| format!("blobs/{}", it.replace(':', "/")));
    for (file, content) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
        // For `docker load`.
        (
            "manifest.json",
            json!([{ "Config": path(config), "RepoTags": [name], "Layers": [path(layer)] }]),
        ),
    ] {
        fs::write(layout.join(file), content.to_string())?;
    }
    Ok(())
}

/// Returns its descriptor.
fn add_blob(layout: &Path, kind: &str, bytes: &[u8]) -> Result<Value> {
    let digest = format!("{:x}", Sha256::digest(bytes));
    fs::write(with_folder(&layout.join("blobs/sha256").join(&digest))?, bytes)?;
    Ok(
        json!({ "mediaType": format!("{MEDIA}.{kind}"), "digest": format!("sha256:{digest}"), "size": bytes.len() }),
    )
}

/// Whatever the builder's name, umask and clock.
fn pack(folder: &Path, archive: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"]);
    tar.arg(format!("--mtime=@{}", last_commit("%ct")?));
    host::run(tar.arg("-cf").arg(archive).arg("-C").arg(folder).arg("."))
}
