//! Decides when each process's heap probes begin and end. It is pure: time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::budget;
use crate::kernel::{Cause, Detachment, Progress, Signal};
use crate::model::ids::{Moment, ProcessId};
use crate::model::observation::Burst;
use crate::model::plan::{Allowance, HeapRequest, HeapTerms, Order, ProbedFile, Subject};
use crate::model::record::Happening;

/// A forked child traps on the breakpoints that it inherits, outside any budget, until its
/// parent's probes are detached. Most children call `exec` sooner than this.
const FORK_GRACE: Duration = Duration::from_millis(100);
/// A burst that ends this soon after its last probe is live had spent its budget while attaching.
const SHORTEST_BURST: Duration = Duration::from_millis(5);
/// Another process may be attached while the host has spent no more than this share of its credit.
const HOST_ROOM: f64 = 0.25;
/// A process that has waited this long for the host's budget is told.
const LONG_WAIT: Duration = Duration::from_secs(5);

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
    /// While it is set, all probes are ended and none begins.
    pub is_paused: bool,
    processes: BTreeMap<ProcessId, Probes>,
    /// When the host's budget next has room for an attachment.
    next_turn: Moment,
    actions: VecDeque<Action>,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Probes {
    state: State,
    next_burst: Moment,
    /// Whether it is to be forgotten once its probes are gone.
    is_released: bool,
    was_told_of_wait: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// For its next burst to be due.
    Resting(HeapRequest),
    /// For room in the host's budget, since this moment.
    Queued(HeapRequest, Moment),
    Attached(Attachment),
}

struct Attachment {
    terms: HeapTerms,
    window: Duration,
    began: Moment,
    /// When its first probes were live.
    live: Option<Moment>,
    is_ending: bool,
    /// Children that have its breakpoints, each with the moment when the probes must go.
    children: Vec<(ProcessId, Moment)>,
}

impl Scheduler {
    pub fn new(host_percent: f64, seed: u64) -> Self {
        let (processes, next_turn, actions) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            host_percent,
            has_links: false,
            is_paused: false,
            processes,
            next_turn,
            actions,
            random,
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When `advance` next has something to do, if nothing happens before.
    pub fn next_wake(&self) -> Option<Moment> {
        let wake = |probes: &Probes| match &probes.state {
            State::Idle => None,
            State::Resting(_) => Some(probes.next_burst),
            State::Queued(..) => Some(self.next_turn),
            State::Attached(attachment) => attachment.deadline(),
        };
        self.processes.values().filter_map(wake).min().filter(|_| !self.is_paused)
    }

    pub fn has_attachments(&self) -> bool {
        self.processes.values().any(|probes| matches!(probes.state, State::Attached(_)))
    }

    pub fn take_order(&mut self, process: ProcessId, order: Order) {
        let probes = self.processes.entry(process).or_default();
        match (order, &mut probes.state) {
            (Order::Attach(request), state) => *state = State::Resting(request),
            (Order::Extend(files), State::Resting(request) | State::Queued(request, _)) => {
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
                let (Detachment { stopped, paid_at, owes_since, .. }, window) =
                    (detachment, attachment.window);
                let next_burst = allowance.map_or(stopped, |allowance| {
                    // Probes may wait for long in an idle server, and be heavy once its load comes.
                    let length = stopped - owes_since.max(burst.span.start);
                    let cost = (paid_at - owes_since) / allowance.stretch;
                    let rested_at = stopped + budget::rest(length, cost, window);
                    budget::next_burst(paid_at.max(rested_at), allowance, self.random.f64())
                });
                let probes = self.processes.entry(process).or_default();
                (probes.state, probes.next_burst) = (State::Idle, next_burst);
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

    /// The terms on which all probes together are stopped.
    pub fn host_allowance(&self) -> Allowance {
        budget::allowance(self.host_percent, !self.has_links)
    }

    /// Begins the attachments that are due and have room, and ends those that are overdue.
    /// `host_paid_at` is when all that probes have cost so far is within the host's budget again.
    pub fn advance(&mut self, now: Moment, host_paid_at: Moment) {
        if self.is_paused {
            let all: Vec<ProcessId> = self.processes.keys().copied().collect();
            return all.into_iter().for_each(|process| self.end(process));
        }
        let mut due = Vec::new();
        for (&process, probes) in &mut self.processes {
            probes.state = match std::mem::take(&mut probes.state) {
                State::Resting(request) if request.budget_percent.is_none() => {
                    due.push(request);
                    State::Idle
                }
                State::Resting(request) if now >= probes.next_burst => State::Queued(request, now),
                State::Queued(request, since)
                    if now - since >= LONG_WAIT && !probes.was_told_of_wait =>
                {
                    probes.was_told_of_wait = true;
                    self.actions.push_back(Action::Tell(process, Happening::Queued));
                    State::Queued(request, since)
                }
                State::Attached(attachment)
                    if attachment.deadline().is_some_and(|it| now >= it) =>
                {
                    self.actions.push_back(Action::End(process));
                    State::Attached(Attachment { is_ending: true, ..attachment })
                }
                state => state,
            };
        }
        let allowance = self.host_allowance();
        if now >= self.next_turn {
            // Probes that stay attached keep the account a little ahead of the clock.
            let has_room =
                host_paid_at - now <= (allowance.burst * allowance.stretch).mul_f64(HOST_ROOM);
            let next = has_room.then(|| self.take_next_in_turn(now)).flatten();
            if next.is_some() || !has_room {
                self.next_turn = now + budget::spacing(allowance);
            }
            due.extend(next);
        }
        due.into_iter().for_each(|request| self.begin(request, now));
    }

    /// The one that has grown most while it waited, so that a slow leak gets its turn in the end.
    fn take_next_in_turn(&mut self, now: Moment) -> Option<HeapRequest> {
        let claim = |probes: &Probes| match probes.state {
            State::Queued(HeapRequest { bytes_per_sec, .. }, since) => {
                Some(u128::from(bytes_per_sec.max(1)) * (now - since + SHORTEST_BURST).as_millis())
            }
            _ => None,
        };
        let waiting = self.processes.values_mut().filter(|probes| claim(probes).is_some());
        match std::mem::take(&mut waiting.max_by_key(|probes| claim(probes))?.state) {
            State::Queued(request, _) => Some(request),
            _ => None,
        }
    }

    fn begin(
        &mut self,
        HeapRequest { subject, sample_bytes, budget_percent, window, files, .. }: HeapRequest,
        now: Moment,
    ) {
        // A link takes only a process's main thread.
        let is_slow = !self.has_links || subject.thread != subject.pid;
        let allowance =
            budget_percent.map(|own| budget::allowance(own.min(self.host_percent), is_slow));
        let (process, terms) = (subject.process, HeapTerms { sample_bytes, allowance });
        self.actions.extend([Action::Begin(subject, terms), Action::Extend(process, files)]);
        self.processes.entry(process).or_default().state =
            State::Attached(Attachment::new(terms, window, now));
    }

    fn attachment(&mut self, process: ProcessId) -> Option<&mut Attachment> {
        match &mut self.processes.get_mut(&process)?.state {
            State::Attached(attachment) => Some(attachment),
            _ => None,
        }
    }

    fn end(&mut self, process: ProcessId) {
        match self.processes.get_mut(&process).map(|probes| &mut probes.state) {
            Some(state @ (State::Resting(_) | State::Queued(..))) => {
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
        let is_done = |it: &Probes| it.is_released && matches!(it.state, State::Idle);
        if self.processes.get(&process).is_some_and(is_done) {
            self.processes.remove(&process);
        }
    }

    fn tell(&mut self, process: ProcessId, what: Happening) {
        self.actions.push_back(Action::Tell(process, what));
    }
}

impl Attachment {
    fn new(terms: HeapTerms, window: Duration, began: Moment) -> Self {
        Self { terms, window, began, live: None, is_ending: false, children: Vec::new() }
    }

    /// When the probes must go, for the sake of a child.
    fn deadline(&self) -> Option<Moment> {
        self.children.first().filter(|_| !self.is_ending).map(|&(_, deadline)| deadline)
    }

    fn burst(&self, Detachment { stopped, paid_at, cpu, net_blocks, .. }: Detachment) -> Burst {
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
        let request = HeapRequest {
            subject,
            sample_bytes: 1,
            budget_percent,
            bytes_per_sec: 1000 * u64::from(process.0),
            window: Duration::from_secs(20),
            files: Vec::new(),
        };
        scheduler.take_order(process, Order::Attach(request));
    }

    fn detached(scheduler: &mut Scheduler, process: ProcessId, stopped: Moment, paid_at: Moment) {
        let detachment =
            Detachment { stopped, paid_at, owes_since: stopped, cpu: None, net_blocks: 0 };
        scheduler.take_progress(stopped, process, Progress::Detached(detachment));
    }

    /// What it does at that moment, as `begin 1` or `end 2`.
    fn steps(scheduler: &mut Scheduler, now: Moment) -> Vec<String> {
        steps_with_debt(scheduler, now, now)
    }

    fn steps_with_debt(
        scheduler: &mut Scheduler,
        now: Moment,
        host_paid_at: Moment,
    ) -> Vec<String> {
        scheduler.advance(now, host_paid_at);
        let describe = |action| match action {
            Action::Begin(subject, _) => Some(format!("begin {}", subject.process.0)),
            Action::End(process) => Some(format!("end {}", process.0)),
            Action::Tell(process, Happening::Detached(_)) => {
                Some(format!("detached {}", process.0))
            }
            Action::Tell(process, Happening::Queued) => Some(format!("told {}", process.0)),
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
    fn a_heavy_burst_is_followed_by_the_same_rest_however_long_the_process_was_idle_before() {
        let rest_after = |idle: u64| {
            let mut scheduler = Scheduler::new(20.0, 1);
            attach(&mut scheduler, ONE, Some(5.0));
            steps(&mut scheduler, at(0));
            let [owes_since, stopped, paid_at] = [0, 180, 2400].map(|it| at(idle + it));
            let detachment = Detachment { stopped, paid_at, owes_since, cpu: None, net_blocks: 0 };
            scheduler.take_progress(stopped, ONE, Progress::Detached(detachment));
            attach(&mut scheduler, ONE, Some(5.0));
            scheduler.next_wake().unwrap() - stopped
        };
        assert_eq!(rest_after(10_000), rest_after(0));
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
    fn any_number_of_cheap_processes_are_probed_and_the_fastest_growth_first() {
        let mut scheduler = Scheduler::new(20.0, 1);
        (1..=50).for_each(|process| attach(&mut scheduler, ProcessId(process), Some(5.0)));
        let begun: Vec<_> = (0..50).flat_map(|turn| steps(&mut scheduler, at(50 * turn))).collect();
        assert_eq!(
            begun,
            (1..=50).rev().map(|process| format!("begin {process}")).collect::<Vec<_>>()
        );
    }

    #[test]
    fn while_the_host_is_over_its_budget_a_process_waits_and_is_told_unless_it_has_none() {
        let mut scheduler = Scheduler::new(20.0, 1);
        attach(&mut scheduler, ONE, Some(5.0));
        attach(&mut scheduler, TWO, None);
        assert_eq!(steps_with_debt(&mut scheduler, at(0), at(9000)), ["begin 2"]);
        assert_eq!(steps_with_debt(&mut scheduler, at(5000), at(9000)), ["told 1"]);
        assert_eq!(steps_with_debt(&mut scheduler, at(6000), at(9000)), [""; 0]);
        assert_eq!(steps_with_debt(&mut scheduler, at(9000), at(9000)), ["begin 1"]);
    }

    #[test]
    fn a_pause_ends_every_attachment_and_begins_none() {
        let mut scheduler = Scheduler::new(20.0, 1);
        attach(&mut scheduler, ONE, None);
        steps(&mut scheduler, at(0));
        scheduler.is_paused = true;
        attach(&mut scheduler, TWO, None);
        assert_eq!(steps(&mut scheduler, at(10)), ["end 1", "detached 2"]);
        assert!(scheduler.has_attachments());
        detached(&mut scheduler, ONE, at(20), at(20));
        assert!(!scheduler.has_attachments());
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
