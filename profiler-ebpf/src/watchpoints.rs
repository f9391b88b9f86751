//! Reports each write to a word that a hardware watchpoint is on.

use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::bpf_get_attach_cookie;
use profiler_common::{Sample, WatchCookie, record_kind};

use crate::process::Thread;
use crate::walk::read;
use crate::x86_64::Current;
use crate::{ring, stack};

/// The kernel counts a hit against the watchpoint's limit only if this returns 1, and aya's macro
/// would return 0.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn watchpoint(context: *mut bpf_perf_event_data) -> u32 {
    if let Some(thread) = Thread::followed(Current::get()) {
        // SAFETY: the kernel passes this context, and any bits are a cookie.
        let (address, cookie): (u64, WatchCookie) = unsafe {
            (
                (*context).addr,
                core::mem::transmute::<u64, WatchCookie>(bpf_get_attach_cookie(context.cast())),
            )
        };
        let (header, value) = (thread.header(record_kind::WRITTEN), read::<u32>(address, 0u32));
        let (length, old_length) = (value.into(), cookie.id.into());
        let mut sample = Sample { header, address, length, old_length, ..Sample::ZERO };
        if cookie.stack_at_value == 0 || cookie.stack_at_value == value {
            sample.request = crate::script::running_request();
            stack::send_from_here(&mut sample, thread);
        } else {
            ring::send_if_room(&sample);
        }
    }
    1
}
