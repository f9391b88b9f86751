//! Grants heap probes within the budgets, and attaches and detaches them, on a thread of its own.
//!
//! That thread reads its own ring from the kernel and waits for nothing else, so neither a flood of
//! records nor a slow report can keep probes attached.

mod budget;
mod scheduler;
mod slices;
mod uprobes;

use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;

use anyhow::Result;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use self::scheduler::{Action, Scheduler};
use self::slices::Slicer;
pub use self::uprobes::PricedUprobes;
use crate::host::system;
use crate::kernel::{self, Attachments, Inbox, Kernel, Progress, Signals};
use crate::model::ids::{Image, Moment, ProcessId};
use crate::model::plan::Order;
use crate::model::record::Record;
use crate::model::settings::Settings;

/// Loaded when first needed, since most processes never grow.
type LazyUprobes = LazyLock<Loaded, Box<dyn FnOnce() -> Loaded + Send>>;
type Loaded = Result<PricedUprobes, String>;

/// Dropping it detaches every probe.
pub struct Control {
    mailbox: Mailbox,
    uprobes: Arc<LazyUprobes>,
    slicer: Option<Slicer>,
}

enum Message {
    Order(ProcessId, Order),
    Progress(ProcessId, Progress),
    HostBudget(f64),
    /// The sender is dropped once no heap probe is left.
    Pause(mpsc::Sender<()>),
    Resume,
    Stop,
}

/// A channel that `poll` can wait for.
#[derive(Clone)]
struct Mailbox {
    messages: mpsc::Sender<Message>,
    bell: Arc<OwnedFd>,
}

impl Mailbox {
    fn post(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}

impl Control {
    /// What becomes of each order arrives among the kernel's records.
    pub fn start(kernel: &mut Kernel, settings: &Settings) -> Result<Self> {
        let (messages, incoming) = mpsc::channel();
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let mailbox = Mailbox { messages, bell: bell.clone() };

        let (loader, kind) = (kernel.uprobe_loader(), settings.experiment.uprobes);
        let load = move || {
            let loaded = PricedUprobes::load(&loader, kind).map_err(|error| format!("{error:#}"));
            system::release_setup();
            loaded
        };
        let uprobes = Arc::new(LazyUprobes::new(Box::new(load)));
        let listener = mailbox.clone();
        let listener = move |process, progress| listener.post(Message::Progress(process, progress));
        let worker = Worker {
            scheduler: Scheduler::new(settings.host_budget_percent, fastrand::u64(..)),
            attachments: kernel.attachments(Arc::new(listener), uprobes::check_breakpoint)?,
            uprobes: uprobes.clone(),
            signals: kernel.take_signals()?,
            inbox: kernel.inbox().clone(),
        };
        thread::Builder::new()
            .name("memtide-control".into())
            .spawn(move || worker.run(&incoming, &bell))?;
        let slicer = kernel.syscall_hook.take().map(|hook| Slicer::start(hook, settings.interval));
        Ok(Self { mailbox, uprobes, slicer: slicer.transpose()? })
    }

    pub fn order(&self, process: ProcessId, order: Order) {
        self.mailbox.post(Message::Order(process, order));
    }

    pub fn reconfigure(&self, settings: &Settings) {
        self.mailbox.post(Message::HostBudget(settings.host_budget_percent));
        self.slicer.iter().for_each(|slicer| slicer.set_interval(settings.interval));
    }

    /// Runs `job` with no heap probe attached. Those that were are told as detached.
    pub fn without_probes<T>(&self, job: impl FnOnce() -> T) -> T {
        let (waiter, detached) = mpsc::channel();
        self.mailbox.post(Message::Pause(waiter));
        let _ = detached.recv();
        let outcome = job();
        self.mailbox.post(Message::Resume);
        outcome
    }

    /// Loads the probes now, if they are not yet. `None` if they cannot be, which each process that
    /// wants them is told.
    pub fn uprobes(&self) -> Option<&PricedUprobes> {
        self.uprobes.as_ref().as_ref().ok()
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.mailbox.post(Message::Stop);
    }
}

struct Worker {
    scheduler: Scheduler,
    attachments: Attachments,
    uprobes: Arc<LazyUprobes>,
    signals: Signals,
    inbox: Arc<Inbox>,
}

impl Worker {
    fn run(mut self, incoming: &mpsc::Receiver<Message>, bell: &OwnedFd) {
        // A target runs over its budget for as long as this thread, or one that it starts, waits
        // for a CPU.
        kernel::make_thread_urgent();
        let mut waiter = None;
        loop {
            let nap = self.scheduler.next_wake().map(|wake| wake - Moment::now());
            let nap = nap.and_then(|nap| Timespec::try_from(nap).ok());
            let mut sources =
                [PollFd::new(&self.signals, PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
            let _ = poll(&mut sources, nap.as_ref());
            let _ = rustix::io::read(bell, &mut [0; 8]);

            while let Some(signal) = self.signals.take() {
                self.scheduler.take_signal(signal);
            }
            for message in incoming.try_iter() {
                match message {
                    Message::Order(process, order) => self.take_order(process, order),
                    Message::Progress(process, progress) => {
                        self.scheduler.take_progress(Moment::now(), process, progress)
                    }
                    Message::HostBudget(percent) => self.scheduler.host_percent = percent,
                    Message::Pause(new) => (self.scheduler.is_paused, waiter) = (true, Some(new)),
                    Message::Resume => self.scheduler.is_paused = false,
                    Message::Stop => return,
                }
            }
            self.attachments.limit_host(self.scheduler.host_allowance());
            self.scheduler.advance(Moment::now(), self.attachments.host_paid_at());
            while let Some(action) = self.scheduler.next_action() {
                self.act(action);
            }
            waiter.take_if(|_| !self.scheduler.has_attachments());
        }
    }

    fn take_order(&mut self, process: ProcessId, order: Order) {
        if matches!(order, Order::Attach(_)) {
            self.scheduler.has_links = (**self.uprobes).as_ref().is_ok_and(|it| it.has_links());
        }
        self.scheduler.take_order(process, order);
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Begin(subject, terms) => {
                let begun = (**self.uprobes).as_ref().map_err(String::clone).and_then(|loaded| {
                    self.attachments
                        .begin(loaded.uprobes.clone(), subject, terms, loaded.prices)
                        .map_err(|error| format!("{error:#}"))
                });
                if let Err(cause) = begun {
                    self.scheduler.take_failure(subject.process, cause);
                }
            }
            Action::Extend(process, files) => self.attachments.extend(process, files),
            Action::End(process) => self.attachments.end(process),
            Action::Tell(process, what) => {
                self.inbox.push(Record { process, image: Image(0), time: Moment::now(), what })
            }
        }
    }
}
