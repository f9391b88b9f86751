//! The samples of `--profile` and the times of `--trace`, summed by stack and by line.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::event::{Frame, Profile, ProfileSource, Traced};
use crate::view::calls;
use crate::view::words::{self, escaped};

/// Of each measure. Any other stack or line is summed under one name.
const MAX_ENTRIES: usize = 20_000;
const OTHER: &str = "[other stacks]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// Nanoseconds on a CPU.
    Cpu,
    /// Calls.
    Syscalls,
    /// Nanoseconds in traced calls, less those spent waiting for work.
    Blocked,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Stack {
    comm: String,
    /// Indexes into the frames, innermost first.
    frames: Vec<usize>,
    /// Any syscall, with its subject if it was traced.
    call: Option<String>,
}

#[derive(Clone, Default)]
pub struct Samples {
    stacks: BTreeMap<Stack, u64>,
    frames: Vec<Frame>,
    indexes: HashMap<Frame, usize>,
    /// By location and syscall.
    pub lines: BTreeMap<(String, Option<String>), u64>,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Profiles(BTreeMap<Measure, Samples>);

#[derive(Clone, Copy, Default)]
pub struct FunctionShare {
    /// With the function innermost.
    pub own: u64,
    pub total: u64,
}

impl Profiles {
    pub fn observe(&mut self, profile: &Profile) {
        let Profile { process, stack, location, syscall, .. } = profile;
        let measure = match profile.source {
            ProfileSource::Cpu => Measure::Cpu,
            ProfileSource::Syscalls => Measure::Syscalls,
        };
        let samples = self.0.entry(measure).or_default();
        let weight = profile.estimated_ns.or(profile.estimated_calls).unwrap_or(profile.samples);
        samples.add_stack(&process.comm, stack, location.as_deref(), syscall.clone(), weight);
        let line = (location.clone().unwrap_or_else(|| OTHER.to_owned()), syscall.clone());
        let has_room = samples.lines.len() < MAX_ENTRIES || samples.lines.contains_key(&line);
        let line = if has_room { line } else { (OTHER.to_owned(), None) };
        super::add(samples.lines.entry(line).or_default(), weight);
        super::add(&mut samples.count, profile.samples);
    }

    pub fn observe_call(&mut self, call: &Traced) {
        let work_ns = call.total_ns.unwrap_or(0).saturating_sub(call.idle_ns.unwrap_or(0));
        if work_ns > 0 {
            let subject = calls::subject(&call.subject).map(|it| format!(" {it}"));
            let name = Some(call.syscall.clone() + &subject.unwrap_or_default());
            let samples = self.0.entry(Measure::Blocked).or_default();
            samples.add_stack(
                &call.process.comm,
                &call.stack,
                call.location.as_deref(),
                name,
                work_ns,
            );
        }
    }

    pub fn of(&self, measure: Measure) -> Option<&Samples> {
        self.0.get(&measure)
    }
}

fn stand_in(name: &str) -> Frame {
    Frame { function: Some(name.to_owned()), ..Frame::default() }
}

impl Samples {
    fn add_stack(
        &mut self,
        comm: &str,
        frames: &[Frame],
        location: Option<&str>,
        call: Option<String>,
        weight: u64,
    ) {
        // The innermost frames of a syscall are wrappers in libraries, which say nothing useful.
        let first = words::location_index(frames, location).filter(|_| call.is_some()).unwrap_or(0);
        let is_full = self.stacks.len() >= MAX_ENTRIES;
        let frames: Option<_> =
            frames[first..].iter().map(|it| self.index_of(it, !is_full)).collect();
        let stack = frames.map(|frames| Stack { comm: comm.to_owned(), frames, call });
        let stack = stack.filter(|it| !is_full || self.stacks.contains_key(it));
        let other = || Stack { comm: OTHER.to_owned(), frames: Vec::new(), call: None };
        super::add(self.stacks.entry(stack.unwrap_or_else(other)).or_default(), weight);
    }

    /// The instructions of a line are one frame.
    fn index_of(&mut self, frame: &Frame, may_add: bool) -> Option<usize> {
        let offset = frame.offset.clone().filter(|_| frame.function.is_none());
        let frame = Frame { offset, ..frame.clone() };
        if may_add && !self.indexes.contains_key(&frame) {
            self.indexes.insert(frame.clone(), self.frames.len());
            self.frames.push(frame.clone());
        }
        self.indexes.get(&frame).copied()
    }

    /// Each one's program, its frames from the innermost out, its call and its weight.
    pub fn stacks(&self) -> impl Iterator<Item = (&str, Vec<Frame>, Option<&str>, u64)> {
        self.stacks.iter().map(|(Stack { comm, frames, call }, &weight)| {
            let mut frames: Vec<Frame> = frames.iter().map(|&it| self.frames[it].clone()).collect();
            frames.extend(frames.is_empty().then(|| stand_in(OTHER)));
            (comm.as_str(), frames, call.as_deref(), weight)
        })
    }

    /// The program, then its functions from the outermost in, and then any syscall.
    pub fn paths(&self) -> BTreeMap<Vec<String>, u64> {
        let mut paths = BTreeMap::new();
        for (comm, frames, call, weight) in self.stacks() {
            let mut path = vec![escaped(comm).into_owned()];
            path.extend(frames.iter().rev().map(words::function));
            path.extend(call.map(|name| escaped(name).into_owned()));
            super::add(paths.entry(path).or_default(), weight);
        }
        paths
    }

    pub fn weight(&self) -> u64 {
        super::sum(self.stacks.values().copied())
    }

    /// A function that calls itself counts once in its total.
    pub fn functions(&self) -> BTreeMap<String, FunctionShare> {
        let mut shares = BTreeMap::<String, FunctionShare>::new();
        for (_, frames, _, weight) in self.stacks() {
            super::add(&mut shares.entry(words::function(&frames[0])).or_default().own, weight);
            for function in frames.iter().map(words::function).collect::<BTreeSet<_>>() {
                super::add(&mut shares.entry(function).or_default().total, weight);
            }
        }
        shares
    }
}
