//! `memtide doctor`: what works on this host or process, and how to fix the rest.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::options::{Mode, Options, TargetArgs};
use crate::control::PricedUprobes;
use crate::daemon::preflight;
use crate::host::{cgroup, process};
use crate::model::failure::Failure;
use crate::model::frame::Language;
use crate::model::ids::Pid;
use crate::model::plan::{Prices, ReturnProbes};
use crate::model::settings::UprobeKind;
use crate::runtime::interpreter::Unfit;
use crate::stack::{AddressSpace, Managed, Module, Modules, Script};
use crate::targets;

#[derive(Args)]
pub struct Doctor {
    /// Also check this process: its allocator, unwind tables and symbols
    #[arg(long)]
    pid: Option<u32>,
}

enum Finding {
    Works(String),
    /// memtide runs, with less to say or at a higher cost.
    Limited(Failure),
    Broken(Failure),
}

impl From<Result<String, Failure>> for Finding {
    fn from(outcome: Result<String, Failure>) -> Self {
        outcome.map_or_else(Self::Broken, Self::Works)
    }
}

fn limited(message: impl Into<String>, hint: &str) -> Finding {
    Finding::Limited(Failure::new(message).hint(hint))
}

type Findings = Vec<(&'static str, Finding)>;

impl Doctor {
    pub fn execute(&self) -> Result<ExitCode> {
        let mut findings: Findings =
            preflight::checks().into_iter().map(|(name, outcome)| (name, outcome.into())).collect();
        let is_broken = |findings: &Findings| {
            findings.iter().any(|(_, finding)| matches!(finding, Finding::Broken(_)))
        };
        if !is_broken(&findings) {
            findings.extend(probes()?);
        }
        findings.push(("cgroups", cgroups()));
        findings.extend(self.pid.map(|pid| examine(Pid(pid))).unwrap_or_default());

        let mut out = io::stdout().lock();
        for (name, finding) in &findings {
            let (mark, text, hint) = match finding {
                Finding::Works(text) => ("ok", text, &None),
                Finding::Limited(failure) => ("warn", &failure.message, &failure.hint),
                Finding::Broken(failure) => ("FAIL", &failure.message, &failure.hint),
            };
            writeln!(out, "{mark:<5} {name:<11} {text}")?;
            hint.iter().try_for_each(|hint| writeln!(out, "{:<17} hint: {hint}", ""))?;
        }
        Ok(ExitCode::from(u8::from(is_broken(&findings))))
    }
}

/// Loads the probes as `watch` would, with no target for them to follow.
fn probes() -> Result<Findings> {
    let settings = Options::default().resolve(&TargetArgs::default(), Mode::Run)?.settings;
    let kernel = match preflight::load_kernel(&settings) {
        Ok(kernel) => kernel,
        Err(failure) => return Ok(vec![("probes", Finding::Broken(failure))]),
    };
    let uprobes = match PricedUprobes::load(&kernel.uprobe_loader(), None) {
        Err(error) => limited(
            format!("{error:#}"),
            "heap probes need CONFIG_UPROBE_EVENTS=y and CAP_SYS_ADMIN",
        ),
        Ok(PricedUprobes { uprobes, prices: Prices { emulated, stepped, on_return } }) => {
            let cost = format!(
                "a hit costs {emulated:.1?} placed, {stepped:.1?} single-stepped, {on_return:.1?} on return"
            );
            match uprobes.kind() {
                _ if kernel.return_probes() == ReturnProbes::TripSeccomp => limited(
                    format!(
                        "return probes could kill a target under seccomp, so slower probes stand in; {cost}"
                    ),
                    "Linux 6.12.14 and 6.13.3 mend this",
                ),
                UprobeKind::Perf => limited(
                    format!("perf events, slow to detach; {cost}"),
                    "from Linux 6.6.35, --heap auto gets twice the probing from its budget",
                ),
                UprobeKind::Multi => Finding::Works(format!("multi-uprobe links; {cost}")),
                UprobeKind::Session => Finding::Works(format!("uprobe sessions; {cost}")),
            }
        }
    };
    let watchpoints = match kernel.watchpoints() {
        Ok(watchpoints) => Finding::Works(format!("a hit costs {:.1?}", watchpoints.price)),
        Err(cause) => limited(
            cause,
            "a script's small objects get their type and holder, and a line only when their container is enlarged",
        ),
    };
    let probes = Finding::Works("load and attach".into());
    Ok(vec![("probes", probes), ("uprobes", uprobes), ("watchpoints", watchpoints)])
}

fn cgroups() -> Finding {
    let hierarchies = cgroup::hierarchies();
    let layout =
        match (hierarchies.iter().any(|it| it.id == 0), hierarchies.iter().any(|it| it.id != 0)) {
            (true, true) => "hybrid",
            (true, false) => "v2",
            (false, true) => "v1",
            (false, false) => {
                return limited(
                    "none is mounted",
                    "mount /sys/fs/cgroup to use --cgroup, --unit and --container",
                );
            }
        };
    match hierarchies.iter().find(|hierarchy| hierarchy.has_memory) {
        Some(memory) => Finding::Works(format!(
            "{layout}, with the memory controller at {}",
            memory.mount.display()
        )),
        None => limited(
            format!("{layout}, with no memory controller"),
            "enable it to get limits and the time to reach them",
        ),
    }
}

fn examine(pid: Pid) -> Findings {
    let pid = match targets::check(pid) {
        Ok(pid) => pid,
        Err(failure) => return vec![("process", Finding::Broken(failure))],
    };
    let mut space = AddressSpace::default();
    let thread = process::live_thread(pid).unwrap_or(pid);
    space.refresh(thread, &mut Modules::default());
    let mut modules: Vec<&Module> = space.modules().map(|module| &**module).collect();
    modules.dedup_by_key(|module| module.serial);
    if modules.is_empty() {
        let failure = Failure::new(format!("cannot open the files that pid {pid} maps"))
            .hint("run memtide as root");
        return vec![("process", Finding::Broken(failure))];
    }
    let names = |keep: fn(&Module) -> bool| {
        let names = modules
            .iter()
            .filter(|module| keep(module))
            .map(|module| module.name().escape_debug().to_string());
        names.collect::<Vec<_>>().join(", ")
    };

    let comm = process::stat(pid).map(|stat| stat.comm).unwrap_or_default();
    let mut findings =
        vec![("process", Finding::Works(format!("pid {pid}, {}", comm.escape_debug())))];
    for module in &modules {
        let Some((allocator, probes)) = module.allocator().zip(module.placements(true, false))
        else {
            continue;
        };
        let placed = probes.iter().filter(|probe| !probe.stepped).count();
        let (name, file) = (allocator.name, module.name().escape_debug());
        findings.push((
            "allocator",
            Finding::Works(format!(
                "{name} in {file}: {placed} of {} probes are emulated",
                probes.len()
            )),
        ));
    }
    let managed = Managed::open(&space, thread);
    if findings.len() == 1 && !matches!(managed, Some(Ok(_))) {
        findings.push((
            "allocator",
            limited(space.why_no_allocator(), "mapping and fault sites remain"),
        ));
    }
    findings.extend(space.why_unsafe_to_probe().map(|cause| {
        (
            "allocator",
            limited(format!("it is left alone: {cause}"), "mapping and fault sites remain"),
        )
    }));
    let interpreter = Script::open(&space, thread).map(|opened| match opened {
        Ok(script) => Finding::Works(format!("its {} frames can be read", script.language())),
        Err((language, Unfit::NotStarted)) => {
            limited(format!("{language} is loaded, but not started"), "try again once it runs")
        }
        Err((language, Unfit::Unknown(cause))) => limited(
            format!("its {language} frames cannot be read: {cause}"),
            "its stacks have native frames only",
        ),
    });
    let is_read = matches!(interpreter, Some(Finding::Works(_)));
    findings.extend(interpreter.map(|finding| ("interpreter", finding)));
    let mut unread = modules.iter().filter(|it| !is_read || it.interpreter().is_none());
    let unread = unread.find_map(|module| module.unread_runtime());
    findings.extend(runtime(managed, unread).map(|finding| ("runtime", finding)));
    findings.push((
        "unwinding",
        match names(|module| module.unwind_table().is_none() && !module.layout.is_go()) {
            none if none.is_empty() => Finding::Works("every module has its tables".into()),
            some => limited(
                format!("no .eh_frame in {some}"),
                "stacks are guessed through these; build with -fasynchronous-unwind-tables",
            ),
        },
    ));
    findings.push((
        "lines",
        match names(|module| {
            !module.layout.has_dwarf
                && module.debug.main.is_none()
                && !matches!(module.go(), Some(Ok(_)))
        }) {
            none if none.is_empty() => Finding::Works("every module has debug information".into()),
            some => limited(
                format!("no debug information for {some}"),
                "for files and lines, install their debug packages or pass --debuginfod",
            ),
        },
    ));
    findings
}

fn runtime(
    managed: Option<Result<Managed, (Language, Unfit)>>,
    unread: Option<&str>,
) -> Option<Finding> {
    let hint = "its growth is reported and its native code is judged, but a leak in that heap gets no line";
    Some(match managed {
        Some(Ok(it)) => match it.heap.limitation() {
            Some(cause) => limited(cause, hint),
            None => Finding::Works(format!("its {} heap can be read", it.heap.language())),
        },
        Some(Err((language, Unfit::NotStarted))) => {
            limited(format!("{language} is loaded, but not started"), "try again once it runs")
        }
        Some(Err((language, Unfit::Unknown(cause)))) => {
            limited(format!("its {language} heap cannot be read: {cause}"), hint)
        }
        None => limited(format!("its {} heap cannot be read", unread?), hint),
    })
}
