//! The child process that reads symbols and DWARF.
//!
//! Those readers map whole files and can take gigabytes, on input that a target controls. In a
//! child, the worst that a file can do is lose its own names, and the memory goes back when idle.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use addr2line::Context;
use anyhow::Result;
use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::go::GoNames;
use crate::model::text::clip;

const MAX_HEAP_BYTES: u64 = 2 << 30;
const MAX_SECONDS_PER_REQUEST: u32 = 30;
const MAX_INLINED_FRAMES: usize = 32;
pub const MAX_NAME_BYTES: usize = 400;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub module: u64,
    pub file: PathBuf,
    pub debug_file: Option<PathBuf>,
    pub checksum: Option<u32>,
    pub shared_file: Option<PathBuf>,
    /// The build id to ask debuginfod for.
    pub fetch: Option<String>,
    pub addresses: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// For each address, its frames, innermost first.
pub type Response = Vec<Vec<Name>>;

type Elf = object::File<'static>;
type Reader = EndianSlice<'static, LittleEndian>;

/// Answers requests, one line of JSON each, until standard input ends.
pub fn serve() -> Result<()> {
    for (resource, limit) in [(Resource::Data, MAX_HEAP_BYTES), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let mut modules = HashMap::new();
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        let fetched = request
            .fetch
            .as_deref()
            .filter(|_| !modules.contains_key(&request.module))
            .and_then(fetch);
        nix::unistd::alarm::set(MAX_SECONDS_PER_REQUEST);
        let (go, symbols, fetched) = modules
            .entry(request.module)
            .or_insert_with(|| (GoNames::open(&request.file), OnceCell::new(), fetched));
        let frames = |&address: &u64| {
            go.as_ref().and_then(|go| go.frames(address)).unwrap_or_else(|| {
                symbols.get_or_init(|| Symbols::read(&request, fetched.as_deref())).frames(address)
            })
        };
        let response: Response = request.addresses.iter().map(frames).collect();
        nix::unistd::alarm::cancel();
        writeln!(io::stdout(), "{}", serde_json::to_string(&response)?)?;
    }
    Ok(())
}

/// elfutils' client knows the servers, the cache and the time limits that the user has set.
fn fetch(build_id: &str) -> Option<PathBuf> {
    let mut find = Command::new("debuginfod-find");
    // Its defaults let a silent server hold up all names for over four minutes.
    for (name, default) in [("DEBUGINFOD_TIMEOUT", "10"), ("DEBUGINFOD_RETRY_LIMIT", "0")] {
        find.env(name, std::env::var_os(name).unwrap_or_else(|| default.into()));
    }
    let found = find.args(["debuginfo", build_id]).stdin(Stdio::null()).output().ok()?;
    found.status.success().then(|| String::from_utf8_lossy(&found.stdout).trim().into())
}

struct Symbols {
    dwarf: Option<Context<Reader>>,
    /// Address, size and name, in rising order.
    functions: Vec<(u64, u64, &'static str)>,
}

impl Symbols {
    fn read(request: &Request, fetched: Option<&Path>) -> Self {
        let parse = |bytes| Elf::parse(bytes).ok();
        let binary = map(&request.file).and_then(parse);
        let is_right =
            |bytes: &&[u8]| request.checksum.is_none_or(|sum| sum == crc32fast::hash(bytes));
        let debug = request
            .debug_file
            .as_deref()
            .or(fetched)
            .and_then(map)
            .filter(is_right)
            .and_then(parse);
        let shared = request.shared_file.as_deref().and_then(map).and_then(parse);
        let embedded = binary.as_ref().and_then(mini_debug_info).and_then(parse);

        let files = [&binary, &debug, &embedded].into_iter().flatten();
        let symbols = files.flat_map(|file| file.dynamic_symbols().chain(file.symbols()));
        let symbols =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let mut functions: Vec<_> =
            symbols.filter_map(|it| Some((it.address(), it.size(), it.name().ok()?))).collect();
        // Of several names for one function, the plainest: `malloc` and not `__libc_malloc`.
        functions.sort_by_key(|&(address, _, name)| (address, name.starts_with("__"), name.len()));
        functions.dedup_by_key(|&mut (address, ..)| address);

        let dwarf = debug.as_ref().or(binary.as_ref()).and_then(|file| {
            let mut dwarf = Dwarf::load(|id| section(file, id)).ok()?;
            if let Some(shared) = &shared {
                dwarf.load_sup(|id| section(shared, id)).ok()?;
            }
            Context::from_dwarf(dwarf).ok()
        });
        Self { dwarf, functions }
    }

    fn frames(&self, address: u64) -> Vec<Name> {
        let mut names = Vec::new();
        if let Some(mut frames) =
            self.dwarf.as_ref().and_then(|it| it.find_frames(address).skip_all_loads().ok())
        {
            while let Some(frame) =
                frames.next().ok().flatten().filter(|_| names.len() < MAX_INLINED_FRAMES)
            {
                let function =
                    frame.function.as_ref().and_then(|function| function.raw_name().ok());
                let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
                names.push(Name {
                    function: function.as_deref().map(demangle),
                    file: file.map(shorten_path),
                    line,
                });
            }
        }
        let after = self.functions.partition_point(|&(start, ..)| start <= address);
        let symbol =
            self.functions[..after].last().filter(|&&(start, size, _)| address - start < size);
        if names.is_empty() {
            names.push(Name::default());
        }
        // DWARF gives a C++ function with internal linkage its bare name, and the symbol its scope.
        // It also knows `strdup` only as `__GI___strdup`.
        if let (Some(outermost), Some((.., symbol))) = (names.last_mut(), symbol)
            && (outermost.function.as_ref().is_none_or(|name| name.starts_with("__"))
                || symbol.starts_with("_Z"))
        {
            outermost.function = Some(demangle(symbol));
        }
        names
    }
}

/// The process is short-lived, so what it maps or unpacks is never given back.
fn map(path: &Path) -> Option<&'static [u8]> {
    // SAFETY: if the file changes meanwhile, this process reads nonsense or dies, as it may.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    Some(&Box::leak(Box::new(mapping))[..])
}

fn section(file: &Elf, id: gimli::SectionId) -> object::Result<Reader> {
    let bytes =
        match file.section_by_name(id.name()).map(|it| it.uncompressed_data()).transpose()? {
            Some(Cow::Borrowed(bytes)) => bytes,
            Some(Cow::Owned(bytes)) => bytes.leak(),
            None => &[],
        };
    Ok(Reader::new(bytes, LittleEndian))
}

/// The compressed symbol table that Fedora and its kin leave in stripped binaries.
fn mini_debug_info(file: &Elf) -> Option<&'static [u8]> {
    let mut unpacked = Vec::new();
    lzma_rs::xz_decompress(
        &mut file.section_by_name(".gnu_debugdata")?.data().ok()?,
        &mut unpacked,
    )
    .ok()?;
    Some(unpacked.leak())
}

pub fn demangle(symbol: &str) -> String {
    // GCC names a part or a specialised copy of a function `name.cold` or `name.isra.0`.
    let clones = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", "@"];
    let end = clones.iter().filter_map(|suffix| symbol.find(suffix)).min();
    let symbol = &symbol[..end.unwrap_or(symbol.len())];
    // glibc's name for a call to itself.
    let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
    let rust = || {
        // A C++ name can pass for Rust's old mangling, but only Rust's ends in a hash.
        let name = rustc_demangle::try_demangle(symbol).ok()?;
        let plain = format!("{name:#}");
        (symbol.starts_with("_R") || plain != name.to_string()).then_some(plain)
    };
    let cxx = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(symbol)
            .ok()
            .filter(|_| symbol.starts_with("_Z"))?
            .demangle_with_options(&options)
            .ok()
    };
    clip(&rust().or_else(cxx).unwrap_or_else(|| symbol.to_owned()), MAX_NAME_BYTES)
}

/// A path is cut at its start, since its end is what names the file.
pub fn shorten_path(path: &str) -> String {
    let reversed: String = path.chars().rev().collect();
    clip(&reversed, MAX_NAME_BYTES).chars().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_a_programmer_writes_them() {
        assert_eq!(demangle("_ZN5Cache3addEPKcm"), "Cache::add");
        assert_eq!(demangle("_Znwm"), "operator new");
        assert_eq!(demangle("_ZN3app5cache3add17h0123456789abcdefE"), "app::cache::add");
        assert_eq!(demangle("add_entry.isra.0"), "add_entry");
        assert_eq!(demangle("main.(*Cache).Add"), "main.(*Cache).Add");
        assert_eq!(demangle("f"), "f");
    }
}
