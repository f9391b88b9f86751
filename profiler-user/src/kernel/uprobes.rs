//! Attaches uprobes to one process, in the best way that the kernel has.

use std::ffi::CString;
use std::fs::File;
use std::num::{NonZeroI32, NonZeroU32};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use profiler_common::{Cookie, action};

use super::object::{self, Object};
use super::sys::{self, ATTACH_UPROBE_MULTI, ATTACH_UPROBE_SESSION, UprobeLink};
use crate::model::ids::ProcessId;
use crate::model::plan::{Action, Placement, ReturnProbes, Subject};
use crate::model::settings::UprobeKind;

/// Detaches its probes when dropped, which takes tens of milliseconds.
pub struct Link {
    pub hot: bool,
    _handle: Box<dyn Send>,
}

pub struct Uprobes {
    object: Arc<Object>,
    /// The entry and return programs for multi-uprobe links.
    multi: Option<[OwnedFd; 2]>,
    session: Option<OwnedFd>,
}

impl Uprobes {
    pub fn load(object: Arc<Object>, wanted: Option<UprobeKind>) -> Result<Self> {
        let load = |name, kind, attach_type| {
            let allowed = wanted.is_none_or(|wanted| wanted >= kind);
            let program = allowed.then(|| object.load_for_link(name, attach_type))?;
            let program = program.inspect_err(|error| tracing::debug!("{error:#}")).ok()?;
            links_work(&program, attach_type).then_some(program)
        };
        let multi = |name| load(name, UprobeKind::Multi, ATTACH_UPROBE_MULTI);
        let multi = multi("heap_entry").and_then(|entry| Some([entry, multi("heap_return")?]));
        let session = load("heap_session", UprobeKind::Session, ATTACH_UPROBE_SESSION);
        let uprobes = Self { object, multi, session };
        if let Some(wanted) = wanted.filter(|&wanted| wanted != uprobes.kind()) {
            bail!("this kernel has no {wanted:?} uprobes");
        }
        Ok(uprobes)
    }

    pub fn return_probes(&self) -> ReturnProbes {
        self.object.return_probes
    }

    pub fn kind(&self) -> UprobeKind {
        match (&self.session, &self.multi) {
            (Some(_), _) => UprobeKind::Session,
            (None, Some(_)) => UprobeKind::Multi,
            (None, None) => UprobeKind::Perf,
        }
    }

    /// Attaches in the order given, and hands over each link as it is made, until `keep` says no.
    pub fn attach(
        &self,
        subject: Subject,
        file: &File,
        placements: &[Placement],
        use_sessions: bool,
        keep: &mut dyn FnMut(Link) -> bool,
    ) -> Result<()> {
        // The open file, whatever has since become of its name.
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        // A link takes only a process's main thread, and that may have ended.
        let Some([entry, on_return]) =
            self.multi.as_ref().filter(|_| subject.thread == subject.pid)
        else {
            return self.attach_each(subject, &path, placements, keep);
        };
        let path = CString::new(path)?;
        let pid = NonZeroI32::new(subject.pid.0 as i32).context("PID 0 is no process")?;
        let mut link =
            |program: &OwnedFd, attach_type, on_return, chosen: fn(&Placement) -> bool| {
                let chosen = placements.iter().filter(|placement| chosen(placement));
                let probes: Vec<_> = chosen
                    .map(|at| [at.offset.0, semaphore(at), cookie(subject.process, at)])
                    .collect();
                if !probes.is_empty() {
                    let link =
                        UprobeLink { attach_type, path: &path, probes: &probes, on_return, pid };
                    keep(Link {
                        hot: true,
                        _handle: Box::new(sys::link_uprobes(program.as_fd(), &link)?),
                    });
                }
                anyhow::Ok(())
            };
        // The kernel redirects a function's return in every probed process once any process has a
        // session there. So a function that may throw must never be part of one.
        if let Some(session) = self.session.as_ref().filter(|_| use_sessions) {
            link(entry, ATTACH_UPROBE_MULTI, false, |it| !it.return_probe)?;
            return link(session, ATTACH_UPROBE_SESSION, false, |it| it.return_probe);
        }
        link(on_return, ATTACH_UPROBE_MULTI, true, |it| it.return_probe)?;
        link(entry, ATTACH_UPROBE_MULTI, false, |_| true)
    }

    fn attach_each(
        &self,
        subject: Subject,
        path: &str,
        placements: &[Placement],
        keep: &mut dyn FnMut(Link) -> bool,
    ) -> Result<()> {
        let thread = NonZeroU32::new(subject.thread.0).context("PID 0 is no process")?;
        for placement in placements {
            // The return first, so that no call is seen to begin and never seen to end.
            for name in
                placement.return_probe.then_some("heap_return").into_iter().chain(["heap_entry"])
            {
                let cookie = Some(cookie(subject.process, placement));
                let point = UProbeAttachPoint { location: placement.offset.0.into(), cookie };
                let link = {
                    let mut ebpf = self.object.ebpf();
                    let program: &mut UProbe = object::program(&mut ebpf, name)?;
                    if program.fd().is_err() {
                        object::explain(name, program.load())?;
                    }
                    let id = program.attach(point, path, UProbeScope::OneProcess(thread))?;
                    program.take_link(id)?
                };
                if !keep(Link { hot: placement.hot, _handle: Box::new(link) }) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Whether this kind of link exists and filters by process. The first kernels that had it
/// filtered by thread, and the fix for that also began to refuse a negative PID.
///
/// Neither try attaches anything, since `/` is no regular file.
fn links_work(program: &OwnedFd, attach_type: u32) -> bool {
    let errno_for = |pid| {
        let pid = NonZeroI32::new(pid)?;
        let link = UprobeLink { attach_type, path: c"/", probes: &[[0; 3]], on_return: false, pid };
        sys::link_uprobes(program.as_fd(), &link).err()?.raw_os_error()
    };
    errno_for(std::process::id() as i32) == Some(libc::EBADF) && errno_for(-1) == Some(libc::EINVAL)
}

fn semaphore(placement: &Placement) -> u64 {
    if let Action::CreateObject { semaphore } = placement.action { semaphore.0 } else { 0 }
}

fn cookie(process: ProcessId, placement: &Placement) -> u64 {
    let action = match placement.action {
        Action::Malloc => action::MALLOC,
        Action::Allocate => action::ALLOCATE,
        Action::AllocateArray => action::ALLOCATE_ARRAY,
        Action::AllocateInto => action::ALLOCATE_INTO,
        Action::Reallocate => action::REALLOCATE,
        Action::ReallocateArray => action::REALLOCATE_ARRAY,
        Action::Duplicate => action::DUPLICATE,
        Action::Release => action::RELEASE,
        Action::OwnRelease => action::OWN_RELEASE,
        Action::Exit => action::EXIT,
        Action::TakeSlot => action::TAKE_SLOT,
        Action::TakeSpan => action::TAKE_SPAN,
        Action::CreateObject { .. } => action::CREATE_OBJECT,
    };
    let [first, second] = placement.arguments;
    bytemuck::cast(Cookie {
        process: process.0,
        action,
        function: placement.function,
        registers: first.0 | second.0 << 4,
        flags: if placement.stepped { Cookie::STEPPED } else { 0 },
    })
}
