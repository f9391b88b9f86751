//! Decides where a process's heap can be probed, and tells the user when it cannot.

use std::rc::Rc;
use std::time::Duration;

use super::heap::{HeapProbes, Places};
use super::interpreter::InterpreterReader;
use super::member::Member;
use super::outbox::Outbox;
use super::sampler::Sampler;
use crate::host::process;
use crate::model::frame::Language;
use crate::model::ids::Moment;
use crate::model::plan::{HeapRequest, ReturnProbes};
use crate::model::settings::{DEFAULT_SAMPLE_BYTES, HeapMode, Policy, Settings};
use crate::model::wish::Tier;
use crate::stack::{AddressSpace, Managed, Module};

/// `exec` has mapped a static program by then, so one without an allocator has none.
const STARTING_TIME: Duration = Duration::from_millis(500);
/// A cold disk or a throttled cgroup can hold up a loader for long.
const LOADING_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub sample_bytes: u64,
    pub budget_percent: Option<f64>,
    pub bytes_per_sec: u64,
}

/// What the user's settings make of the detector's wish. `None` for no heap probes.
pub fn terms(policy: &Policy, tier: Tier) -> Option<Terms> {
    let (sample_bytes, budget_percent, bytes_per_sec) = match (policy.heap, tier) {
        (HeapMode::On, _) => (DEFAULT_SAMPLE_BYTES, None, 0),
        (HeapMode::Auto, Tier::Blocks { sample_bytes, bytes_per_sec }) => {
            (sample_bytes, Some(policy.budget_percent), bytes_per_sec)
        }
        _ => return None,
    };
    Some(Terms {
        sample_bytes: policy.sample_bytes.unwrap_or(sample_bytes),
        budget_percent,
        bytes_per_sec,
    })
}

/// `None` if it has no allocator. A command that `is_held` has yet to map its own.
pub fn places<'a>(
    sampler: &'a Sampler,
    is_held: bool,
    object_marks: Option<Rc<Module>>,
    managed: Option<&'a Managed>,
    return_probes: ReturnProbes,
    settings: &Settings,
) -> Option<Places<'a>> {
    let (space, first_byte) = (sampler.space(), settings.experiment.first_byte);
    let all = space.modules().chain(sampler.preopened.iter().filter(|_| is_held));
    let allocators: Vec<_> = all.filter(|module| module.allocator().is_some()).cloned().collect();
    let managed = managed.filter(|runtime| !runtime.placements().is_empty());
    (!allocators.is_empty() || managed.is_some()).then(|| Places {
        modules: allocators
            .into_iter()
            .chain(object_marks)
            .chain(managed.map(|it| it.module.clone()))
            .collect(),
        managed,
        space,
        first_byte,
        return_probes,
    })
}

pub fn attach(
    now: Moment,
    member: &mut Member,
    heap: &mut HeapProbes,
    Terms { sample_bytes, budget_percent, bytes_per_sec }: Terms,
    places: Places<'_>,
    out: &mut Outbox,
) {
    if let Some(cause) = places.space.why_unsafe_to_probe() {
        heap.is_refused = true;
        let message = format!("its heap is not probed: {cause}. Mapping and fault sites remain");
        member.notice("probe_failed", message, out);
        return member.order(heap.release(), out);
    }
    if heap.is_on_budget().is_some_and(|is_on_budget| is_on_budget != budget_percent.is_some()) {
        return member.order(heap.detach(), out);
    }
    if heap.is_off() {
        member.thread = process::live_thread(member.pid).unwrap_or(member.pid);
    }
    let request = HeapRequest {
        subject: member.subject(),
        sample_bytes,
        budget_percent,
        bytes_per_sec,
        window: member.window,
        files: Vec::new(),
    };
    member.order(heap.attach(now, request, places), out);
}

/// For a program that has mapped no allocator so far. Returns when to look again.
pub fn await_allocator(
    now: Moment,
    member: &Member,
    heap: &mut HeapProbes,
    space: &AddressSpace,
    out: &mut Outbox,
) -> Option<Moment> {
    let loaded_at =
        member.image_began + if space.is_dynamic() { LOADING_TIME } else { STARTING_TIME };
    if now >= loaded_at {
        refuse_for_want_of_allocator(member, heap, space, out);
    }
    Some(loaded_at.clamp(now, now + STARTING_TIME))
}

pub fn refuse_for_want_of_allocator(
    member: &Member,
    heap: &mut HeapProbes,
    space: &AddressSpace,
    out: &mut Outbox,
) {
    (heap.is_refused, heap.lacks_allocator) = (true, true);
    if space.modules().next().is_some() {
        let cause = space.why_no_allocator();
        let message = format!("its heap cannot be probed: {cause}. Mapping and fault sites remain");
        member.notice("no_allocator", message, out);
    }
}

/// Acts on what became of an order to attach.
pub fn take_outcome(
    member: &Member,
    heap: &mut HeapProbes,
    outcome: Result<(), String>,
    out: &mut Outbox,
) {
    // If its thread has ended or its program has changed meanwhile, the next order may succeed.
    if process::live_thread(member.pid) != Some(member.thread)
        || (outcome.is_err() && heap.was_ordered_before(member.image_began))
    {
        member.order(heap.detach(), out);
    } else if let Err(cause) = outcome {
        heap.is_refused = true;
        let pid = member.pid;
        let message = format!(
            "cannot probe its heap: {cause}. Mapping and fault sites remain; `memtide doctor --pid {pid}` says more"
        );
        member.notice("probe_failed", message, out);
    }
}

/// For `--ruby-objects`: the module in which its objects can be counted.
pub fn object_marks(
    member: &Member,
    heap: &mut HeapProbes,
    interpreter: &mut InterpreterReader,
    has_links: bool,
    out: &mut Outbox,
) -> Option<Rc<Module>> {
    let module = interpreter.script.as_ref().filter(|it| it.language() == Language::Ruby)?.module();
    // Only a link can raise a mark's semaphore, and it takes only a process's main thread.
    let has_links = has_links && member.thread == member.pid;
    heap.counts_objects = has_links && !module.object_placements().is_empty();
    if !heap.counts_objects && !std::mem::replace(&mut interpreter.was_told_of_objects, true) {
        let cause = match has_links {
            true => "its Ruby was built without --enable-dtrace",
            false => "that needs Linux 6.10 or later",
        };
        member.notice("probe_failed", format!("its objects are not counted: {cause}"), out);
    }
    heap.counts_objects.then(|| module.clone())
}
