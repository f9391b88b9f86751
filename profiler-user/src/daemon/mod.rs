//! The loop that joins the collector, the detector, the control of probes and the outputs.
//!
//! Records are handled as they come. In each *round*, about thirty times a window, every process is
//! read and judged. Every few rounds make an interval, and a report goes out.

mod cgroups;
mod emitter;
mod health;
mod inspection;
pub mod preflight;
mod reports;
mod schedule;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, raise};
use tokio::signal::unix::{self as signals, SignalKind};

use self::cgroups::Cgroups;
pub use self::emitter::Emitter;
use self::health::Monitor;
pub use self::inspection::Inspection;
use self::reports::Report;
use self::schedule::Schedule;
use crate::collect::{Collector, Followed, HeldCommand, NAMES_PATIENCE, Outbox, Round};
use crate::control::Control;
use crate::detect::Detector;
use crate::event::{Body, Health, Notice, Oom};
use crate::host::{cgroup, system};
use crate::model::ids::{Moment, ProcessId, nanos};
use crate::model::observation::Observation;
use crate::model::reading::Activity;
use crate::model::settings::{HeapMode, Settings};
use crate::recording::evidence::Recorder;
use crate::sink::{OutputSettings, systemd};
use crate::targets::Targets;

/// SIGTERM promises the last report within a second.
const LAST_PATIENCE: Duration = Duration::from_millis(600);
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);
/// systemd's watchdog is fed after each round, and between rounds that are further apart than this.
const WATCHDOG_PERIOD: Duration = Duration::from_secs(10);
/// After this many processes have ended in an interval, freed memory is worth giving back.
const EXITS_WORTH_A_TRIM: usize = 50;

pub struct Daemon {
    settings: Rc<Settings>,
    collector: Collector,
    detector: Detector,
    control: Control,
    emitter: Emitter,
    recorder: Option<Recorder>,
    cgroups: Cgroups,
    monitor: Monitor,
    schedule: Schedule,
    stop_requests: signals::Signal,
    next_watchdog: Moment,
    ends_at: Option<Moment>,
    /// The processes that have had their last report in this interval.
    exits: usize,
    is_finishing: bool,
}

impl Daemon {
    /// Loads the probes. Nothing is followed until `begin`.
    pub fn load(settings: Settings, mut emitter: Emitter) -> Result<Self> {
        emitter.configure(&settings);
        cgroup::enter_first_namespace();
        let targets =
            Targets::resolve(settings.targets.iter().map(|target| &target.selector), None)?;
        system::raise_file_limit();
        system::limit_heap_slack();
        let mut kernel = preflight::load_kernel(&settings)?;
        let recorder =
            settings.evidence_file.as_deref().map(|it| Recorder::open(it, emitter.origin()));
        let control = Control::start(&mut kernel, &settings)?;
        let has_links = settings.ruby_objects && control.uprobes().is_some_and(|it| it.has_links());
        let (settings, now) = (Rc::new(settings), Moment::now());
        Ok(Self {
            collector: Collector::new(kernel, targets, settings.clone(), has_links)?,
            detector: Detector::default(),
            control,
            emitter,
            recorder: recorder.transpose()?,
            cgroups: Cgroups::default(),
            monitor: Monitor::new(now),
            schedule: Schedule::new(now, settings.interval, settings.window),
            stop_requests: signals::signal(SignalKind::from_raw(libc::SIGTSTP))?,
            next_watchdog: now,
            ends_at: None,
            exits: 0,
            is_finishing: false,
            settings,
        })
    }

    /// Loads the heap probes ahead of their use. A failure is reported then.
    pub fn warm_up(&self) {
        if self.settings.targets.iter().any(|target| target.policy.heap == HeapMode::On) {
            self.control.uprobes();
        }
    }

    /// Takes in the present targets, and sends `start` once their probes are live.
    pub fn begin(&mut self, command: Option<HeldCommand>) -> Result<()> {
        self.collector.begin(command)?;
        self.adjust_probes()?;
        while self.collector.roster.live.values().any(|followed| followed.heap.is_attaching()) {
            std::thread::sleep(Duration::from_millis(1));
            self.collector.catch_up();
        }
        let now = Moment::now();
        self.emitter.start(reports::start(&self.settings));
        systemd::ready();
        system::release_setup();
        self.ends_at = self.settings.duration.map(|duration| now + duration);
        self.schedule = Schedule::new(now, self.settings.interval, self.settings.window);
        self.step()
    }

    /// Runs until `interrupt` resolves. `None` if there is nothing more to do, or nobody to tell.
    pub async fn run_until<T>(&mut self, interrupt: impl Future<Output = T>) -> Result<Option<T>> {
        let mut interrupt = pin!(interrupt);
        while !self.is_done() {
            let pods = self.collector.targets.next_pod_scan();
            let timer = self.schedule.next_round.min(self.next_watchdog);
            let wakes = [Some(timer), self.collector.next_wake(), pods, self.ends_at];
            let nap = wakes.into_iter().flatten().min().unwrap_or_default() - Moment::now();
            tokio::select! {
                biased;
                value = &mut interrupt => return Ok(Some(value)),
                () = self.emitter.outputs.closed() => break,
                // A stopped daemon could not end a burst, and its target would stay slow.
                _ = self.stop_requests.recv() => self.control.without_probes(|| raise(Signal::SIGSTOP))?,
                () = self.collector.kernel.inbox().arrival() => {}
                () = tokio::time::sleep(nap) => {}
            }
            self.step()?;
            // Lets the runtime notice signals, which it would not while records keep coming.
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    fn is_done(&self) -> bool {
        (self.collector.targets.are_finite() && self.collector.roster.live.is_empty())
            || self.ends_at.is_some_and(|end| Moment::now() >= end)
    }

    fn step(&mut self) -> Result<()> {
        self.collector.catch_up();
        self.report_single_calls();
        let now = Moment::now();
        if self.is_done() {
            return Ok(());
        }
        if let Some(targets) = self.collector.targets.with_changed_pods(now) {
            self.collector.reconfigure(self.settings.clone(), targets)?;
        }
        let is_round = now >= self.schedule.next_round;
        if is_round {
            let is_report = self.schedule.is_report(now);
            self.round(is_report, self.schedule.patience(is_report))?;
            self.schedule.advance(now, Moment::now());
        }
        if is_round || now >= self.next_watchdog {
            systemd::watchdog();
            self.next_watchdog = now + WATCHDOG_PERIOD;
        }
        self.emitter.read_clock();
        let closed = self.collector.take_closed(None)?;
        self.report_last(closed);
        self.adjust_probes()
    }

    fn report_single_calls(&mut self) {
        if !self.settings.trace.each_call {
            return;
        }
        self.emitter.read_clock();
        for (id, call) in self.collector.take_single_calls() {
            if let Some(followed) = self.collector.roster.get_mut(id) {
                reports::send_single_call(followed, call, &mut self.emitter);
            }
        }
    }

    fn adjust_probes(&mut self) -> Result<()> {
        // The detector's wishes come first.
        self.dispatch(Moment::now(), &[]);
        self.collector.adjust_probes()?;
        self.dispatch(Moment::now(), &[]);
        Ok(())
    }

    fn round(&mut self, is_report: bool, patience: Duration) -> Result<()> {
        let deadline = self.judge_all(is_report, patience)?;
        if is_report {
            let closed = self.collector.take_closed(Some(deadline))?;
            self.report_last(closed);
            self.end_report();
        }
        Ok(())
    }

    /// Reads, judges and perhaps reports each running process. Returns when its patience ends.
    fn judge_all(&mut self, is_report: bool, patience: Duration) -> Result<Moment> {
        let mut round = Round::begin(&mut self.collector, is_report, patience)?;
        self.emitter.read_clock();
        let (losses, window) = (self.collector.losses, self.settings.window);
        for (code, message) in self.monitor.note_losses(round.now, losses, window) {
            self.emitter.notice(None, code, message);
        }
        self.cgroups.read(round.now, &self.collector, &self.settings);
        while let Some(ready) = round.next_ready(&mut self.collector) {
            self.dispatch(round.now, if is_report { &ready } else { &[] });
        }
        Ok(round.deadline)
    }

    /// Hands on all that the collector has. The reports of `to_report` come before any finding.
    fn dispatch(&mut self, now: Moment, to_report: &[ProcessId]) {
        let Outbox { observations, orders, notices, oom_victims } =
            std::mem::take(&mut self.collector.out);
        orders.into_iter().for_each(|(process, order)| self.control.order(process, order));
        for Notice { process, code, message } in notices {
            self.emitter.notice(process.as_ref(), &code, &message);
        }
        for (id, process, sizes) in oom_victims {
            // Its sites are as of the last round: by the time of a fresh reading, its memory is gone.
            let sites = self.detector.history(id).map(|it| it.largest_sites()).unwrap_or_default();
            self.emitter.emit(Body::Oom(Oom {
                process,
                rss_bytes: sizes.map(|it| it.resident()),
                sites,
            }));
        }

        let outcome = self.detector.step(now, &observations);
        let report = Report::new(now, self.is_finishing, &self.settings);
        for &id in to_report {
            let activity = self.collector.take_activity(id);
            if let Some(followed) = self.collector.roster.live.get_mut(&id) {
                let history = self.detector.history(id);
                self.monitor.charge(reports::send(
                    followed,
                    activity,
                    history,
                    report,
                    &mut self.emitter,
                ));
            }
        }
        if let Some(recorder) = &mut self.recorder
            && let Err(error) = recorder.record(now, self.emitter.next_stamp(), &observations)
        {
            self.recorder = None;
            self.collector.out.notice(None, "evidence_stopped", format!("{error:#}"));
        }
        outcome.findings.into_iter().for_each(|leak| self.emitter.emit(Body::Leak(leak)));
        for Notice { process, code, message } in outcome.notices {
            self.emitter.notice(process.as_ref(), &code, &message);
        }
        outcome.wishes.into_iter().for_each(|(process, wish)| self.collector.grant(process, wish));
    }

    fn report_last(&mut self, closed: Vec<(Followed, Activity)>) {
        let now = Moment::now();
        let report = Report::new(now, self.is_finishing, &self.settings);
        for (mut followed, activity) in closed {
            self.dispatch(now, &[]);
            let history = self.detector.history(followed.member.id);
            self.monitor.charge(reports::send(
                &mut followed,
                activity,
                history,
                report,
                &mut self.emitter,
            ));
            followed.observe([Observation::Ended {}], &mut self.collector.out);
            self.dispatch(now, &[]);
            reports::exit(&followed)
                .into_iter()
                .for_each(|exit| self.emitter.emit(Body::Exit(exit)));
            self.exits += 1;
        }
    }

    /// Sends what follows the processes in a report, with `health` last.
    fn end_report(&mut self) {
        let now = Moment::now();
        self.dispatch(now, &[]);
        let interval_ns = nanos(now - self.monitor.reported_at);
        for cgroup in self.cgroups.report(interval_ns) {
            self.emitter.emit(Body::Cgroup(cgroup));
        }
        if std::mem::take(&mut self.exits) >= EXITS_WORTH_A_TRIM {
            self.collector.shrink();
            system::trim_heap();
        }
        for notice in self.emitter.outputs.take_notices() {
            self.emitter.emit(Body::Notice(notice));
        }
        let health = Health {
            map_bytes: self.collector.kernel.map_bytes(),
            processes: self.collector.roster.live.len() as u64,
            dropped_events: self.emitter.outputs.take_dropped(),
            ..self.monitor.report(now)
        };
        if self.is_finishing {
            self.emitter.stop_compacting();
        }
        self.emitter.emit(Body::Health(health));
    }

    /// Applies new settings and keeps every window. Bad ones change nothing, and get a notice.
    pub fn reload(&mut self, reloaded: Result<(Settings, OutputSettings)>) -> Result<()> {
        self.emitter.outputs.reopen();
        self.emitter.read_clock();
        let checked = reloaded.and_then(|(settings, outputs)| {
            let selectors = settings.targets.iter().map(|target| &target.selector);
            let targets = Targets::resolve(selectors, Some(&self.collector.targets))?;
            self.emitter.outputs.reconfigure(&outputs)?;
            Ok((settings, targets))
        });
        let (wanted, targets) = match checked {
            Ok(checked) => checked,
            Err(error) => {
                let message =
                    format!("the new configuration is not used, and the old one stays: {error:#}");
                tracing::warn!("{message}");
                self.emitter.notice(None, "config_rejected", &message);
                return Ok(());
            }
        };
        let settings = self.settings.reloaded(&wanted);
        if settings != wanted {
            let message = "syscalls, profile, trace, requests, route, ruby-objects, max-processes, max-blocks, debuginfod, record-evidence and host-name keep their old values until memtide is restarted";
            self.emitter.notice(None, "restart_needed", message);
        }
        if settings != *self.settings {
            self.emitter.configure(&settings);
            self.settings = Rc::new(settings);
            self.collector.reconfigure(self.settings.clone(), targets)?;
            self.control.reconfigure(&self.settings);
            self.schedule.change(Moment::now(), self.settings.interval, self.settings.window);
            self.emitter.notice(None, "config_reloaded", "the new configuration is in use");
        }
        Ok(())
    }

    /// Sends the last report, and flushes the outputs.
    pub fn finish(mut self) -> Result<()> {
        systemd::stopping();
        self.is_finishing = true;
        self.collector.end_censuses();
        let is_hurried = !self.collector.roster.live.is_empty();
        let patience = if is_hurried { LAST_PATIENCE } else { NAMES_PATIENCE };
        let outcome = self.judge_all(true, patience).and_then(|deadline| {
            let mut closed = self.collector.take_closed(Some(deadline))?;
            closed.extend(self.collector.take_unclosed());
            self.report_last(closed);
            self.end_report();
            Ok(())
        });
        drop(self.control);
        self.emitter.outputs.finish(FLUSH_PATIENCE);
        outcome.and(self.recorder.map_or(Ok(()), |recorder| recorder.finish(FLUSH_PATIENCE)))
    }
}
