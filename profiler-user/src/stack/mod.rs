//! Unwinds copied stacks, and names their frames late, by file offset, from files held open.

mod catalog;
mod cfi;
mod debug_files;
mod elf;
mod generated;
mod go;
mod location;
mod managed;
mod module;
pub mod names;
mod node;
mod script;
mod space;
pub mod symbolizer;
mod symbols;
mod unwind;
mod variables;

pub use catalog::Catalog;
pub use managed::{Managed, walked_frames};
pub use module::{Module, Modules, build_id_of};
pub use script::Script;
pub use space::AddressSpace;
pub use unwind::{RawStack, unwind};
pub use variables::Variables;
