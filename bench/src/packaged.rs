//! The packaged configuration, outside the package's places.

use std::fs;
use std::path::{Path, PathBuf};

use memtide_tests::root;

/// Writes `memtide.toml`, with standard output in place of the journal. Returns the store's path.
pub fn write_config(folder: &Path) -> PathBuf {
    let store = folder.join("events.db");
    let config = fs::read_to_string(root().join("packaging/memtide.toml")).unwrap();
    let config = config
        .replace("sqlite:///var/lib/memtide/events.db", &format!("sqlite://{}", store.display()))
        .replace("\"journald\",", "\"-\",");
    fs::write(folder.join("memtide.toml"), config).unwrap();
    store
}
