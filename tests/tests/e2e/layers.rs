//! The one-way flow that docs/probes.md lays out, held against the source.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use memtide_tests::root;

/// Each source file's name and text, without its tests.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        _ if path.file_stem().unwrap() == "tests" => Vec::new(),
        None => sources(&path),
        Some(ending) if ending == "rs" => {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("mod tests {").next().unwrap().to_owned();
            vec![(path.display().to_string(), code)]
        }
        Some(_) => Vec::new(),
    };
    paths.flat_map(read).collect()
}

#[test]
fn each_folder_uses_only_those_that_the_manual_allows() {
    let manual = fs::read_to_string(root().join("docs/probes.md")).unwrap();
    let table = manual.lines().skip_while(|line| !line.starts_with("| In `profiler-user/src/`"));
    let mut listed = BTreeSet::new();
    for row in table.skip(2).take_while(|line| line.starts_with('|')) {
        let [_, folders, _, allowed, _] = row.split('|').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        for folder in folders.split(',').map(|folder| folder.trim_matches([' ', '`', '/'])) {
            listed.insert(folder.to_owned());
            let allowed: Vec<_> =
                allowed.split(',').map(str::trim).chain([folder, "model"]).collect();
            for (file, code) in sources(&root().join("profiler-user/src").join(folder)) {
                for path in code.split("crate::").skip(1) {
                    let used = path.split(|letter: char| !letter.is_alphabetic()).next().unwrap();
                    assert!(
                        allowed.contains(&used) || allowed.contains(&"all"),
                        "{file} uses {used}"
                    );
                }
            }
        }
    }
    let entries =
        fs::read_dir(root().join("profiler-user/src")).unwrap().map(|it| it.unwrap().path());
    let folders = entries
        .filter(|path| path.is_dir())
        .map(|it| it.file_name().unwrap().display().to_string());
    assert_eq!(listed, folders.collect());
}

#[test]
fn the_detector_has_no_clock_no_chance_no_io_and_no_unordered_map() {
    let sources = sources(&root().join("profiler-user/src/detect"));
    assert!(sources.len() > 10);
    for (file, code) in sources {
        for banned in ["::now(", "fastrand", "std::fs", "std::io", "std::env", "HashMap", "HashSet"]
        {
            assert!(!code.contains(banned), "{file} has {banned}");
        }
    }
}
