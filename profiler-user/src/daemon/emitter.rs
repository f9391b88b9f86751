//! Stamps events and hands them to the outputs.

use std::sync::Arc;
use std::time::Duration;

use jiff::{Timestamp, Unit};

use crate::analysis::compact::Compactor;
use crate::event::{Body, Event, Notice, Process, Stamper, Start};
use crate::host::system;
use crate::model::ids::Moment;
use crate::model::settings::{Exclusions, Settings};
use crate::model::text::clip;
use crate::recording::evidence::{Origin, Stamp};
use crate::sink::Outputs;

const MAX_NOTICE_BYTES: usize = 2000;

type Observer = Box<dyn FnMut(&Event)>;

pub struct Emitter {
    pub outputs: Outputs,
    /// Nothing is sent about these, be it only their end.
    exclusions: Arc<Exclusions>,
    /// With `--compact`, the window too.
    compactor: Option<(Compactor, Duration)>,
    stamper: Stamper,
    observer: Option<Observer>,
    /// What came up before `start`, which must be first. `None` once that is sent.
    early: Option<Vec<Body>>,
    /// The events of one report share a time, by which readers group them.
    time: Timestamp,
    /// One instant on both clocks.
    epoch: (Moment, Timestamp),
}

impl Emitter {
    pub fn new(outputs: Outputs) -> Self {
        let stamper = Stamper::new(system::host_name(), format!("{:016x}", fastrand::u64(..)));
        let time = Timestamp::now();
        Self {
            outputs,
            exclusions: Arc::default(),
            compactor: None,
            stamper,
            observer: None,
            early: Some(Vec::new()),
            time,
            epoch: (Moment::now(), time),
        }
    }

    /// Shows every event to a reader in this process, with no queue that could drop one.
    pub fn observed_by(self, observer: impl FnMut(&Event) + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    pub(super) fn configure(&mut self, settings: &Settings) {
        self.exclusions = settings.exclusions.clone();
        if let Some(name) = &settings.host_name {
            self.stamper.host.clone_from(name);
        }
        if !settings.compact {
            self.stop_compacting();
        }
        let compactor = self.compactor.take().map(|(compactor, _)| compactor);
        self.compactor = settings.compact.then(|| (compactor.unwrap_or_default(), settings.window));
    }

    /// Sends all that `--compact` holds back.
    pub(super) fn stop_compacting(&mut self) {
        let held = self.compactor.take().map(|(mut compactor, _)| compactor.flush(Moment::now()));
        held.into_iter().flatten().for_each(|body| self.send(body));
    }

    pub(super) fn start(&mut self, start: Start) {
        self.read_clock();
        let early = self.early.take().unwrap_or_default();
        [Body::Start(start)].into_iter().chain(early).for_each(|body| self.emit(body));
    }

    pub(super) fn read_clock(&mut self) {
        self.time = whole_microseconds(Timestamp::now());
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { host: self.stamper.host.clone(), run: self.stamper.run.clone() }
    }

    /// What the next event will have in its envelope.
    pub(super) fn next_stamp(&self) -> Stamp {
        Stamp { time: self.time, seq: self.stamper.next_seq }
    }

    pub(super) fn wall_time(&self, moment: Moment) -> Timestamp {
        whole_microseconds(self.epoch.1 + (moment - self.epoch.0))
    }

    pub(super) fn emit(&mut self, body: Body) {
        if body.process().is_some_and(|process| self.exclusions.cover(process)) {
            return;
        }
        if let Some(early) = &mut self.early {
            return early.push(body);
        }
        self.outputs.measure(&body);
        match &mut self.compactor {
            Some((compactor, window)) => compactor
                .take(body, Moment::now(), *window)
                .into_iter()
                .for_each(|it| self.send(it)),
            None => self.send(body),
        }
    }

    fn send(&mut self, body: Body) {
        for line in self.stamper.stamp(body, self.time) {
            if let Some(observer) = &mut self.observer {
                observer(&line.event);
            }
            self.outputs.send(Arc::new(line));
        }
    }

    pub(super) fn notice(&mut self, process: Option<&Process>, code: &str, message: &str) {
        let (code, message) = (code.to_owned(), clip(message, MAX_NOTICE_BYTES));
        self.emit(Body::Notice(Notice { process: process.cloned(), code, message }));
    }
}

/// Many readers of RFC 3339 take no more digits than this.
fn whole_microseconds(time: Timestamp) -> Timestamp {
    time.round(Unit::Microsecond).unwrap_or(time)
}
