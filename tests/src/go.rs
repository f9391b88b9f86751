//! The releases of Go that workloads are built with.

use crate::Workload;
use crate::interpreter::installed;

/// Debian's.
pub const OLDEST: &str = "1.19";
pub const NEWEST: [&str; 3] = ["1.25", "1.26", "1.27"];
pub const STRIP: &str = "-ldflags=-s -trimpath";

/// `tests/workloads/go/NAME.go`. Any release but the oldest needs `cargo xtask test --full`.
#[track_caller]
pub fn workload(name: &str, release: &str) -> Workload {
    let workload = Workload::new(format!("go/{name}.go"));
    let path = match release {
        OLDEST => return workload,
        "1.27" => "go-bin-1.27/go/bin/go".to_owned(),
        _ => format!("go-nocgo-{release}/bin/go"),
    };
    workload.compiler(installed(&path).to_str().unwrap())
}
