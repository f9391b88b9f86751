//! Loads the committed eBPF object, and attaches the probes that are always on.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData};
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use aya_obj::btf::BtfKind;
use bytemuck::Pod;
use profiler_common::Config;

use super::ring::Ring;
use super::sys::{self, Table};
use super::{offsets, return_probes, syscall_rules};
use crate::model::plan::ReturnProbes;
use crate::model::settings::{Capacity, Settings, SyscallMode};

static BYTES: &[u8] = aya::include_bytes_aligned!("../../probes/probes.o");

/// Holds 250 of the largest stacks.
const RING_BYTES: u32 = 8 << 20;
/// Where only probes with a budget send stacks.
const SMALL_RING_BYTES: u32 = 4 << 20;
const ENTRIES_PER_PROCESS: u32 = 8;
const MAX_SLOTS: u32 = 4096;
const MAX_CGROUPS: u32 = 65_536;
/// Those that are under way at once. Any more are reported as `EINPROGRESS`.
const MAX_CONNECTS: u32 = 8192;

/// In the order of attachment: a process must not be admitted before its end can be seen.
const TRACEPOINTS: [(&str, &str); 8] = [
    ("process_exit", "sched_process_exit"),
    ("process_exec", "sched_process_exec"),
    ("process_fork", "sched_process_fork"),
    ("task_rename", "task_rename"),
    ("cgroup_rmdir", "cgroup_rmdir"),
    ("cgroup_mkdir", "cgroup_mkdir"),
    ("cgroup_attach_task", "cgroup_attach_task"),
    ("sys_exit", "sys_exit"),
];

pub struct Object {
    pub return_probes: ReturnProbes,
    ring_bytes: u32,
    ebpf: Mutex<Ebpf>,
    maps: HashMap<String, Arc<OwnedFd>>,
}

impl Object {
    pub fn load(settings: &Settings) -> Result<Self> {
        // Each of these reads the kernel's BTF for itself, which is most of the time to start.
        let (offsets, btf, loader) = thread::scope(|scope| {
            let (offsets, btf) = (scope.spawn(offsets::read), scope.spawn(Btf::from_sys_fs));
            let loader = EbpfLoader::new();
            let (offsets, btf) =
                offsets.join().ok().zip(btf.join().ok()).expect("reading BTF does not panic");
            (offsets, btf, loader)
        });
        let btf = btf?;
        let uretprobe = btf.id_by_type_name_kind("__x64_sys_uretprobe", BtfKind::Func);
        let return_probes = return_probes::examine(uretprobe.is_ok());
        let config = Config {
            pid_namespace: fs::metadata("/proc/self/ns/pid")?.ino() as u32,
            count_syscalls: (settings.syscalls != SyscallMode::Off).into(),
            time_syscalls: (settings.syscalls == SyscallMode::Timed).into(),
            gate_syscalls: settings.may_slice_syscalls().into(),
            follow_requests: settings.requests.into(),
            profile_syscalls: settings.profile.syscalls.into(),
            empty_probes: settings.experiment.empty_probes.into(),
            ring_bytes: if settings.has_unbudgeted_probes() {
                RING_BYTES
            } else {
                SMALL_RING_BYTES
            },
            slots: slots(settings.capacity),
            has_uretprobe_syscall: uretprobe.is_ok().into(),
            trace: syscall_rules::config(&settings.trace),
            offsets: offsets?,
        };
        let mut ebpf = create_maps(loader, &config, settings.capacity)?;
        let maps = ebpf.maps().map(|(name, map)| {
            Ok((name.to_owned(), Arc::new(data(map)?.fd().as_fd().try_clone_to_owned()?)))
        });
        let maps: HashMap<_, _> = maps.collect::<Result<_>>()?;
        let has_entry_probe = config.time_syscalls | config.follow_requests | config.trace.is_on;
        if has_entry_probe != 0 {
            let rules = Table::open(maps["RULES"].clone())?;
            for (index, rule) in (0u32..).zip(syscall_rules::rules(&settings.trace)) {
                rules.insert(&index, &rule).context("cannot describe the syscalls")?;
            }
        }

        let optional = [
            (("sys_enter", "sys_enter"), has_entry_probe),
            (("sched_switch", "sched_switch"), config.follow_requests),
            (("socket_state", "inet_sock_set_state"), config.trace.is_on),
        ];
        let optional = optional.into_iter().filter(|(_, wanted)| *wanted != 0).map(|(it, _)| it);
        for (name, tracepoint) in TRACEPOINTS.into_iter().chain(optional) {
            let program: &mut BtfTracePoint = program(&mut ebpf, name)?;
            explain(name, program.load(tracepoint, &btf))?;
            if name != "sys_exit" || !settings.may_slice_syscalls() {
                explain(name, program.attach())?;
            }
        }
        let victim: &mut RawTracePoint = program(&mut ebpf, "mark_victim")?;
        explain("mark_victim", victim.load().and_then(|()| victim.attach("mark_victim")))?;
        explain("seed", program::<Iter>(&mut ebpf, "seed")?.load("task", &btf))?;
        Ok(Self { return_probes, ring_bytes: config.ring_bytes, ebpf: Mutex::new(ebpf), maps })
    }

    pub fn ebpf(&self) -> MutexGuard<'_, Ebpf> {
        self.ebpf.lock().expect("no thread panics with the object")
    }

    pub fn table<K: Pod, V: Pod>(&self, name: &str) -> Result<Table<K, V>> {
        let fd = self.maps.get(name).with_context(|| format!("the probes have no map {name}"))?;
        Table::open(fd.clone()).with_context(|| format!("cannot open map {name}"))
    }

    pub fn ring(&self) -> Result<Ring> {
        Ring::open(self.maps["RECORDS"].clone(), self.ring_bytes as usize)
            .context("cannot map the ring")
    }

    pub fn map_fds(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        self.maps.values()
    }

    /// Loads a uprobe program with an attach type, which aya cannot, against the same maps.
    pub fn load_for_link(&self, name: &str, attach_type: u32) -> Result<OwnedFd> {
        let mut object = aya_obj::Object::parse(BYTES)?;
        let maps = std::mem::take(&mut object.maps);
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        let maps = maps.iter().map(|(name, map)| (name.as_str(), self.maps[name].as_raw_fd(), map));
        object.relocate_maps(maps, &sections)?;
        object.relocate_calls(&sections)?;
        let function = &object.functions[&object.programs[name].function_key()];
        // A callback needs its type described. aya has given the kernel the object's BTF already.
        let btf = self.ebpf().program("sys_exit").and_then(|it| it.info().ok()?.btf_id());
        let btf = sys::open_btf(btf.context("the probes have no BTF")?)?;
        sys::load_uprobe(name, function, btf.as_fd(), &object.license, attach_type)
            .with_context(|| format!("cannot load probe {name}"))
    }
}

/// Slots take their memory whether they are used or not.
pub fn slots(capacity: Capacity) -> u32 {
    capacity.processes.next_power_of_two().min(MAX_SLOTS)
}

fn create_maps(loader: EbpfLoader<'_>, config: &Config, capacity: Capacity) -> Result<Ebpf> {
    let verbose = tracing::enabled!(tracing::Level::DEBUG);
    let log_level = if verbose { u8::MAX } else { 0 };
    // It must not outlive what it borrows here.
    let mut loader = loader;
    loader
        .btf(None)
        .verifier_log_level(VerifierLogLevel::default())
        .override_global("CONFIG", bytemuck::bytes_of(config), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("RECORDS", config.ring_bytes)
        .map_max_entries("THREAD_SLOTS", config.slots)
        .map_max_entries("TALLY_SLOTS", 2 * config.slots)
        .map_max_entries("BLOCKS", capacity.blocks)
        .map_max_entries("CONNECTS", MAX_CONNECTS)
        .map_max_entries("CGROUPS", MAX_CGROUPS);
    for name in ["THREADS", "EVEN_TALLIES", "ODD_TALLIES"] {
        loader.map_max_entries(name, capacity.processes.saturating_mul(ENTRIES_PER_PROCESS));
    }
    for name in ["PROCESSES", "SUSPECTS", "HEAP_PLANS", "SCRIPTS", "PROFILES", "SERVERS"] {
        // One more, for memtide's own entry.
        loader.map_max_entries(name, capacity.processes.saturating_add(1));
    }
    loader.load(BYTES).context("cannot create the probes' maps")
}

fn data(map: &Map) -> Result<&MapData> {
    match map {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::PerCpuArray(data)
        | Map::RingBuf(data) => Ok(data),
        _ => bail!("the probes have a map of an unexpected type"),
    }
}

pub fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf.program_mut(name).with_context(|| format!("there is no probe {name}"))?.try_into()?)
}

/// Keeps the verifier's log, which runs to thousands of lines, for `--verbose`.
pub fn explain<T>(name: &str, outcome: Result<T, ProgramError>) -> Result<T> {
    outcome.map_err(|error| match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            tracing::debug!("the verifier's log for {name}:\n{verifier_log}");
            anyhow!(io_error).context(format!("the kernel refused probe {name}"))
        }
        other => anyhow!(other).context(format!("cannot attach probe {name}")),
    })
}
