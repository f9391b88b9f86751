//! Sums readings into the events of a report. All of it is pure: time is passed in.

pub mod calls;
pub mod collections;
pub mod compact;
pub mod memory;
pub mod profile;
pub mod requests;
pub mod sites;
pub mod trace;
