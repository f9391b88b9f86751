//! Plain data that the other folders hand to each other.

pub mod census;
pub mod container;
pub mod failure;
pub mod frame;
pub mod ids;
pub mod observation;
pub mod plan;
pub mod process;
pub mod reading;
pub mod record;
pub mod settings;
pub mod syscalls;
pub mod text;
pub mod trace;
pub mod traffic;
pub mod wish;
