//! Turns flags, the configuration file and each command's defaults into settings.

mod config;
mod flags;
#[cfg(test)]
mod tests;
pub mod values;

pub use flags::{Format, Options, TargetArgs};

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;
use wildmatch::WildMatch;

use crate::model::failure::Failure;
use crate::model::process::Label;
use crate::model::settings::{
    Capacity, Exclusions, Experiment, HeapMode, MAX_TARGETS, Policy, Profiling, Selector, Settings,
    SyscallMode, Target,
};
use crate::model::trace::Tracing;
use crate::recording::store::Retention;
use crate::sink::{DEFAULT_QUEUE_BYTES, Destination, JournalEvents, OutputSettings, TlsFiles};
use config::Config;
use flags::{OutputArgs, PolicyArgs, Profile};

/// With their limits on length, labels take at most a third of a line.
const MAX_LABELS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Watch,
    Run,
    Top,
    Inspect,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    pub settings: Settings,
    pub outputs: OutputSettings,
}

impl Options {
    /// Reads the configuration file anew each time. For `run`, the caller adds the one target.
    pub fn resolve(&self, targets: &TargetArgs, mode: Mode) -> anyhow::Result<Resolved> {
        let config = self.config.as_deref().map(Config::load).transpose()?;
        Ok(self.over(&config.unwrap_or_default(), targets, mode)?)
    }

    fn over(&self, config: &Config, targets: &TargetArgs, mode: Mode) -> Result<Resolved, Failure> {
        let file = &config.top.options;
        let (interval, window) = self.timing(config, mode)?;
        let heap =
            if matches!(mode, Mode::Run | Mode::Inspect) { HeapMode::On } else { HeapMode::Auto };
        let policy = policy(&[&self.policy, &file.policy], heap);
        let profile = if self.profile.is_empty() { &file.profile } else { &self.profile };
        let routes = if self.route.is_empty() { &file.route } else { &self.route };
        let (ruby_objects, capacity) =
            (self.ruby_objects || file.ruby_objects, Capacity::default());
        let settings = Settings {
            policy: policy.map_err(|problem| placed(config.places.get("labels"), problem))?,
            targets: if mode == Mode::Run {
                Vec::new()
            } else {
                self.targets(config, targets, heap)?
            },
            alone: None,
            exclusions: Arc::new(Exclusions {
                units: globs(&self.exclude_unit, &file.exclude_unit),
                comms: globs(&self.exclude_comm, &file.exclude_comm),
            }),
            interval,
            window,
            duration: self.duration.or(file.duration),
            syscalls: self.syscalls.or(file.syscalls).unwrap_or(SyscallMode::Timed),
            profile: Profiling {
                cpu: profile.contains(&Profile::Cpu),
                syscalls: profile.contains(&Profile::Syscalls),
            },
            trace: Tracing {
                selections: if self.trace.is_empty() { &file.trace } else { &self.trace }.clone(),
                each_call: false,
            },
            requests: self.requests || file.requests || !routes.is_empty() || ruby_objects,
            ruby_objects,
            routes: routes.clone(),
            // The other commands show their events as they come.
            compact: mode == Mode::Watch && (self.outputs.compact || file.outputs.compact),
            host_budget_percent: self.host_budget.or(file.host_budget).unwrap_or(20.0),
            capacity: Capacity {
                processes: self.max_processes.or(file.max_processes).unwrap_or(capacity.processes),
                blocks: self.max_blocks.or(file.max_blocks).unwrap_or(capacity.blocks),
            },
            debuginfod: self.debuginfod || file.debuginfod,
            evidence_file: self.record_evidence.clone().or_else(|| file.record_evidence.clone()),
            host_name: self.outputs.host_name.clone().or_else(|| file.outputs.host_name.clone()),
            experiment: Experiment {
                first_byte: self.experiment_first_byte,
                empty_probes: self.experiment_empty_probes,
                native_frames: self.experiment_native_frames,
                uprobes: self.experiment_uprobes,
            },
        };
        Ok(Resolved { outputs: outputs(&self.outputs, &file.outputs, mode, &settings)?, settings })
    }

    fn timing(&self, config: &Config, mode: Mode) -> Result<(Duration, Duration), Failure> {
        let file = &config.top.options;
        let (interval, window) =
            if matches!(mode, Mode::Watch | Mode::Inspect) { (10, 300) } else { (1, 30) };
        let interval = self.interval.or(file.interval).unwrap_or(Duration::from_secs(interval));
        let window = (self.window.or(file.window))
            .unwrap_or_else(|| Duration::from_secs(window).max(interval));
        if window >= interval {
            return Ok((interval, window));
        }
        let place = match (self.window, self.interval) {
            (None, _) => config.places.get("window"),
            (_, None) => config.places.get("interval"),
            _ => None,
        };
        let (window, interval) = (format_duration(window), format_duration(interval));
        let problem = format!("the window ({window}) is shorter than the interval ({interval})");
        Err(placed(place, problem).hint("give a longer --window, or a shorter --interval"))
    }

    /// Targets on the command line replace the file's.
    fn targets(
        &self,
        config: &Config,
        flags: &TargetArgs,
        heap: HeapMode,
    ) -> Result<Vec<Target>, Failure> {
        let none = PolicyArgs::default();
        let groups = if flags.selectors().is_empty() {
            let tables = config.targets.iter();
            let tables = tables.map(|table| (&table.targets, &table.policy, Some(&table.place)));
            tables.chain([(&config.top.targets, &none, None)]).collect()
        } else {
            vec![(flags, &none, None)]
        };

        let mut targets: Vec<Target> = Vec::new();
        for (args, own, place) in groups {
            for selector in args.selectors() {
                if targets.iter().any(|target| target.selector == selector) {
                    continue;
                }
                if targets.len() == MAX_TARGETS {
                    return Err(placed(place, format!("more than {MAX_TARGETS} targets"))
                        .hint("watch a cgroup that holds several of them, or --all"));
                }
                let policy = policy(&[&self.policy, own, &config.top.options.policy], heap);
                targets.push(Target { selector, policy: policy.map_err(|e| placed(place, e))? });
            }
        }
        if targets.is_empty() {
            return Err(Failure::usage("no target to watch").hint(
                "give --pid, --cgroup, --unit, --container, --namespace, --pod, --comm or --all",
            ));
        }
        // A process takes the settings of its first target, and `all` would hide those after it.
        targets.sort_by_key(|target| target.selector == Selector::All);
        Ok(targets)
    }
}

/// A flag leaves out more than the file does, and never less.
fn globs(flags: &[String], file: &[String]) -> Vec<WildMatch> {
    flags.iter().chain(file).map(|glob| WildMatch::new(glob)).collect()
}

fn placed(place: Option<&String>, problem: String) -> Failure {
    Failure::usage(place.map(|place| format!("{place}: ")).unwrap_or_default() + &problem)
}

/// Each setting comes from the first layer that has it.
fn policy(layers: &[&PolicyArgs], heap: HeapMode) -> Result<Arc<Policy>, String> {
    let labels: BTreeMap<_, _> = layers.iter().rev().flat_map(|args| args.label.clone()).collect();
    if labels.len() > MAX_LABELS {
        return Err(format!("a target has at most {MAX_LABELS} labels"));
    }
    Ok(Arc::new(Policy {
        heap: layers.iter().find_map(|args| args.heap).unwrap_or(heap),
        sample_bytes: layers.iter().find_map(|args| args.sample_bytes),
        budget_percent: layers.iter().find_map(|args| args.budget).unwrap_or(5.0),
        top: layers.iter().find_map(|args| args.top).unwrap_or(10) as usize,
        labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
    }))
}

fn outputs(
    flags: &OutputArgs,
    file: &OutputArgs,
    mode: Mode,
    settings: &Settings,
) -> Result<OutputSettings, Failure> {
    let mut destinations = Vec::new();
    for destination in if flags.output.is_empty() { &file.output } else { &flags.output } {
        if !destinations.contains(destination) {
            destinations.push(destination.clone());
        }
    }
    if destinations.is_empty() && matches!(mode, Mode::Watch | Mode::Inspect) {
        destinations.push(Destination::Stdout);
    }
    if mode == Mode::Top && destinations.contains(&Destination::Stdout) {
        return Err(Failure::usage("top draws on standard output, so events cannot go there")
            .hint("give --output a file"));
    }
    let text = match flags.format.or(file.format).unwrap_or(Format::Auto) {
        Format::Auto => io::stdout().is_terminal(),
        format => format == Format::Text,
    };
    let age = flags.retain_age.or(file.retain_age).unwrap_or(Duration::from_hours(7 * 24));
    Ok(OutputSettings {
        destinations,
        text: text.then_some(crate::view::text::render),
        queue_bytes: flags.queue_bytes.or(file.queue_bytes).unwrap_or(DEFAULT_QUEUE_BYTES) as usize,
        journal_events: flags.journal_events.or(file.journal_events).unwrap_or(JournalEvents::All),
        retention: Retention {
            age,
            findings_age: flags.retain_findings.or(file.retain_findings).unwrap_or(age).max(age),
            thins: settings.compact,
            bytes: flags.retain_bytes.or(file.retain_bytes).unwrap_or(1 << 30),
        },
        tls: TlsFiles {
            authorities: flags.tls_ca.clone().or_else(|| file.tls_ca.clone()),
            certificate: flags.tls_cert.clone().or_else(|| file.tls_cert.clone()),
            key: flags.tls_key.clone().or_else(|| file.tls_key.clone()),
        },
        listen: flags.listen.or(file.listen),
        interval: settings.interval,
        window: settings.window,
    })
}
