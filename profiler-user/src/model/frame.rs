//! Stacks with their names.

use serde::{Deserialize, Serialize};

use super::ids::CulpritId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// In the module's file. With no module, the address.
    pub offset: u64,
    pub inlined: bool,
    /// `None` for a native frame. A script's has no module or offset.
    pub language: Option<Language>,
}

impl Frame {
    /// In the form of a `location`, such as `add_entry (cache.c:41)`.
    pub fn describe(&self) -> String {
        let base_name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let place = match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => format!("{}:{line}", base_name(file)),
            (Some(file), None, None) => base_name(file),
            (_, _, Some(module)) => format!("{}+{:#x}", base_name(module), self.offset),
            _ => format!("{:#x}", self.offset),
        };
        match &self.function {
            Some(function) => format!("{function} ({place})"),
            None => place,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Language {
    Python,
    Ruby,
    Perl,
    Go,
    Java,
    Php,
    Node,
}

impl std::fmt::Display for Language {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Php => formatter.write_str("PHP"),
            Self::Node => formatter.write_str("Node.js"),
            _ => write!(formatter, "{self:?}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptLine {
    pub function: String,
    pub file: String,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedStack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub truncated: bool,
    pub location: String,
    /// The innermost frame outside the allocator, where that is not the location.
    #[serde(default)]
    pub allocated_at: Option<String>,
    /// The script's line that calls into native code, where the location is in that code.
    #[serde(default)]
    pub called_from: Option<String>,
    pub blame: Blame,
}

/// What a verdict needs to know of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    pub culprit: CulpritId,
    pub purpose: Purpose,
    /// Whether the stack has an interpreter's frames.
    pub is_script: bool,
}

/// Whom a stack took its memory for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Its own caller.
    Plain,
    /// An allocator mapped it, for whoever asks next.
    Allocator,
    /// An allocator mapped it for one large block.
    OneBlock,
    /// An interpreter took it for whichever small objects come next.
    Pool,
}
