//! Pods and containers by name.

mod hosts;
mod names;
