//! The allocator probes: count every call, and keep a sample of the blocks until they are freed.
//!
//! One of these can preempt another on its CPU, so all their state is per thread.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_get_func_ip, bpf_get_prandom_u32};
use aya_ebpf::macros::{map, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use profiler_common::{
    Block, BlockKey, Budget, Cookie, HeapPlan, Loss, Sample, action, record_kind, sample_gap,
    signal_kind, tally_kind,
};

use crate::config::{config, count_loss, element, entry, now_ns, sparse_map};
use crate::process::Thread;
use crate::walk::read;
use crate::x86_64::{self, Current, Registers, WORD_BYTES};
use crate::{atomic, gaps, signals, stack, tally, traffic};

/// A thread gathers this much cost before it touches the budget that all threads share.
const BILLING_STEP_NS: u64 = 20_000;
/// A sample's stack copy and map updates, with the cache misses that they cause.
const SAMPLE_PRICE_NS: u64 = 2_000;
/// Ruby's own search for the class's name and the line, and the record of it.
const OBJECT_PRICE_NS: u64 = 400;
/// No allocator calls itself this often in one call. The outer call was left by an exception.
const MAX_NESTED_CALLS: u32 = 8;
/// The copy of a longer string counts as this many bytes.
const MAX_STRING_BYTES: usize = 16 << 10;

/// By process number.
#[map]
static HEAP_PLANS: HashMap<u32, HeapPlan> = sparse_map();

/// Another process's session on the same file makes the kernel trap every return, unseen here.
#[map]
static PROBED_PROCESSES: Array<u32> = Array::with_max_entries(1, 0);

/// What all processes with a budget cost together.
#[map]
static HOST_BUDGET: Array<Budget> = Array::with_max_entries(1, 0);

/// The truth about which sampled blocks are live. A full ring loses a stack, but never a `free`.
#[map]
static BLOCKS: HashMap<BlockKey, Block> = sparse_map();

/// Strings are copied here only to learn their length, so all threads can share it.
#[map]
static STRING_SCRATCH: Array<[u8; MAX_STRING_BYTES]> = Array::with_max_entries(1, 0);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HeapState {
    /// All that it has been seen to allocate.
    pub malloc_bytes: u64,
    epoch: u64,
    until_sample: u64,
    unbilled_ns: u64,
    /// Its part of the plan's `net_blocks` that is yet to be added.
    net_blocks: u64,
    /// The probes on `free` come first, and until then it would see only those.
    has_allocated: u64,
    /// The last block released, and by which function: `delete` passes its block on to `free`.
    last_released: u64,
    last_releaser: u64,
    call: Call,
}

/// The outermost allocator call that a thread is in.
#[repr(C)]
#[derive(Clone, Copy)]
struct Call {
    /// Where its return address is. Zero when there is no call.
    sp: u64,
    return_address: u64,
    size: u64,
    /// The block that `realloc` was given, or where `posix_memalign` puts its result.
    argument: u64,
    /// That block's entry, to put back if `realloc` fails. Unsampled if `sample_bytes` is zero.
    old_block: Block,
    nested: u32,
    action: u8,
    function: u8,
    sampled: u16,
}

impl HeapState {
    /// The stack slot that a pending return probe has overwritten, and what was there.
    #[inline(always)]
    pub fn hidden_return(&self) -> (u64, u64) {
        (self.call.sp, self.call.return_address)
    }
}

#[inline(always)]
pub fn anchor_of(process: u32) -> Option<u32> {
    entry(&HEAP_PLANS, &process).map(|plan| plan.anchor)
}

#[inline(always)]
pub fn is_on_budget(process: u32) -> bool {
    entry(&HEAP_PLANS, &process).is_some_and(|plan| plan.budget.stretch != 0)
}

#[uprobe]
fn heap_entry(context: ProbeContext) {
    if let Some(mut hit) = Hit::new(&context) {
        hit.enter(false);
    }
}

#[uretprobe]
fn heap_return(context: RetProbeContext) {
    if let Some(mut hit) = Hit::new(&context) {
        hit.on_return();
    }
}

/// Runs at both ends of a call. At its entry, a result of 0 asks for the return. aya's `uprobe`
/// macro is not used, because it drops the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn heap_session(context: *mut core::ffi::c_void) -> u32 {
    let context = ProbeContext::new(context);
    let Some(mut hit) = Hit::new(&context) else { return 1 };
    // SAFETY: the argument is the probe's context.
    let probed = unsafe { bpf_get_func_ip(context.as_ptr()) };
    if hit.registers.ip() != probed {
        hit.on_return();
        return 0;
    }
    let awaited = hit.enter(true);
    u32::from(core::hint::black_box(!awaited)) & 1
}

/// One firing of a probe in a process that has a plan.
struct Hit {
    thread: &'static mut Thread,
    plan: &'static mut HeapPlan,
    registers: Registers,
    cookie: Cookie,
}

impl Hit {
    #[inline(always)]
    fn new(context: &impl EbpfContext) -> Option<Self> {
        if config!(empty_probes) != 0 {
            return None;
        }
        // SAFETY: the argument is the probe's context, and `Cookie` is eight plain bytes.
        let cookie: Cookie =
            unsafe { core::mem::transmute(bpf_get_attach_cookie(context.as_ptr())) };
        let thread = Thread::followed(Current::get()).filter(|it| it.process == cookie.process)?;
        let plan = entry(&HEAP_PLANS, &thread.process)?;
        if thread.heap.epoch != u64::from(plan.epoch) {
            thread.heap.epoch = plan.epoch.into();
            thread.heap.until_sample = next_gap(plan);
            (thread.heap.call.sp, thread.heap.net_blocks, thread.heap.has_allocated) = (0, 0, 0);
        }
        Some(Self { thread, plan, registers: Registers(context.as_ptr().cast()), cookie })
    }

    /// Returns whether the end of the call must be seen.
    #[inline(always)]
    fn enter(&mut self, may_skip_return: bool) -> bool {
        self.thread.heap.unbilled_ns += match self.cookie.flags & Cookie::STEPPED {
            0 => self.plan.emulated_price_ns,
            _ => self.plan.stepped_price_ns,
        };
        let sp = self.registers.sp();
        if self.cookie.action == action::EXIT {
            self.finish(sp);
            return false;
        }
        let first = self.registers.at(self.cookie.registers & 0xf);
        if self.cookie.action == action::CREATE_OBJECT {
            self.thread.heap.unbilled_ns += OBJECT_PRICE_NS;
            traffic::report_object(self.thread, first);
            count(self.thread, self.plan, tally_kind::FREE, 0, 0);
            return false;
        }
        if self.cookie.action >= action::TAKE_SLOT {
            let (result, second) = (self.registers.result(), self.registers.bx());
            let is_small = self.cookie.action == action::TAKE_SLOT;
            let (span, slot) = if is_small { (second, result) } else { (result, 0) };
            self.thread.heap.unbilled_ns += SAMPLE_PRICE_NS;
            crate::script::go::send_object(self.thread, self.registers, span, slot);
            count(self.thread, self.plan, tally_kind::FREE, 0, 0);
            return false;
        }
        if self.cookie.action == action::OWN_RELEASE {
            (self.thread.heap.last_released, self.thread.heap.last_releaser) = (first, u64::MAX);
            return false;
        }
        let nested = self.is_nested(sp);
        if self.cookie.action == action::RELEASE {
            self.release(first, nested);
            return false;
        }
        if nested {
            return false;
        }

        let mut second = self.registers.at(self.cookie.registers >> 4);
        let is_array =
            matches!(self.cookie.action, action::ALLOCATE_ARRAY | action::REALLOCATE_ARRAY);
        // A product that wraps is refused by the allocator, and then counts for nothing.
        let size = match self.cookie.action {
            _ if is_array => first.wrapping_mul(second),
            action::DUPLICATE => string_length(first).min(second) + 1,
            _ => first,
        };
        if self.cookie.action == action::REALLOCATE_ARRAY {
            (self.cookie.action, second) = (action::REALLOCATE, self.registers.first_argument());
        }
        let sampled = self.draw(size);
        self.thread.heap.last_released = 0;
        if may_skip_return && !sampled && self.cookie.action == action::MALLOC {
            if element(&PROBED_PROCESSES, 0).is_some_and(|probed| *probed > 1) {
                self.thread.heap.unbilled_ns += self.plan.return_price_ns;
            }
            count(self.thread, self.plan, tally_kind::MALLOC, 1, size);
            return false;
        }

        // Another thread can be handed the old address before `realloc` returns.
        let key = self.key(second);
        let call = &mut self.thread.heap.call;
        call.old_block.sample_bytes = 0;
        if self.cookie.action == action::REALLOCATE
            && let Some(block) = entry(&BLOCKS, &key)
        {
            call.old_block = *block;
            let _ = BLOCKS.remove(key);
        }
        (call.sp, call.return_address) = (sp, read::<u64>(sp, 0u32));
        (call.size, call.argument, call.sampled) = (size, second, sampled.into());
        (call.action, call.function, call.nested) = (self.cookie.action, self.cookie.function, 0);
        true
    }

    /// Whether the allocator itself made this call. Forgets an outer call that is over.
    #[inline(always)]
    fn is_nested(&mut self, sp: u64) -> bool {
        let call = &mut self.thread.heap.call;
        let is_tail_call = sp == call.sp && self.cookie.function != call.function;
        // An exception or `longjmp` leaves a call unfinished, and its slot is soon used again.
        let is_on_the_stack = || {
            let word = read::<u64>(call.sp, 0u32);
            word == call.return_address || x86_64::may_be_trampoline(word)
        };
        let nested =
            (sp < call.sp || is_tail_call) && call.nested < MAX_NESTED_CALLS && is_on_the_stack();
        if nested {
            call.nested += 1
        } else {
            call.sp = 0
        }
        nested
    }

    #[inline(always)]
    fn draw(&mut self, size: u64) -> bool {
        let heap = &mut self.thread.heap;
        let sampled = size >= heap.until_sample;
        heap.until_sample = if sampled { next_gap(self.plan) } else { heap.until_sample - size };
        sampled
    }

    #[inline(always)]
    fn release(&mut self, address: u64, nested: bool) {
        let key = self.key(address);
        // A lookup takes no lock, and nearly always misses.
        if entry(&BLOCKS, &key).is_some() {
            let _ = BLOCKS.remove(key);
        }
        let heap = &mut self.thread.heap;
        let function = u64::from(self.cookie.function);
        let passed_on = address == heap.last_released && function != heap.last_releaser;
        (heap.last_released, heap.last_releaser) = (address, function);
        let counts = address != 0 && !nested && !passed_on;
        count(self.thread, self.plan, tally_kind::FREE, counts.into(), 0);
    }

    #[inline(always)]
    fn on_return(&mut self) {
        self.thread.in_trampoline = config!(has_uretprobe_syscall);
        self.thread.heap.unbilled_ns += self.plan.return_price_ns;
        self.finish(self.registers.sp() - WORD_BYTES);
    }

    /// Ends the thread's call, if `slot` is where its return address was.
    #[inline(always)]
    fn finish(&mut self, slot: u64) {
        let call = &mut self.thread.heap.call;
        if slot != call.sp {
            return;
        }
        call.sp = 0;
        let (size, argument, action) = (call.size, call.argument, call.action);
        let mut address = self.registers.result();
        if action == action::ALLOCATE_INTO {
            address = if address as u32 == 0 { read::<u64>(argument, 0u32) } else { 0 };
        }
        if action == action::REALLOCATE && argument != 0 {
            if address != 0 || size == 0 {
                count(self.thread, self.plan, tally_kind::FREE, 1, 0);
            } else if self.thread.heap.call.old_block.sample_bytes != 0 {
                keep(&self.key(argument), &self.thread.heap.call.old_block);
            }
        }
        let succeeded = address != 0;
        if succeeded && self.thread.heap.call.sampled != 0 {
            self.thread.heap.unbilled_ns += SAMPLE_PRICE_NS;
            self.thread.request = crate::script::running_request();
            sample(self.thread, self.plan.sample_bytes, address, slot, self.registers.bp());
        }
        let size = if succeeded { size } else { 0 };
        count(self.thread, self.plan, tally_kind::MALLOC, succeeded.into(), size);
    }

    #[inline(always)]
    fn key(&self, address: u64) -> BlockKey {
        BlockKey { process: self.thread.process, image: self.thread.image, address }
    }
}

#[inline(never)]
fn string_length(address: u64) -> u64 {
    let Some(scratch) = element(&STRING_SCRATCH, 0) else { return 0 };
    let (scratch, string) = (scratch.as_mut_ptr().cast(), address as *const _);
    // SAFETY: the scratch has this size, and the helper checks the string's address.
    let with_nul = unsafe { bpf_probe_read_user_str(scratch, MAX_STRING_BYTES as u32, string) };
    with_nul.max(1) as u64 - 1
}

/// Keeps a block, and sends the stack of the allocator's caller.
#[inline(never)]
fn sample(thread: &Thread, sample_bytes: u64, address: u64, slot: u64, bp: u64) {
    let call = &thread.heap.call;
    let header = thread.header(record_kind::BLOCK);
    let key = BlockKey { process: thread.process, image: thread.image, address };
    if keep(&key, &Block { size: call.size, born_ns: header.time_ns, sample_bytes }) {
        let (ip, sp) = (call.return_address, slot + WORD_BYTES);
        let (length, request) = (call.size, thread.request);
        stack::send(&Sample { header, address, length, ip, sp, bp, request, ..Sample::ZERO });
    }
}

#[inline(always)]
fn keep(key: &BlockKey, block: &Block) -> bool {
    let kept = BLOCKS.insert(key, block, 0).is_ok();
    if !kept {
        count_loss(Loss::BlockMap);
        gaps::note_lost_sample(key.process);
    }
    kept
}

/// Counts a call, and from time to time bills the thread's probes to the process's budget.
#[inline(never)]
fn count(thread: &mut Thread, plan: &mut HeapPlan, kind: u8, calls: u64, bytes: u64) {
    let heap = &mut thread.heap;
    heap.malloc_bytes = heap.malloc_bytes.wrapping_add(bytes);
    if kind == tally_kind::MALLOC {
        (heap.net_blocks, heap.has_allocated) = (heap.net_blocks.wrapping_add(calls), 1);
    } else {
        heap.net_blocks = heap.net_blocks.wrapping_sub(calls * heap.has_allocated);
    }
    let due = thread.heap.unbilled_ns >= BILLING_STEP_NS;
    let cost_ns = if due { core::mem::take(&mut thread.heap.unbilled_ns) } else { 0 };
    if let Some(tally) = tally::find(thread.tally_key(kind)) {
        atomic::add(&mut tally.count, calls);
        atomic::add(&mut tally.gained, bytes);
        atomic::add(&mut tally.total_ns, cost_ns);
    } else {
        gaps::note_lost_sample(thread.process);
    }
    if !due || plan.budget.stretch == 0 {
        return;
    }
    if plan.spent == 0 {
        atomic::add(&mut plan.net_blocks, core::mem::take(&mut thread.heap.net_blocks));
    }
    // The budget is enforced here, so that a storm of allocations ends the probing at once.
    let now_ns = now_ns();
    let host_is_spent = element(&HOST_BUDGET, 0).is_some_and(|host| charge(host, cost_ns, now_ns));
    let is_spent = charge(&mut plan.budget, cost_ns, now_ns) || host_is_spent;
    if is_spent && atomic::add(&mut plan.spent, 1).is_multiple_of(1024) {
        // It is said again now and then, in case the ring had no room.
        signals::send(signal_kind::BUDGET_SPENT, thread.process, 0);
    }
}

/// Returns whether the budget is spent.
#[inline(always)]
fn charge(budget: &mut Budget, cost_ns: u64, now_ns: u64) -> bool {
    if budget.paid_at_ns < now_ns {
        (budget.paid_at_ns, budget.owes_since_ns) = (now_ns, now_ns);
    }
    atomic::add(&mut budget.paid_at_ns, cost_ns * budget.stretch) > now_ns + budget.credit_ns
}

#[inline(always)]
fn next_gap(plan: &HeapPlan) -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    let random = unsafe { bpf_get_prandom_u32() };
    if plan.sample_bytes > 1 { sample_gap(random, plan.sample_bytes) } else { 0 }
}
