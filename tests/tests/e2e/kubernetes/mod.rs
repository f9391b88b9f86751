//! Pods and containers by name, a report over many hosts, the image, the DaemonSet and the dashboard.

mod cluster;
mod daemonset;
mod dashboard;
mod hosts;
mod names;
