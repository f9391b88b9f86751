//! Turns the ring's bytes into records.

use std::time::Duration;

use bytemuck::Pod;
use profiler_common::{self as raw, STACK_CHUNK_BYTES, call_role, record_kind};

use super::{profiling, traced, x86_64};
use crate::model::ids::{
    Address, FileOffset, Image, Moment, Pid, ProcessId, TargetSet, WatchpointId,
};
use crate::model::reading::{PAGE_BYTES, Sizes, Usage};
use crate::model::record::{
    Backing, Ending, Happening, Identity, ManagedObject, MappedCode, Record, Sample, Sampled,
    ScriptCopy, ScriptStep, StackCopy,
};
use crate::model::traffic::{Call, Gauges, Payload, RequestFingerprint, Role, SocketId, ThreadId};

pub fn prefix<T: Pod>(bytes: &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.get(..size_of::<T>())?))
}

pub fn record(bytes: &[u8], with_stack: bool) -> Option<Record> {
    let header: raw::Header = prefix(bytes)?;
    let identity = || prefix(bytes).map(|raw| identity(&raw));
    let what = match header.kind {
        record_kind::FORKED => {
            let parent = ProcessId(prefix::<raw::Identity>(bytes)?.parent);
            Happening::Forked { identity: identity()?, parent }
        }
        record_kind::JOINED => Happening::Joined(identity()?),
        record_kind::MOVED => Happening::Moved(identity()?),
        record_kind::EXECUTED => Happening::Executed(identity()?),
        record_kind::LEFT => Happening::Left,
        record_kind::EXITED => Happening::Exited(Box::new(ending(&prefix(bytes)?))),
        record_kind::OOM_VICTIM => Happening::OomVictim(sizes(&prefix(bytes)?)),
        record_kind::MAPPED_CODE => Happening::MappedCode(mapped_code(&prefix(bytes)?)),
        record_kind::CALL => Happening::Called(Box::new(call(&prefix(bytes)?)?)),
        record_kind::PAYLOAD => Happening::Moving(ThreadId(header.pid), payload(bytes)?),
        record_kind::OBJECT => Happening::Created(
            ThreadId(header.pid),
            String::from_utf8_lossy(&payload(bytes)?.head).into(),
        ),
        record_kind::TRACED => Happening::Traced(Box::new(traced::call(bytes)?)),
        _ => Happening::Sampled(sample(bytes, with_stack)?),
    };
    let (process, image) = (ProcessId(header.process), Image(header.image));
    Some(Record { process, image, time: Moment(header.time_ns), what })
}

fn comm(bytes: &raw::Comm) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn identity(raw: &raw::Identity) -> Identity {
    Identity {
        pid: Pid(raw.header.pid),
        comm: comm(&raw.comm),
        targets: TargetSet(raw.targets),
        start_boottime_ns: raw.start_boottime_ns,
    }
}

fn sizes(raw: &raw::Ending) -> Option<Sizes> {
    let [file, anon, swap, shmem] = raw.resident_pages.map(|pages| pages * PAGE_BYTES);
    let address_space = raw.virtual_pages * PAGE_BYTES;
    (address_space > 0).then_some(Sizes { anon, file, shmem, swap, address_space })
}

fn ending(raw: &raw::Ending) -> Ending {
    // As the kernel does for `/proc`: the exact running time, divided as the ticks fell.
    let raw::Usage { minor_faults, major_faults, user_ns, system_ns, runtime_ns } = raw.usage;
    let scaled = u128::from(runtime_ns) * u128::from(system_ns);
    let system_ns = scaled.checked_div(u128::from(user_ns + system_ns)).unwrap_or(0) as u64;
    Ending {
        comm: Some(comm(&raw.comm)),
        usage: Some(Usage {
            minor_faults,
            major_faults,
            user_ns: runtime_ns - system_ns,
            system_ns,
        }),
        sizes: sizes(raw),
        peak_resident: (raw.peak_pages > 0).then_some(raw.peak_pages * PAGE_BYTES),
        wait_status: Some(raw.wait_status as i32),
    }
}

fn mapped_code(raw: &raw::CodeMapping) -> MappedCode {
    let end = raw.address.saturating_add(raw.length).saturating_add(PAGE_BYTES - 1);
    MappedCode {
        range: raw.address / PAGE_BYTES * PAGE_BYTES..end / PAGE_BYTES * PAGE_BYTES,
        offset: (raw.offset != raw::CodeMapping::FIRST_SEGMENT).then_some(FileOffset(raw.offset)),
        inode: raw.inode,
        file_bytes: raw.file_bytes,
    }
}

fn payload(bytes: &[u8]) -> Option<Payload> {
    let raw::Payload { length, captured, tail, .. } = prefix(bytes)?;
    Some(Payload {
        head: bytes[size_of::<raw::Payload>()..].get(..captured as usize)?.to_vec(),
        length,
        tail,
    })
}

fn call(raw: &raw::Call) -> Option<Call> {
    let role = match raw.role {
        call_role::RECEIVE => Role::Receive,
        call_role::SEND => Role::Send,
        call_role::ACCEPT => Role::Accept,
        call_role::CONNECT => Role::Connect,
        call_role::OPEN => Role::Open,
        call_role::CLOSE => Role::Close,
        call_role::SHUTDOWN => Role::Shutdown,
        _ => Role::Other,
    };
    let gauges = Gauges {
        resident_bytes: raw.resident_pages * PAGE_BYTES,
        virtual_bytes: raw.virtual_pages * PAGE_BYTES,
        collections: raw.collections.checked_sub(1),
        collecting_ns: raw.collecting_ns.checked_sub(1),
    };
    Some(Call {
        thread: ThreadId(raw.header.pid),
        name: x86_64::syscall_name(raw.syscall, false)?,
        role,
        descriptor: raw.descriptor as u32,
        result: (raw.result as i64 >= 0).then_some(raw.result),
        elapsed: Duration::from_nanos(raw.elapsed_ns),
        meter: raw.meter,
        socket: (raw.socket != 0).then_some((SocketId(raw.socket), gauges)),
        follows_loss: raw.follows_loss != 0,
    })
}

fn sample(bytes: &[u8], with_stack: bool) -> Option<Sample> {
    let raw: raw::Sample = prefix(bytes)?;
    let range = raw.address..raw.address.saturating_add(raw.length);
    let of = match raw.header.kind {
        record_kind::BLOCK => Sampled::Block { address: Address(raw.address), bytes: raw.length },
        record_kind::MANAGED_OBJECT => {
            let raw::SpanState { generation, class, slots_ahead } = bytemuck::cast(raw.old_length);
            let (address, bytes, span) =
                (Address(raw.address), raw.length, Address(raw.old_address));
            Sampled::Object(ManagedObject { address, bytes, span, generation, class, slots_ahead })
        }
        record_kind::ON_CPU => Sampled::OnCpu { time: profiling::TICK },
        record_kind::IN_SYSCALL => {
            let name = x86_64::syscall_name(raw.address as u32, raw.address >> 32 != 0)?;
            Sampled::InSyscall { name, calls: raw.length }
        }
        record_kind::WRITTEN => Sampled::Written {
            watchpoint: WatchpointId(raw.old_length as u32),
            value: raw.length as u32,
        },
        record_kind::TRACED_STACK => Sampled::TracedCall,
        record_kind::FAULT => Sampled::Faults { bytes: raw.length },
        record_kind::MAPPED_ANONYMOUS => Sampled::Mapped { range, backing: Backing::Anonymous },
        record_kind::MAPPED_FILE => Sampled::Mapped { range, backing: Backing::File },
        record_kind::UNMAPPED => Sampled::Unmapped(range),
        record_kind::REMAPPED => {
            let from = raw.old_address..raw.old_address.saturating_add(raw.old_length);
            Sampled::Remapped { from, to: range }
        }
        _ => return None,
    };
    let script_bytes = if raw.has_script == 0 { 0 } else { size_of::<raw::ScriptStack>() };
    let (script, native) = bytes[size_of::<raw::Sample>()..].split_at_checked(script_bytes)?;
    let native = native.get(..raw.stack_bytes as usize)?;
    let stack = (with_stack && raw.stack_bytes > 0).then(|| StackCopy {
        ip: raw.ip,
        sp: raw.sp,
        bp: raw.bp,
        ip_is_return: matches!(raw.header.kind, record_kind::BLOCK | record_kind::MANAGED_OBJECT),
        hidden_return: (raw.hidden_slot, raw.hidden_return),
        bottom: raw.sp & !(STACK_CHUNK_BYTES - 1),
        bytes: native.to_vec(),
        script: prefix(script).and_then(|stack| script_copy(&stack)),
    });
    let lost_stack = !with_stack && raw.stack_bytes > 0;
    let request = (raw.request != 0).then_some(RequestFingerprint(raw.request));
    Some(Sample {
        thread: ThreadId(raw.header.pid),
        of,
        stack: stack.map(Box::new),
        lost_stack,
        request,
    })
}

/// `None` for a thread that runs no script.
fn script_copy(raw: &raw::ScriptStack) -> Option<ScriptCopy> {
    let step = |&raw::ScriptFrame { code, position }| match code {
        raw::ScriptFrame::ENTRY => ScriptStep::Entry((position != 0).then_some(Address(position))),
        _ => ScriptStep::Frame { code, position },
    };
    let steps: Vec<ScriptStep> = raw.frames.iter().take(raw.count as usize).map(step).collect();
    let has_frames = steps.iter().any(|step| matches!(step, ScriptStep::Frame { .. }));
    has_frames.then_some(ScriptCopy { steps, is_whole: raw.is_whole != 0 })
}
