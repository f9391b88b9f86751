//! Follows a `connect` that does not block to its outcome, which no syscall need ever return.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_common::{SyscallRule, TracedCall, subject};

use super::descriptor::{Internet, sock_of};
use super::{RULES, count_unlisted, is_wanted, record};
use crate::config::{config, element, entry, now_ns, sparse_map};
use crate::process::Thread;
use crate::ring;
use crate::task::field;
use crate::x86_64::Current;

pub const EINPROGRESS: u64 = 115;
/// Stands for a socket that its owner closed before any answer came.
const ECANCELED: u64 = 125;
const TCP_SYN_SENT: u8 = 2;
const TCP_CLOSE: u8 = 7;

/// By `sock`.
#[map]
static CONNECTS: HashMap<u64, Pending> = sparse_map();

#[repr(C)]
#[derive(Clone, Copy)]
struct Pending {
    call: TracedCall,
    /// Zero if its process was over its rate.
    is_listed: u64,
}

#[repr(C)]
struct Outcome {
    call: TracedCall,
    peer: Internet,
}

#[inline(always)]
pub fn are_followed(rule: &SyscallRule) -> bool {
    u32::from(rule.is_traced) | config!(trace.errors) | config!(trace.slow_us) != 0
}

/// Takes over the call in `record::scratch`. Zero if it cannot. Exported for the verifier's sake.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_connect(is_listed: u64) -> u32 {
    let Some((thread, call)) = Thread::find(Current::get().tid()).zip(record::scratch()) else {
        return 0;
    };
    let sock = sock_of(thread.trace.file);
    if CONNECTS.insert(sock, &Pending { call: *call, is_listed }, 0).is_err() {
        return 0;
    }
    // On loopback the answer has come by now.
    let state: u8 = field(sock, config!(offsets.sock_state));
    if state != TCP_SYN_SENT {
        settle_connect(sock, state.into());
    }
    1
}

/// Attached only with `--trace`.
#[btf_tracepoint(function = "inet_sock_set_state")]
fn socket_state(context: BtfTracePointContext) {
    if context.arg::<u32>(1) == TCP_SYN_SENT.into() {
        settle_connect(as_number(context.arg(0)), context.arg(2));
    }
}

/// The verifier passes a pointer to a global function only once it has forgotten its type.
#[inline(always)]
fn as_number(pointer: u64) -> u64 {
    field(core::ptr::from_ref(&pointer) as u64, 0)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn settle_connect(sock: u64, state: u32) -> u32 {
    let Some(pending) = entry(&CONNECTS, &sock) else { return 0 };
    let (mut outcome, is_listed) =
        (Outcome { call: pending.call, peer: Internet::default() }, pending.is_listed);
    let call = &mut outcome.call;
    // Two CPUs may both come here. Only one can remove it.
    let Some(rule) = CONNECTS.remove(sock).ok().and(element(&RULES, call.rule)) else { return 0 };
    let errno = match field::<u32>(sock, config!(offsets.sock_error)) {
        _ if state != TCP_CLOSE.into() => 0,
        0 => ECANCELED,
        error => error.into(),
    };
    call.result = errno.wrapping_neg();
    call.elapsed_ns += now_ns().saturating_sub(call.header.time_ns);
    if !is_wanted(rule, errno, call.elapsed_ns) {
        return 0;
    }
    (call.subject, call.text_bytes) = (subject::PEER, [size_of::<Internet>() as u16, 0, 0, 0]);
    outcome.peer.set(sock);
    if is_listed == 0 || !ring::send_traced(&raw mut outcome, size_of::<Outcome>()) {
        count_unlisted(&outcome.call);
    }
    0
}
