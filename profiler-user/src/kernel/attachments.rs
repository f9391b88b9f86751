//! Owns each process's heap probes. Attaching and detaching block, so both happen on other threads.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use profiler_common::{Budget, HeapPlan};

use super::object::Object;
use super::sys::Table;
use super::uprobes::{Link, Uprobes};
use crate::model::ids::{Moment, Pid, ProcessId, nanos};
use crate::model::plan::{Allowance, HeapTerms, Prices, ProbedFile, Subject};

/// More threads than this close links no faster.
const CLOSING_THREADS: usize = 4;

/// What has become of a process's probes.
#[derive(Debug)]
pub enum Progress {
    /// They are live in this many more files, or could not be attached there.
    Attached { files: usize, outcome: Result<(), String> },
    /// They are all gone.
    Detached(Detachment),
}

#[derive(Clone, Copy, Debug)]
pub struct Detachment {
    /// Up to this moment the probes saw every call.
    pub stopped: Moment,
    /// When their cost is within the budget again.
    pub paid_at: Moment,
    /// From when it has run ahead of the budget's rate without a break.
    pub owes_since: Moment,
    /// The CPU time that the process used under them.
    pub cpu: Option<Duration>,
    /// Allocations less frees, while the budget lasted.
    pub net_blocks: i64,
}

/// Is told of all progress, on whichever thread made it.
pub type Listener = Arc<dyn Fn(ProcessId, Progress) + Send + Sync>;
/// Runs once a file's probes are attached, and before any can be detached.
pub type Check = fn(Subject, &ProbedFile) -> Result<()>;

pub struct Attachments {
    live: HashMap<ProcessId, Arc<Attachment>>,
    plans: Table<u32, HeapPlan>,
    probed_processes: Table<u32, u32>,
    host_budget: Table<u32, Budget>,
    host_allowance: Option<Allowance>,
    listener: Listener,
    jobs: mpsc::Sender<(Arc<Attachment>, Vec<ProbedFile>)>,
    last_epoch: u32,
}

/// Detaches when its last holder lets go, which may be a job that is still attaching.
struct Attachment {
    subject: Subject,
    uprobes: Arc<Uprobes>,
    /// The process's CPU time when it began.
    cpu_before: Option<Duration>,
    /// When it stopped, and the process's CPU time up to then.
    stopped: OnceLock<(Moment, Option<Duration>)>,
    links: Mutex<Vec<Link>>,
    plans: Table<u32, HeapPlan>,
    listener: Listener,
}

impl Attachments {
    pub(super) fn start(object: &Object, listener: Listener, check: Check) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<(Arc<Attachment>, Vec<ProbedFile>)>();
        thread::Builder::new().name("memtide-attach".into()).spawn(move || {
            for (attachment, files) in queue {
                let outcome =
                    attachment.attach(&files, check).map_err(|error| format!("{error:#}"));
                attachment.tell(Progress::Attached { files: files.len(), outcome });
                release(attachment);
            }
        })?;
        let (plans, probed_processes) =
            (object.table("HEAP_PLANS")?, object.table("PROBED_PROCESSES")?);
        Ok(Self {
            live: HashMap::new(),
            plans,
            probed_processes,
            host_budget: object.table("HOST_BUDGET")?,
            host_allowance: None,
            listener,
            jobs,
            last_epoch: 0,
        })
    }

    /// Sets the limit on what all probes with a budget cost together.
    pub fn limit_host(&mut self, allowance: Allowance) {
        if self.host_allowance.replace(allowance) != Some(allowance) {
            let paid_at_ns = self.host_paid_at().0;
            let _ = self.host_budget.insert(&0, &Budget { paid_at_ns, ..budget(allowance) });
        }
    }

    /// When that cost is within the limit again.
    pub fn host_paid_at(&self) -> Moment {
        Moment(self.host_budget.get(&0).map_or(0, |budget| budget.paid_at_ns))
    }

    /// Opens an attachment with no probes yet. The last one must have been told as `Detached`.
    pub fn begin(
        &mut self,
        uprobes: Arc<Uprobes>,
        subject: Subject,
        terms: HeapTerms,
        prices: Prices,
    ) -> Result<()> {
        self.last_epoch = self.last_epoch.wrapping_add(1);
        let plan = HeapPlan {
            epoch: self.last_epoch,
            anchor: subject.thread.0,
            sample_bytes: terms.sample_bytes,
            emulated_price_ns: nanos(prices.emulated),
            stepped_price_ns: nanos(prices.stepped),
            return_price_ns: nanos(prices.on_return),
            budget: terms.allowance.map_or(Budget::ZERO, budget),
            ..HeapPlan::ZERO
        };
        self.plans
            .insert(&subject.process.0, &plan)
            .context("cannot store the plan for heap probes")?;
        let (plans, listener) = (self.plans.clone(), self.listener.clone());
        let (cpu_before, stopped, links) =
            (cpu_time(subject.pid), OnceLock::new(), Mutex::default());
        let attachment =
            Attachment { subject, uprobes, cpu_before, stopped, links, plans, listener };
        self.live.insert(subject.process, Arc::new(attachment));
        self.publish_count();
        Ok(())
    }

    /// Adds probes to an attachment. `Attached` follows.
    pub fn extend(&self, process: ProcessId, files: Vec<ProbedFile>) {
        if let Some(attachment) = self.live.get(&process) {
            let _ = self.jobs.send((attachment.clone(), files));
        }
    }

    /// `Detached` follows.
    pub fn end(&mut self, process: ProcessId) {
        if let Some(attachment) = self.live.remove(&process) {
            attachment.stop();
            self.publish_count();
            release(attachment);
        }
    }

    fn publish_count(&self) {
        let _ = self.probed_processes.insert(&0, &(self.live.len() as u32));
    }
}

impl Drop for Attachments {
    /// Detaches from all processes at once, and not from one after another.
    fn drop(&mut self) {
        self.live.drain().for_each(|(_, attachment)| release(attachment));
    }
}

fn budget(Allowance { stretch, burst }: Allowance) -> Budget {
    Budget { stretch: stretch.into(), credit_ns: nanos(burst * stretch), ..Budget::ZERO }
}

fn release(attachment: Arc<Attachment>) {
    if let Some(last) = Arc::into_inner(attachment) {
        // With no thread to be had, the closure is dropped here, and that detaches too.
        let _ = thread::Builder::new().name("memtide-detach".into()).spawn(move || drop(last));
    }
}

/// Of all its threads, to the nanosecond, and far cheaper than a read in `/proc`.
pub fn cpu_time(pid: Pid) -> Option<Duration> {
    let clock = clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.0 as i32)).ok()?;
    clock.now().ok().map(Duration::from)
}

impl Attachment {
    fn attach(&self, files: &[ProbedFile], check: Check) -> Result<()> {
        let wanted = || self.stopped.get().is_none();
        let mut keep = |link| {
            self.links.lock().expect("no thread panics with the links").push(link);
            wanted()
        };
        let mut files = files.iter().take_while(|_| wanted());
        files.try_for_each(|probed| {
            self.uprobes.attach(self.subject, &probed.file, &probed.placements, true, &mut keep)?;
            if wanted() { check(self.subject, probed) } else { Ok(()) }
        })
    }

    fn stop(&self) -> (Moment, Option<Duration>) {
        let cpu = || cpu_time(self.subject.pid)?.checked_sub(self.cpu_before?);
        *self.stopped.get_or_init(|| (Moment::now(), cpu()))
    }

    fn tell(&self, progress: Progress) {
        (self.listener)(self.subject.process, progress);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // A probe costs the target until its own link is closed, so the hot ones go first.
        if let Ok(links) = self.links.get_mut() {
            links.sort_by_key(|link| link.hot);
        }
        let close = || {
            while let Some(link) = self.links.lock().ok().and_then(|mut links| links.pop()) {
                drop(link);
            }
        };
        let helpers = self.links.lock().map_or(0, |links| links.len().min(CLOSING_THREADS));
        thread::scope(|scope| {
            (1..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, close)));
            close();
        });

        let process = self.subject.process.0;
        let plan = self.plans.get(&process).unwrap_or(HeapPlan::ZERO);
        let [paid_at, owes_since] = [plan.budget.paid_at_ns, plan.budget.owes_since_ns].map(Moment);
        let net_blocks = plan.net_blocks as i64;
        self.plans.remove(&process);
        let (stopped, cpu) = self.stop();
        self.tell(Progress::Detached(Detachment { stopped, paid_at, owes_since, cpu, net_blocks }));
    }
}
