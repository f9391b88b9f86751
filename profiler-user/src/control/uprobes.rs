//! The heap probes' programs, with what a hit costs on this host.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::host::memory::{self, Contents};
use crate::host::process;
use crate::kernel::{UprobeLoader, Uprobes, prices};
use crate::model::ids::Pid;
use crate::model::plan::{Prices, ProbedFile, Subject};
use crate::model::settings::UprobeKind;

const BREAKPOINT: u8 = 0xcc;

pub struct PricedUprobes {
    pub uprobes: Arc<Uprobes>,
    pub prices: Prices,
}

impl PricedUprobes {
    pub fn load(loader: &UprobeLoader, kind: Option<UprobeKind>) -> Result<Self> {
        let uprobes = Arc::new(loader.load(kind)?);
        let own = Pid(std::process::id());
        let mappings = memory::code_mappings(own)?;
        let offsets = prices::decoys()
            .map(|decoy| mappings.iter().find_map(|mapping| mapping.file_offset(decoy)));
        let [Some(first), Some(second), Some(third)] = offsets else {
            bail!("memtide's own code is not mapped from a file");
        };
        let (executable, offsets) = (File::open("/proc/self/exe")?, [first, second, third]);
        let return_probes = uprobes.return_probes().are_safe(|| process::has_shadow_stack(own));
        let prices = prices::measure(&uprobes, &executable, offsets, return_probes)
            .context("cannot attach a uprobe")?;
        tracing::debug!("{:?} uprobes, at {prices:?}", uprobes.kind());
        Ok(Self { uprobes, prices })
    }

    /// Whether one link holds many probes, which makes detaching quick.
    pub fn has_links(&self) -> bool {
        self.uprobes.kind() != UprobeKind::Perf
    }
}

/// Fails if a probe was attached without its breakpoint reaching the process.
pub fn check_breakpoint(subject: Subject, file: &ProbedFile) -> Result<()> {
    let mut byte = [BREAKPOINT];
    // A process that has ended cannot be read, and that is no fault of the probe's.
    if let (Some(address), Ok(contents)) = (file.breakpoint, Contents::open(subject.thread)) {
        let _ = contents.read(address, &mut byte);
    }
    ensure!(
        byte == [BREAKPOINT],
        "its allocator's file was rewritten on an overlay after it was loaded, so probes there never fire"
    );
    Ok(())
}
