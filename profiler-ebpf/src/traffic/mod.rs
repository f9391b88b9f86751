//! For `--requests`: reports each syscall of a process that serves them. The daemon parses.

mod clock;
mod payload;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use profiler_common::{Call, Loss, call_role, hearing, record_kind};

pub use self::clock::Clock;
use crate::config::{count_loss, entry, now_ns, sparse_map};
use crate::process::Thread;
use crate::task::{Memory, Task, stream_socket};
use crate::x86_64::{self, Buffers, Current, Registers};
use crate::{ring, script};

const CLASS_NAME_BYTES: usize = 96;

/// By process number.
#[map]
static SERVERS: HashMap<u32, u32> = sparse_map();

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TrafficState {
    pub clock: Clock,
    /// The socket that its present call closes, which is gone by the time that returns.
    closing: u64,
    has_lost: u64,
}

#[inline(always)]
pub fn on_entry(thread: &mut Thread, syscall: u64, registers: Registers) {
    thread.traffic.clock.enter_kernel(thread.entered_ns);
    if x86_64::is_close(syscall) {
        thread.traffic.closing = stream_socket(registers.first_argument());
    }
}

#[inline(never)]
pub fn report_object(thread: &mut Thread, class_name: u64) {
    let is_heard = entry(&SERVERS, &thread.process).is_some_and(|heard| *heard == hearing::HEARD);
    if is_heard
        && !payload::send_text::<CLASS_NAME_BYTES>(&thread.header(record_kind::OBJECT), class_name)
    {
        thread.traffic.has_lost = 1;
        count_loss(Loss::Traffic);
    }
}

/// Exported, because the verifier checks a global function once, and any other at each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_call(syscall: u32, result: u64, elapsed_ns: u64) -> u32 {
    let current = Current::get();
    let Some(thread) = Thread::find(current.tid()) else { return 0 };
    let (role, descriptor, buffers) = x86_64::transfer(syscall, current.user_registers());
    let heard = entry(&SERVERS, &thread.process).map_or(0, |hearing| *hearing);
    let succeeded = result as i64 >= 0;
    let wakes = match role {
        call_role::ACCEPT => heard == 0,
        call_role::RECEIVE => heard != hearing::HEARD && payload::begins_request(buffers, result),
        _ => false,
    };
    if heard != hearing::HEARD && !(wakes && succeeded) {
        return 0;
    }
    let socket = match role {
        call_role::CLOSE => core::mem::take(&mut thread.traffic.closing),
        call_role::ACCEPT if succeeded => stream_socket(result),
        call_role::RECEIVE | call_role::SEND | call_role::SHUTDOWN => stream_socket(descriptor),
        _ => 0,
    };
    if wakes && (socket == 0 || SERVERS.insert(thread.process, hearing::HEARD, 0).is_err()) {
        return 0;
    }

    let mut call = Call { syscall, role, descriptor, result, elapsed_ns, socket, ..Call::ZERO };
    call.header = thread.header(record_kind::CALL);
    measure_call(&raw mut call);
    let is_whole = match buffers {
        Buffers::Path(_) if succeeded => payload::send(&call, buffers),
        _ if socket != 0 && result as i64 > 0 => payload::send(&call, buffers),
        _ => true,
    };
    call.follows_loss = thread.traffic.has_lost | u64::from(!is_whole);
    thread.traffic.has_lost = u64::from(!ring::send_if_room(&call));
    if thread.traffic.has_lost != 0 || !is_whole {
        count_loss(Loss::Traffic);
    }
    0
}

/// Exported too. What it spills also leaves the stack before the payload's copy needs that.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn measure_call(call: *mut Call) -> u32 {
    // SAFETY: the verifier checks that it is null or points to a whole call.
    let Some(call) = (unsafe { call.as_mut() }) else { return 0 };
    let Some(thread) = Thread::find(call.header.pid) else { return 0 };
    let task = Task::current();
    task.meter(&mut call.meter);
    thread.traffic.clock.leave_kernel(now_ns(), &mut call.meter);
    call.meter.malloc_bytes = thread.heap.malloc_bytes;
    if call.socket != 0 {
        let memory = task.memory();
        call.resident_pages = [Memory::FILE, Memory::ANONYMOUS, Memory::SHARED]
            .map(|it| memory.pages(it))
            .iter()
            .sum();
        call.virtual_pages = memory.virtual_pages();
        script::read_collector(thread, call);
    }
    0
}
