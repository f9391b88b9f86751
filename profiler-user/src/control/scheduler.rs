//! Decides when each process's heap probes begin and end. It is pure: time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::budget::{self, HostBudget};
use crate::kernel::{Cause, Detachment, Progress, Signal};
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Burst;
use crate::model::plan::{HeapRequest, HeapTerms, Order, ProbedFile, Subject};
use crate::model::record::Happening;

/// A forked child traps on the breakpoints that it inherits, outside any budget, until its
/// parent's probes are detached. Most children call `exec` sooner than this.
const FORK_GRACE: Duration = Duration::from_millis(100);
/// A burst that ends this soon after its last probe is live had spent its budget while attaching.
const SHORTEST_BURST: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub enum Action {
    Begin(Subject, HeapTerms),
    Extend(ProcessId, Vec<ProbedFile>),
    End(ProcessId),
    Tell(ProcessId, Happening),
}

pub struct Scheduler {
    pub host_percent: f64,
    /// Whether the kernel has multi-uprobe links.
    pub has_links: bool,
    processes: BTreeMap<ProcessId, Probes>,
    host_budget: HostBudget,
    actions: VecDeque<Action>,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Probes {
    state: State,
    /// When the cost so far is within the budget again.
    paid_at: Moment,
    next_burst: Moment,
    /// Whether it is to be forgotten once its probes are gone.
    is_released: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// For its next burst to be due.
    Resting(HeapRequest),
    /// For room in the host's budget.
    Queued(HeapRequest),
    Attached(Attachment),
}

struct Attachment {
    terms: HeapTerms,
    began: Moment,
    /// When its first probes were live.
    live: Option<Moment>,
    is_ending: bool,
    /// Children that have its breakpoints, each with the moment when the probes must go.
    children: Vec<(ProcessId, Moment)>,
}

impl Scheduler {
    pub fn new(host_percent: f64, seed: u64) -> Self {
        let (processes, host_budget, actions) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self { host_percent, has_links: false, processes, host_budget, actions, random }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `advance` next has something to do, if nothing happens before.
    pub fn next_wake(&self) -> Option<Moment> {
        let wake = |probes: &Probes| match &probes.state {
            State::Idle => None,
            State::Resting(_) => Some(probes.next_burst),
            State::Queued(_) => self.host_budget.next_vacancy(),
            State::Attached(attachment) => attachment.deadline(),
        };
        self.processes.values().filter_map(wake).min()
    }

    pub fn take_order(&mut self, process: ProcessId, order: Order) {
        let probes = self.processes.entry(process).or_default();
        match (order, &mut probes.state) {
            (Order::Attach(request), state) => *state = State::Resting(request),
            (Order::Extend(files), State::Resting(request) | State::Queued(request)) => {
                request.files.extend(files)
            }
            (Order::Extend(files), State::Attached(attachment)) if !attachment.is_ending => {
                self.actions.push_back(Action::Extend(process, files))
            }
            (Order::Extend(_), _) => {}
            (Order::Detach, _) => self.end(process),
            (Order::Release, _) => {
                probes.is_released = true;
                self.end(process);
                self.forget_if_released(process);
            }
        }
    }

    pub fn take_signal(&mut self, Signal { process, time, cause }: Signal) {
        // One from before this attachment began is about an earlier one.
        let Some(attachment) = self.attachment(process).filter(|it| it.began <= time) else {
            return;
        };
        match cause {
            Cause::BudgetSpent | Cause::AnchorLost => self.end(process),
            Cause::ChildForked(child) => attachment.children.push((child, time + FORK_GRACE)),
            Cause::ChildLeft(child) => attachment.children.retain(|&(known, _)| known != child),
        }
    }

    pub fn take_progress(&mut self, now: Moment, process: ProcessId, progress: Progress) {
        let Some(attachment) = self.attachment(process) else { return };
        match progress {
            Progress::Attached { files, outcome } => {
                attachment.live.get_or_insert(now);
                self.tell(process, Happening::Attached { files, outcome });
            }
            Progress::Detached(detachment) => {
                let (burst, allowance) = (attachment.burst(detachment), attachment.terms.allowance);
                let Detachment { stopped, paid_at, .. } = detachment;
                let next_burst = allowance.map_or(stopped, |allowance| {
                    budget::next_burst(paid_at.max(stopped), allowance, self.random.f64())
                });
                let probes = self.processes.entry(process).or_default();
                (probes.state, probes.paid_at, probes.next_burst) =
                    (State::Idle, paid_at, next_burst);
                self.tell(process, Happening::Detached(Some(burst)));
                self.forget_if_released(process);
            }
        }
    }

    /// For an `Action::Begin` that could not be done.
    pub fn take_failure(&mut self, process: ProcessId, cause: String) {
        self.processes.entry(process).or_default().state = State::Idle;
        self.tell(process, Happening::Attached { files: 0, outcome: Err(cause) });
        self.tell(process, Happening::Detached(None));
    }

    /// Begins the attachments that are due and have room, and ends those that are overdue.
    pub fn advance(&mut self, now: Moment) {
        for (&process, probes) in &mut self.processes {
            probes.state = match std::mem::take(&mut probes.state) {
                State::Resting(request)
                    if request.budget_percent.is_some() && now < probes.next_burst =>
                {
                    State::Resting(request)
                }
                State::Resting(request) | State::Queued(request) => {
                    let claim = |own| self.host_budget.claim(process, own, self.host_percent, now);
                    match request.budget_percent.map(claim) {
                        Some(None) => State::Queued(request),
                        granted => {
                            let HeapRequest { subject, sample_bytes, files, .. } = request;
                            // A link takes only a process's main thread.
                            let is_slow = !self.has_links || subject.thread != subject.pid;
                            let allowance =
                                granted.flatten().map(|it| budget::allowance(it, is_slow));
                            let terms = HeapTerms { sample_bytes, allowance };
                            self.actions.extend([
                                Action::Begin(subject, terms),
                                Action::Extend(process, files),
                            ]);
                            State::Attached(Attachment::new(terms, now))
                        }
                    }
                }
                State::Attached(mut attachment) => {
                    if attachment.deadline().is_some_and(|deadline| now >= deadline) {
                        attachment.is_ending = true;
                        self.actions.push_back(Action::End(process));
                    }
                    State::Attached(attachment)
                }
                State::Idle => State::Idle,
            };
        }
    }

    fn attachment(&mut self, process: ProcessId) -> Option<&mut Attachment> {
        match &mut self.processes.get_mut(&process)?.state {
            State::Attached(attachment) => Some(attachment),
            _ => None,
        }
    }

    fn end(&mut self, process: ProcessId) {
        match self.processes.get_mut(&process).map(|probes| &mut probes.state) {
            Some(state @ (State::Resting(_) | State::Queued(_))) => {
                *state = State::Idle;
                self.tell(process, Happening::Detached(None));
            }
            Some(State::Attached(attachment)) if !attachment.is_ending => {
                attachment.is_ending = true;
                self.actions.push_back(Action::End(process));
            }
            _ => {}
        }
    }

    fn forget_if_released(&mut self, process: ProcessId) {
        let is_done = |_: &_, it: &mut Probes| it.is_released && matches!(it.state, State::Idle);
        for (_, probes) in self.processes.extract_if(process..=process, is_done) {
            self.host_budget.give_back(process, probes.paid_at);
        }
    }

    fn tell(&mut self, process: ProcessId, what: Happening) {
        self.actions.push_back(Action::Tell(process, what));
    }
}

impl Attachment {
    fn new(terms: HeapTerms, began: Moment) -> Self {
        Self { terms, began, live: None, is_ending: false, children: Vec::new() }
    }

    /// When the probes must go, for the sake of a child.
    fn deadline(&self) -> Option<Moment> {
        self.children.first().filter(|_| !self.is_ending).map(|&(_, deadline)| deadline)
    }

    fn burst(&self, Detachment { stopped, paid_at, cpu, net_blocks }: Detachment) -> Burst {
        let start = self.live.filter(|&live| stopped - live > SHORTEST_BURST).unwrap_or(self.began);
        let cost = (self.terms.allowance)
            .map_or(Duration::ZERO, |allowance| (paid_at - self.began) / allowance.stretch);
        Burst { span: start..stopped, cost, cpu, net_blocks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ids::Pid;

    const ONE: ProcessId = ProcessId(1);
    const TWO: ProcessId = ProcessId(2);

    fn at(milliseconds: u64) -> Moment {
        Moment(milliseconds * 1_000_000)
    }

    fn attach(scheduler: &mut Scheduler, process: ProcessId, budget_percent: Option<f64>) {
        let subject = Subject { process, pid: Pid(7), thread: Pid(7) };
        let request = HeapRequest { subject, sample_bytes: 1, budget_percent, files: Vec::new() };
        scheduler.take_order(process, Order::Attach(request));
    }

    fn detached(scheduler: &mut Scheduler, process: ProcessId, stopped: Moment, paid_at: Moment) {
        let detachment = Detachment { stopped, paid_at, cpu: None, net_blocks: 0 };
        scheduler.take_progress(stopped, process, Progress::Detached(detachment));
    }

    /// What it does at that moment, as `begin 1` or `end 2`.
    fn steps(scheduler: &mut Scheduler, now: Moment) -> Vec<String> {
        scheduler.advance(now);
        let describe = |action| match action {
            Action::Begin(subject, _) => Some(format!("begin {}", subject.process.0)),
            Action::End(process) => Some(format!("end {}", process.0)),
            Action::Tell(process, Happening::Detached(_)) => {
                Some(format!("detached {}", process.0))
            }
            _ => None,
        };
        std::iter::from_fn(|| scheduler.next_action()).filter_map(describe).collect()
    }

    #[test]
    fn a_spent_budget_ends_a_burst_and_the_next_waits_until_it_is_paid_for() {
        let mut scheduler = Scheduler::new(20.0, 1);
        attach(&mut scheduler, ONE, Some(5.0));
        assert_eq!(steps(&mut scheduler, at(10)), ["begin 1"]);
        scheduler.take_signal(Signal { process: ONE, time: at(9), cause: Cause::BudgetSpent });
        assert_eq!(steps(&mut scheduler, at(20)), [""; 0], "a signal of an earlier burst");
        scheduler.take_signal(Signal { process: ONE, time: at(60), cause: Cause::BudgetSpent });
        assert_eq!(steps(&mut scheduler, at(60)), ["end 1"]);

        detached(&mut scheduler, ONE, at(60), at(3000));
        attach(&mut scheduler, ONE, Some(5.0));
        assert_eq!(steps(&mut scheduler, at(3000)), ["detached 1"]);
        let wake = scheduler.next_wake().unwrap();
        assert_eq!(steps(&mut scheduler, wake), ["begin 1"]);
    }

    #[test]
    fn a_child_that_keeps_the_breakpoints_ends_the_burst_and_one_that_calls_exec_does_not() {
        let mut scheduler = Scheduler::new(20.0, 1);
        attach(&mut scheduler, ONE, Some(5.0));
        steps(&mut scheduler, at(0));
        let [brief, lasting] = [8, 9].map(ProcessId);
        for (time, cause) in [
            (10, Cause::ChildForked(brief)),
            (20, Cause::ChildLeft(brief)),
            (50, Cause::ChildForked(lasting)),
        ] {
            scheduler.take_signal(Signal { process: ONE, time: at(time), cause });
        }
        assert_eq!(scheduler.next_wake(), Some(at(150)));
        assert_eq!(steps(&mut scheduler, at(149)), [""; 0]);
        assert_eq!(steps(&mut scheduler, at(150)), ["end 1"]);
        assert_eq!(scheduler.next_wake(), None);
    }

    #[test]
    fn a_process_waits_for_the_hosts_budget_unless_it_has_none_of_its_own() {
        let mut scheduler = Scheduler::new(5.0, 1);
        attach(&mut scheduler, ONE, Some(5.0));
        attach(&mut scheduler, TWO, Some(5.0));
        attach(&mut scheduler, ProcessId(3), None);
        assert_eq!(steps(&mut scheduler, at(0)), ["begin 1", "begin 3"]);
        scheduler.take_order(ONE, Order::Release);
        detached(&mut scheduler, ONE, at(100), at(500));
        assert_eq!(steps(&mut scheduler, at(100)), ["end 1", "detached 1"]);
        assert_eq!(scheduler.next_wake(), Some(at(500)));
        assert_eq!(steps(&mut scheduler, at(500)), ["begin 2"]);
    }

    #[test]
    fn an_order_that_is_withdrawn_before_it_began_is_answered_and_forgotten() {
        let mut scheduler = Scheduler::new(5.0, 1);
        attach(&mut scheduler, ONE, Some(5.0));
        scheduler.take_order(ONE, Order::Release);
        assert_eq!(steps(&mut scheduler, at(0)), ["detached 1"]);
        assert!(scheduler.processes.is_empty());
    }
}
