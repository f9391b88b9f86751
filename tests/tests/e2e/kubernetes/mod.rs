//! Pods and containers by name.

mod names;
