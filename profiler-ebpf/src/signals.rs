//! The control ring. It is apart from the records', so that no flood of those delays a detach.

use aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use profiler_common::Signal;

use crate::config::now_ns;

/// Room for 2,000 signals. The daemon's most urgent thread reads them, and does little else.
#[map]
static SIGNALS: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

#[inline(always)]
pub fn send(kind: u32, process: u32, child: u32) {
    let signal = Signal { kind, process, child, unused: 0, time_ns: now_ns() };
    let _ = SIGNALS.output::<Signal>(&signal, BPF_RB_FORCE_WAKEUP.into());
}
