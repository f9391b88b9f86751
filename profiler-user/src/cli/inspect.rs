//! `memtide inspect`.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::options::{Mode, Options, Resolved, TargetArgs, values};
use crate::daemon::{Daemon, Emitter, Inspection, preflight};
use crate::host::process;
use crate::inspect::{self, Findings, Limits, TypeCounts};
use crate::model::failure::Failure;
use crate::model::ids::Pid;
use crate::model::settings::{HeapMode, Policy};
use crate::sink::{Destination, Outputs};
use crate::view::digest::Digest;
use crate::view::report::Inspected;

const DURATION: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The process. Its children are not inspected
    #[arg(long, value_parser = values::pid)]
    pid: u32,
    /// Holders to name for each site and type. --top sets the number of those
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    holders: u32,
    /// The most sampled blocks of a site to look for
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    blocks: u32,
    #[command(flatten)]
    options: Options,
}

pub fn execute(args: &Args) -> Result<()> {
    let (pid, targets) =
        (Pid(args.pid), TargetArgs { pid: vec![args.pid], ..TargetArgs::default() });
    let Resolved { mut settings, mut outputs } = args.options.resolve(&targets, Mode::Inspect)?;
    preflight::check()?;
    let duration = settings.duration.take().unwrap_or(DURATION);
    let limits = Limits {
        sites: settings.policy.top,
        holders: args.holders as usize,
        blocks: args.blocks as usize,
    };
    settings.alone = Some(pid);
    settings.policy = Policy { heap: HeapMode::Off, ..(*settings.policy).clone() }.into();
    // A person gets tables at the end, and not a stream of lines.
    let prints = outputs.text.is_some() && outputs.destinations.contains(&Destination::Stdout);
    outputs.destinations.retain(|it| !prints || *it != Destination::Stdout);

    let digest = Rc::new(RefCell::new(Digest::default()));
    let observer = digest.clone();
    super::block_on(async {
        let emitter = Emitter::new(Outputs::open(&outputs)?)
            .observed_by(move |event| observer.borrow_mut().observe(event));
        let first = First::take(pid)?;
        let mut daemon = Daemon::load(settings, emitter)?;
        let inspected = inspect(&mut daemon, pid, first, duration, limits).await;
        daemon.finish().and(inspected)
    })?;
    if prints {
        write!(io::stdout(), "{}", Inspected { digest: &digest.borrow(), rows: limits.sites })?;
    }
    Ok(())
}

/// The first census, which is taken while the probes load.
struct First {
    began: Instant,
    census: thread::JoinHandle<Result<TypeCounts>>,
}

impl First {
    fn take(pid: Pid) -> Result<Self> {
        let (thread, progress) =
            (process::live_thread(pid).unwrap_or(pid), reading("counting objects")?);
        Ok(Self {
            began: Instant::now(),
            census: thread::spawn(move || inspect::count_types(thread, progress)),
        })
    }
}

async fn inspect(
    daemon: &mut Daemon,
    pid: Pid,
    First { began, census }: First,
    duration: Duration,
    limits: Limits,
) -> Result<()> {
    daemon.warm_up();
    let before = census.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let mut stops = Stops([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
    daemon.begin(None)?;
    let (before, inspection) = (before?, Inspection::begin(daemon, pid)?);
    daemon.run_until(wait(duration, &mut stops)).await?.transpose()?;

    // The daemon goes on meanwhile, to learn which blocks are freed.
    let ((thread, sites), interval, progress) =
        (inspection.sites(daemon)?, began.elapsed(), reading("finding holders")?);
    let ((ask, asked), (answer, answered), (end, ended)) =
        (oneshot::channel(), mpsc::channel(), oneshot::channel());
    let still_live =
        move || ask.send(()).ok().and_then(|()| answered.recv().ok()).unwrap_or_default();
    thread::spawn(move || {
        end.send(Findings::gather(thread, &before, sites, still_live, limits, progress)).is_ok()
    });
    stops.unless_stopped(daemon.run_until(asked)).await?;
    let _ = answer.send(inspection.live_blocks(daemon)?);
    let findings = stops
        .unless_stopped(async { ended.await.context("the reading of the heap broke off")? })
        .await?;
    inspection.publish(daemon, findings, interval)
}

struct Stops([Signal; 2]);

impl Stops {
    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    async fn unless_stopped<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            done = work => done,
            () = self.next() => bail!(Failure::new("interrupted while reading the heap")),
        }
    }
}

/// Until the time is up, a signal comes, or Enter is pressed.
async fn wait(duration: Duration, stops: &mut Stops) -> Result<()> {
    // A job in the background would be stopped for reading its terminal.
    let listens = io::stdin().is_terminal()
        && nix::unistd::tcgetpgrp(io::stdin()) == Ok(nix::unistd::getpgrp());
    let (press, pressed) = oneshot::channel();
    thread::spawn(move || {
        (listens && io::stdin().read_line(&mut String::new()).is_ok_and(|bytes| bytes > 0))
            .then(|| press.send(()))
    });
    let keys = if listens { "Enter" } else { "Ctrl-C" };
    let progress = bar(&format!(
        "watching it grow {{bar:30}} {{elapsed}} of {}; {keys} ends the wait",
        humantime::format_duration(duration)
    ))?;
    progress.set_length(duration.as_millis() as u64);
    let tick = async {
        while progress.elapsed() < duration {
            progress.set_position(progress.elapsed().as_millis() as u64);
            tokio::time::sleep(TICK.min(duration.saturating_sub(progress.elapsed()))).await;
        }
    };
    tokio::select! {
        () = tick => {}
        () = stops.next() => {}
        Ok(()) = pressed => {}
    }
    // The echo of a key has moved the cursor, so the bar could not be cleared.
    progress.abandon();
    Ok(())
}

fn reading(what: &str) -> Result<ProgressBar> {
    bar(&format!("{what} {{spinner}} {{bytes}} read"))
}

fn bar(template: &str) -> Result<ProgressBar> {
    Ok(ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}
