//! `memtide report`: reads recordings and writes one view of them.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::options::values;
use crate::event::{Event, Source};
use crate::model::failure::Failure;
use crate::model::settings::PodGlobs;
use crate::recording::{self, Input, Moment, Selection, Tally};
use crate::view::digest::{self, Digest, Measure};
use crate::view::report::{Format, Report, SampleWriter, View};
use crate::view::units;

#[derive(clap::Args)]
pub struct Args {
    /// JSON lines (plain or gzipped), a SQLite store, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// What to show [default: summary; memory for csv; sites for svg, folded and pprof]
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
    /// How to write it [default: by the extension of --out, else table]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Show the difference from this recording
    #[arg(long, value_name = "FILE")]
    base: Vec<PathBuf>,
    /// The most rows in a table [default: 10 in the summary]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Show only these sites, or this profile [default: malloc and mmap; both profiles]
    #[arg(long, value_enum)]
    source: Option<SourceName>,
    #[command(flatten, next_help_heading = "Selection")]
    select: Select,
}

#[derive(clap::Args)]
struct Select {
    /// From this time: 2h, 14:30, yesterday, 2026-03-01, "2026-03-01 14:30"
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only processes of this name, in the base too
    #[arg(long, value_name = "NAME")]
    comm: Vec<String>,
    /// Only the pods in the namespaces that match, in the base too
    #[arg(long, value_name = "GLOB", value_parser = values::kubernetes_glob)]
    namespace: Vec<String>,
    /// Only the pods whose names match, in the base too
    #[arg(long, value_name = "GLOB", value_parser = values::kubernetes_glob)]
    pod: Vec<String>,
    /// Only this host
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Only the run whose id starts like this
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SourceName {
    /// Heap blocks
    Malloc,
    /// Mappings
    Mmap,
    /// Sampled page faults
    Fault,
    /// Objects in Go's heap
    Managed,
    /// Goroutines, by their `go` statements
    Goroutine,
    /// The profile of CPU time
    Cpu,
    /// The profile of syscalls
    Syscalls,
}

pub fn execute(args: Args) -> Result<()> {
    let format = args.format.unwrap_or_else(|| format_of(args.out.as_deref()));
    let view = args.view_for(format)?;
    let selection = args.select.resolve()?;
    let mut out = BufWriter::new(args.output(format)?);
    if (format, view) == (Format::Csv, View::Memory) && args.base.is_empty() {
        return write_samples(&args.files, &selection, out);
    }

    let digest = load(&args.files, &selection)?;
    let by_name =
        Selection { comms: selection.comms, pods: selection.pods, ..Selection::default() };
    let base = (!args.base.is_empty()).then(|| load(&args.base, &by_name)).transpose()?;
    let (source, profile) = match args.source {
        None => (None, None),
        Some(SourceName::Malloc) => (Some(Source::Malloc), None),
        Some(SourceName::Mmap) => (Some(Source::Mmap), None),
        Some(SourceName::Managed) => (Some(Source::Managed), None),
        Some(SourceName::Goroutine) => (Some(Source::Goroutine), None),
        Some(SourceName::Fault) => (Some(Source::Fault), None),
        Some(SourceName::Cpu) => (None, Some(Measure::Cpu)),
        Some(SourceName::Syscalls) => (None, Some(Measure::Syscalls)),
    };
    let top = args.top.map(NonZeroUsize::get);
    let report = Report { digest: &digest, base: base.as_ref(), view, top, source, profile };
    // The other formats have a place for it.
    if let Some(reason) = report.why_no_requests().filter(|_| format == Format::Csv) {
        eprintln!("warning: {reason}");
    }
    report.write(format, &mut out)
}

fn format_of(out: Option<&Path>) -> Format {
    let name = out.map(|path| path.to_string_lossy().to_lowercase()).unwrap_or_default();
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        _ if name.ends_with(".pb.gz") => Format::Pprof,
        Some("htm") => Format::Html,
        extension => {
            extension.and_then(|e| Format::from_str(e, true).ok()).unwrap_or(Format::Table)
        }
    }
}

impl Args {
    fn view_for(&self, format: Format) -> Result<View> {
        let of_stacks = matches!(format, Format::Svg | Format::Folded | Format::Pprof);
        let of_profile = matches!(self.source, Some(SourceName::Cpu | SourceName::Syscalls));
        Ok(match self.view.or(of_profile.then_some(View::Profile)) {
            Some(View::Profile | View::Calls) if !self.base.is_empty() => {
                bail!(Failure::usage("--base does not compare profiles or traced calls").hint("try --view syscalls"))
            }
            Some(view @ (View::Profile | View::Calls)) => view,
            Some(View::Sites) | None if of_stacks => View::Sites,
            Some(_) if of_stacks => bail!(
                Failure::usage(
                    "svg, folded and pprof show stacks, which only --view sites, profile and calls have"
                )
                .hint("leave out --view")
            ),
            Some(View::Cgroups | View::Routes | View::Requests) if !self.base.is_empty() => {
                bail!(
                    Failure::usage("--base does not compare cgroups, routes or requests")
                        .hint("try --view memory")
                )
            }
            Some(view) => view,
            None if format == Format::Csv => View::Memory,
            None => View::Summary,
        })
    }

    fn output(&self, format: Format) -> Result<Box<dyn Write>> {
        let Some(path) = self.out.clone().filter(|path| path != Path::new("-")) else {
            if format == Format::Pprof && io::stdout().is_terminal() {
                bail!(Failure::usage("a pprof profile is binary").hint("add --out heap.pb.gz"));
            }
            return Ok(Box::new(io::stdout().lock()));
        };
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let same = |input: &Input| match input.is_stdin() {
            true => identity(Path::new("/dev/stdin")) == identity(&path),
            false => identity(input.path()) == identity(&path),
        };
        if path.is_file() && inputs(&self.files).iter().chain(&inputs(&self.base)).any(same) {
            let message = format!("--out would overwrite the recording {}", path.display());
            bail!(Failure::usage(message).hint("choose another name"));
        }
        Ok(Box::new(LateFile { path, file: None }))
    }
}

impl Select {
    fn resolve(&self) -> Result<Selection> {
        let (now, zone) = (Timestamp::now(), TimeZone::system());
        let range = |error| Failure::usage(format!("that time is out of range: {error}"));
        let since = self.since.map(|at| at.as_start(now, &zone)).transpose().map_err(range)?;
        let until = self.until.map(|at| at.as_end(since, now, &zone)).transpose().map_err(range)?;
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            let hint = "spans count back from now, as in --since 2h --until 1h";
            bail!(Failure::usage("--since is later than --until").hint(hint));
        }
        let Self { pid, comm, host, run, .. } = self;
        let (pids, comms, hosts, runs) = (pid.clone(), comm.clone(), host.clone(), run.clone());
        let pods = PodGlobs::combine(&self.namespace, &self.pod);
        Ok(Selection { since, until, pids, comms, pods, hosts, runs })
    }
}

fn inputs(files: &[PathBuf]) -> Vec<Input> {
    files.iter().cloned().map(Input::from).collect()
}

fn load(files: &[PathBuf], selection: &Selection) -> Result<Digest> {
    let (mut digest, mut earlier) = (Digest::default(), Vec::new());
    let tally = read(files, selection, |event| {
        if selection.is_earlier(event.time) {
            earlier.push(event)
        } else {
            digest.observe(&event)
        }
        ControlFlow::Continue(())
    })?;
    if digest.events == 0
        || (selection.names_processes()
            && digest.processes.count() == 0
            && digest.short_lived.is_empty())
    {
        bail!(nothing_selected("event", &tally));
    }
    digest.recall(&earlier);
    digest.losses.missing_events = digest::sum(digest.runs.iter().map(|run| tally.missing(run)));
    Ok(digest)
}

fn write_samples(files: &[PathBuf], selection: &Selection, out: impl Write) -> Result<()> {
    let (mut writer, mut written) = (SampleWriter::new(out), Ok(()));
    let tally = read(files, selection, |event| {
        if !selection.is_earlier(event.time) {
            written = writer.observe(&event);
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    written?;
    if !writer.finish()? {
        bail!(nothing_selected("memory sample", &tally));
    }
    Ok(())
}

/// Reads behind a progress bar, which shows only on a terminal, and says what was skipped.
fn read(
    files: &[PathBuf],
    selection: &Selection,
    deliver: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Tally> {
    let inputs = inputs(files);
    let (progress, template) = match inputs.iter().map(Input::size).sum() {
        Some(bytes) => {
            (ProgressBar::new(bytes), "reading {bar:40} {bytes} of {total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template)?;
    let progress = progress.with_style(style).with_finish(ProgressFinish::AndClear);
    let tally = recording::read(&inputs, selection, &progress, deliver)?;
    progress.finish_and_clear();
    tally.complaints().iter().for_each(|complaint| eprintln!("warning: {complaint}"));
    Ok(tally)
}

fn nothing_selected(wanted: &str, tally: &Tally) -> Failure {
    let extent = tally.extent.map(|(from, to)| units::period(from, to)).unwrap_or_default();
    Failure::new(format!("no {wanted} matches the selection"))
        .hint(format!("the recording covers {extent}"))
}

/// Is created by its first write, so that a report that fails leaves an older one as it was.
struct LateFile {
    path: PathBuf,
    file: Option<File>,
}

impl Write for LateFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.file {
            Some(file) => file.write(bytes),
            None => File::create(&self.path).and_then(|file| self.file.insert(file).write(bytes)),
        };
        let named = |error| format!("cannot write {}: {error}", self.path.display());
        written.map_err(|error| io::Error::new(error.kind(), named(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
