//! Puts names to a stack, and finds the application's own code in it.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::symbolizer::{Name, shorten_path};
use super::unwind::{RawStack, Spot};
use crate::model::frame::{Blame, Frame, Language, NamedStack, Purpose, ScriptLine};
use crate::model::ids::CulpritId;
use crate::runtime::plumbing::{self, Code};

/// A call into a library is seldom this deep, and a request in a framework nearly always is.
const LAUNCHER_DEPTH: usize = 12;

impl RawStack {
    /// Whether the symbolizer has answered for every frame.
    pub fn is_named(&self) -> bool {
        self.spots.iter().all(|spot| match spot {
            Spot::InFile(module, offset) => {
                module.names.borrow().get(offset).is_some_and(Option::is_some)
            }
            Spot::Anonymous(_) | Spot::Script(_) => true,
        })
    }

    /// Whether PHP called the function at the top. It maps its largest blocks itself.
    fn is_phps(&self) -> bool {
        let Some(Spot::InFile(module, _)) = self.spots.get(1) else { return false };
        module.interpreter().is_some_and(|kind| kind.language == Language::Php)
    }

    /// A frame that has no name yet keeps its module and offset.
    pub fn named(&self) -> NamedStack {
        let is_script = self.has_lines();
        let (mut frames, mut own) = (Vec::new(), Vec::new());
        for spot in &self.spots {
            // In a stripped interpreter, these would only push the script's lines out of sight.
            let is_internal = is_script
                && matches!(spot, Spot::InFile(module, _) if module.interpreter().is_some());
            for frame in
                frames_at(spot).into_iter().filter(|frame| !is_internal || frame.function.is_some())
            {
                own.extend(is_own_code(spot, &frame, is_script).then_some(frames.len()));
                frames.push(frame);
            }
        }
        let code: Vec<Code<'_>> = frames.iter().map(code).collect();
        let own: Vec<&Frame> = own.into_iter().map(|index| &frames[index]).collect();
        let in_library = frames.iter().find(|frame| {
            (frame.language.is_some() && frame.file.is_some()) || self::code(frame).is_go_library()
        });
        let allocating = own.first().copied().or(in_library).or(frames.first());
        let blamed = blamed(&own);
        let innermost = own.get(blamed).copied().or(allocating);
        let location = innermost.map(Frame::describe).unwrap_or_default();
        let allocated_at = allocating.map(Frame::describe).filter(|_| blamed > 0);
        let called_from = innermost
            .filter(|frame| frame.language.is_none())
            .and_then(|_| calling_script(&own))
            .map(Frame::describe);

        // One line reached by many paths is one leak. A native one's caller is part of the key,
        // because that line may be in a wrapper that memtide does not know, or in a library.
        let is_own_call = |frame: &Frame| blamed > 0 && !self::code(frame).is_packaged();
        let may_be_wrapper = innermost
            .is_some_and(|it| it.language.is_none() && !self::code(it).is_go() && !is_own_call(it));
        let caller = own.get(blamed + 1).filter(|_| may_be_wrapper);
        let mut hasher = DefaultHasher::new();
        (
            innermost.map(|frame| match &frame.function {
                // All the calls within a library's function make one thing for its caller.
                Some(function) if self::code(frame).is_packaged() && frame.language.is_none() => {
                    function
                }
                _ => &location,
            }),
            innermost.map(|frame| &frame.file),
            caller.map(|caller| caller.function.as_ref().ok_or(caller.offset)),
        )
            .hash(&mut hasher);
        let purpose = match (self.purpose, plumbing::maps_for_allocator(&code)) {
            (Purpose::Plain, true) => Purpose::Allocator,
            (Purpose::OneBlock, false) if !self.is_phps() => Purpose::Plain,
            (known, _) => known,
        };
        let blame = Blame { culprit: CulpritId(hasher.finish()), purpose, is_script };
        NamedStack { frames, truncated: self.truncated, location, allocated_at, called_from, blame }
    }
}

/// Which of the frames outside the allocator is to blame, innermost first.
///
/// What a library allocates is its caller's to give back, so that is the application's innermost
/// frame. One without a name tells less than the library's function that it called.
fn blamed(frames: &[&Frame]) -> usize {
    let packaged = frames.iter().take_while(|frame| is_librarys(frame, frames)).count();
    let (library, application) = frames.split_at(packaged);
    // A program that only starts a server's loop has not asked for what is allocated deep inside.
    let only_launches = library.len() >= LAUNCHER_DEPTH
        && application.iter().all(|frame| frame.function.as_deref().is_none_or(is_entry));
    let is_launcher = |frame: &&Frame| {
        frame.language.is_some() && frame.file.as_deref().is_some_and(|it| it.contains("/bin/"))
    };
    match application.first() {
        Some(frame) if frame.function.is_some() && !only_launches && !is_launcher(frame) => {
            packaged
        }
        Some(frame) if frame.language.is_none() && !only_launches => {
            library.iter().rposition(|frame| frame.function.is_some()).unwrap_or(packaged)
        }
        // The application is a package itself.
        _ => library.iter().position(|frame| frame.function.is_some()).unwrap_or(0),
    }
}

/// The application's innermost line of script, or else a package's.
fn calling_script<'a>(frames: &[&'a Frame]) -> Option<&'a Frame> {
    let mut lines = frames.iter().copied().filter(|frame| frame.language.is_some());
    lines.clone().find(|frame| !code(frame).is_packaged()).or_else(|| lines.next())
}

fn is_librarys(frame: &Frame, stack: &[&Frame]) -> bool {
    fn folder(path: &Option<String>) -> Option<&str> {
        Some(path.as_deref()?.rsplit_once('/')?.0)
    }
    let Some(main_script) = stack.iter().rfind(|it| it.language.is_some()) else {
        return code(frame).is_packaged();
    };
    // A package may be installed anywhere, and has its scripts beside its extensions.
    let is_beside_extension = |own| {
        folder(&main_script.file) != Some(own)
            && stack.iter().any(|it| folder(&it.module) == Some(own) && code(it).is_packaged())
    };
    code(frame).is_packaged()
        || match frame.language {
            Some(_) => folder(&frame.file).is_some_and(is_beside_extension),
            None => frame.function.is_none(),
        }
}

fn is_entry(function: &str) -> bool {
    ["main", "main.main", "_start", "<module>", "<main>", "<top (required)>", "{main}"]
        .contains(&function)
}

fn is_own_code(spot: &Spot, frame: &Frame, is_script: bool) -> bool {
    match spot {
        Spot::Script(_) => {
            frame.file.as_deref().is_some_and(|file| !plumbing::is_script_library(file))
        }
        Spot::InFile(module, _)
            if is_script
                && (module.interpreter().is_some()
                    || module.has_v8()
                    || plumbing::is_script_library(&module.path)) =>
        {
            false
        }
        Spot::Anonymous(_) if is_script => false,
        _ => !code(frame).is_plumbing(),
    }
}

fn frames_at(spot: &Spot) -> Vec<Frame> {
    let (module, offset) = match spot {
        Spot::InFile(module, offset) => (module, offset),
        Spot::Anonymous(address) => return vec![Frame { offset: address.0, ..Frame::default() }],
        Spot::Script(spot) => {
            let (function, file, line) = match spot.line.clone() {
                Some(ScriptLine { function, file, line }) => (Some(function), Some(file), line),
                None => Default::default(),
            };
            return vec![Frame {
                function,
                file,
                line,
                language: Some(spot.language),
                ..Frame::default()
            }];
        }
    };
    let names = module
        .names
        .borrow()
        .get(offset)
        .cloned()
        .flatten()
        .unwrap_or_else(|| [Name::default()].into());
    let frame = |(index, name): (usize, &Name)| Frame {
        function: name.function.clone(),
        file: name.file.clone(),
        line: name.line,
        module: Some(shorten_path(&module.path)),
        offset: offset.0,
        inlined: index + 1 < names.len(),
        language: None,
    };
    names.iter().enumerate().map(frame).collect()
}

fn code(frame: &Frame) -> Code<'_> {
    Code {
        // A script may well have a function of its own called `free`.
        function: frame.function.as_deref().filter(|_| frame.language.is_none()),
        file: frame.file.as_deref(),
        module: frame.module.as_deref(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libxml2.so.2";

    fn native(function: &str, module: &str) -> Frame {
        let function = Some(function.to_owned()).filter(|name| !name.is_empty());
        Frame { function, module: Some(module.into()), ..Frame::default() }
    }

    fn python(function: &str, file: &str) -> Frame {
        let language = Some(crate::model::frame::Language::Python);
        Frame {
            function: Some(function.into()),
            file: Some(file.into()),
            language,
            ..Frame::default()
        }
    }

    fn index(frames: &[Frame]) -> usize {
        blamed(&frames.iter().collect::<Vec<_>>())
    }

    #[test]
    fn the_application_is_blamed_for_what_a_library_made_for_it_unless_it_has_no_names() {
        let inside =
            [native("", LIBRARY), native("xmlNewNode", LIBRARY), native("xmlParse", LIBRARY)];
        let called_by = |function| [&inside[..], &[native(function, "/usr/bin/shop")]].concat();
        assert_eq!(
            [called_by("load"), called_by("main"), called_by("")].map(|it| index(&it)),
            [3, 3, 2]
        );
        assert_eq!(index(&inside), 1);
        assert_eq!(index(&[native("", "/usr/bin/shop"), native("main", "/usr/bin/shop")]), 0);
        assert_eq!(
            index(&[native("grow", "/srv/shop/plugin.so"), native("main", "/usr/bin/shop")]),
            0
        );
    }

    #[test]
    fn a_package_is_known_by_its_extension_wherever_it_is_installed() {
        let extension = native("decode", "/srv/deps/codec/_fast.cpython-312-x86_64-linux-gnu.so");
        let caller = python("load", "/srv/shop/views.py");
        let wrapper = python("loads", "/srv/deps/codec/__init__.py");
        assert_eq!(index(&[extension, wrapper, caller.clone()]), 2);
        assert_eq!(index(&[native("", "/srv/shop/own.so"), caller.clone()]), 1);
        assert_eq!(index(&[native("pack", "/srv/shop/own.so"), caller]), 0);
    }

    #[test]
    fn a_script_that_only_starts_a_framework_is_not_blamed() {
        let framework =
            vec![python("handle", "/venv/lib/python3.11/site-packages/web/core.py"); 20];
        let under = |depth: usize, function, file| {
            index(&[&framework[..depth], &[python(function, file)]].concat())
        };
        assert_eq!(under(20, "checkout", "/srv/shop/views.py"), 20);
        assert_eq!(under(3, "<module>", "/srv/shop/job.py"), 3);
        assert_eq!(under(20, "<module>", "/srv/shop/manage.py"), 0);
        assert_eq!(under(3, "<module>", "/venv/bin/gunicorn"), 0);
    }
}
