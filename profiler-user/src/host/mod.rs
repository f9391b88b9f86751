//! Reads `/proc`, cgroup files, containers' names, and a target's memory and files.
//! It writes to none of them.

pub mod addresses;
pub mod cgroup;
pub mod containers;
pub mod files;
pub mod memory;
pub mod pace;
mod pages;
pub mod process;
pub mod resident;
pub mod system;
