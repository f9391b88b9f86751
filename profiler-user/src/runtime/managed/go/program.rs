//! What a Go program's file tells: its version, its tables, the runtime's variables, and where to probe.
//!
//! A stripped file has no names of variables, so each is taken from the code of a function that uses it.

use std::ops::Range;

use super::Layout;
use super::tables::{Function, Tables};
use crate::model::ids::LinkAddress;
use crate::model::plan::{Action, Placement};
use crate::runtime::interpreter::{self, Unfit};
use crate::runtime::{Code, x86_64};

pub const LAYOUTS: &str = include_str!("layouts.json");
const BUILD_INFO_MAGIC: &[u8] = b"\xff Go buildinf:";
/// From Go 1.18 on, this flag says that the version follows the header, after its length.
const HAS_INLINE_VERSION: u8 = 2;
const BUILD_INFO_HEADER_BYTES: usize = 32;
/// No program has more plain variables than this.
const MAX_VARIABLE_BYTES: u64 = 64 << 20;

/// Where its file has what is needed to find the rest.
#[derive(Clone, Debug, Default)]
pub struct Sections {
    pub build_info: Range<u64>,
    /// The one with the runtime's record of the program.
    pub module: Range<u64>,
}

pub struct Program {
    pub layout: Layout,
    pub tables: Tables,
}

/// The addresses of the runtime's variables.
#[derive(Clone, Copy, Debug)]
pub struct Globals {
    pub stats: u64,
    pub controller: u64,
    pub arenas: u64,
    pub goroutines: u64,
}

pub struct Runtime {
    pub globals: Globals,
    /// From the thread pointer to the running `g`. It wraps.
    pub running: u64,
    pub placements: Vec<Placement>,
}

impl Program {
    pub fn read(code: &dyn Code, sections: &Sections) -> Result<Self, Unfit> {
        let unknown = |cause: &str| Unfit::Unknown(cause.to_owned());
        let version = version(code, sections.build_info.start)
            .ok_or_else(|| unknown("it is older than Go 1.19, or does not say its release"))?;
        let layout: Layout = interpreter::layout(LAYOUTS, &version)?;
        let tables = Tables::find(code, &words(code, &sections.module), &layout)
            .ok_or_else(|| unknown("its table of functions cannot be found"))?;
        Ok(Self { layout, tables })
    }

    pub fn runtime(&self, code: &dyn Code) -> Option<Runtime> {
        let names = [
            "runtime.(*mcache).refill",
            "runtime.(*consistentHeapStats).acquire",
            "runtime.(*gcControllerState).update",
            "runtime.findObject",
            "runtime.forEachG",
            "runtime.asmcgocall",
            "runtime.(*mcache).nextFree",
            "runtime.(*mcache).allocLarge",
        ];
        let [refill, acquire, update, find, each, call_c, small, large] =
            self.tables.named(code, names);
        let body = |function: &Option<Function>| {
            let Range { start, end } = function.as_ref()?.code;
            let (offset, bytes) = code.read(LinkAddress(start), end.checked_sub(start)?)?;
            Some((bytes, start, offset))
        };
        let (refill, find, each) = (body(&refill)?, body(&find)?, body(&each)?);
        let receiver = |method: Function| x86_64::receiver(&refill.0, refill.1, method.code.start);
        // It takes the address of a lock, and then reads a slice's start and its length.
        let read = x86_64::variables(&each.0, each.1).filter(|&(_, is_address)| !is_address);
        let globals = Globals {
            stats: receiver(acquire?)?.checked_sub(self.layout.stats.into())?,
            controller: receiver(update?)?,
            arenas: x86_64::first_variable(&find.0, find.1)?,
            goroutines: read.take(2).map(|(address, _)| address).min()?,
        };
        let mut placements = Vec::new();
        for (function, action) in [(small, Action::TakeSlot), (large, Action::TakeSpan)] {
            let (bytes, _, offset) = body(&function)?;
            placements.extend(x86_64::returns(offset, &bytes, action));
        }
        Some(Runtime { globals, running: x86_64::thread_variable(&body(&call_c)?.0)?, placements })
    }
}

/// Such as `1.26`, from `go1.26.3 X:boringcrypto`. A build between releases has none.
fn version(code: &dyn Code, build_info: u64) -> Option<String> {
    let (_, bytes) = code.read(LinkAddress(build_info), 2 * BUILD_INFO_HEADER_BYTES as u64)?;
    let (header, rest) = bytes.split_at_checked(BUILD_INFO_HEADER_BYTES)?;
    let flags = header.strip_prefix(BUILD_INFO_MAGIC)?[1];
    let minor = rest.get(1..)?.strip_prefix(b"go1.").filter(|_| flags & HAS_INLINE_VERSION != 0)?;
    let digits = minor.iter().take(usize::from(rest[0]).saturating_sub(4));
    Some(format!(
        "1.{}",
        String::from_iter(digits.map(|&it| char::from(it)).take_while(char::is_ascii_digit))
    ))
}

fn words(code: &dyn Code, section: &Range<u64>) -> Vec<u64> {
    let (length, mut bytes) = ((section.end - section.start).min(MAX_VARIABLE_BYTES), Vec::new());
    while let left @ 1.. = length - bytes.len() as u64
        && let Some((_, more)) = code.read(LinkAddress(section.start + bytes.len() as u64), left)
    {
        bytes.extend(more);
    }
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
