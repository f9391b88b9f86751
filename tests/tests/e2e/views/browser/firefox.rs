//! Headless Firefox with no network, driven through Marionette.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use memtide_tests::*;
use serde_json::json;

use super::Browser;

const MARIONETTE: &str = "127.0.0.1:2828";

pub struct Firefox {
    child: Child,
    socket: BufReader<TcpStream>,
    _profile: TempDir,
}

/// Moves the calling thread into a network namespace that has only loopback.
fn launch(profile: &Path) -> (Child, TcpStream) {
    // SAFETY: only the thread's network changes, and no descriptor.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    output_of(Command::new(require::program("ip")).args(["link", "set", "lo", "up"]));
    let mut command = Command::new(require::program("firefox-esr"));
    command
        .args(["--headless", "--marionette", "--remote-allow-system-access", "--profile"])
        .arg(profile);
    command.env("HOME", profile).env("TMPDIR", profile).stdout(Stdio::null()).stderr(Stdio::null());
    let (child, mut socket) = (command.process_group(0).spawn().unwrap(), None);
    wait_until("Firefox listens", || {
        socket = TcpStream::connect(MARIONETTE).ok();
        socket.is_some()
    });
    (child, socket.unwrap())
}

impl Firefox {
    pub fn open(page: &Path) -> Self {
        require::root();
        let profile = scratch();
        let (child, socket) =
            thread::scope(|scope| scope.spawn(|| launch(profile.path())).join().unwrap());
        socket.set_read_timeout(Some(2 * DEADLINE)).unwrap();
        let mut browser = Self { child, socket: BufReader::new(socket), _profile: profile };
        browser.receive();
        browser.call("WebDriver:NewSession", json!({}));
        browser.call("WebDriver:Navigate", json!({"url": format!("file://{}", page.display())}));
        browser
    }

    /// A message is its length, a colon, and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.socket.read_until(b':', &mut length).expect("Firefox does not answer");
        assert_eq!(length.pop(), Some(b':'), "Firefox has ended");
        let mut json = vec![0; str::from_utf8(&length).unwrap().parse().unwrap()];
        self.socket.read_exact(&mut json).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    #[track_caller]
    fn call(&mut self, command: &str, parameters: Value) -> Value {
        let request = json!([0, 1, command, parameters]).to_string();
        write!(self.socket.get_ref(), "{}:{request}", request.len()).unwrap();
        let mut answer = self.receive();
        assert!(answer[2].is_null(), "{request}: {answer}");
        answer[3]["value"].take()
    }

    fn act(&mut self, source: Value) {
        self.call("WebDriver:PerformActions", json!({"actions": [source]}));
    }

    fn point(&mut self, kind: &str, [x, y]: [i64; 2]) {
        let actions = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.act(json!({"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions}));
    }

    /// Runs a script in Firefox's own window.
    fn configure(&mut self, script: &str) {
        self.call("Marionette:SetContext", json!({"value": "chrome"}));
        self.call("WebDriver:ExecuteScript", json!({"script": script, "args": []}));
        self.call("Marionette:SetContext", json!({"value": "content"}));
    }
}

impl Browser for Firefox {
    #[track_caller]
    fn evaluate(&mut self, expression: &str) -> Value {
        self.call(
            "WebDriver:ExecuteScript",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    fn click_at(&mut self, point: [i64; 2]) {
        self.point("mouse", point);
    }

    fn tap_at(&mut self, point: [i64; 2]) {
        self.point("touch", point);
    }

    fn press(&mut self, key: &str) {
        let value = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e007}",
            "Home" => "\u{e011}",
            "ArrowRight" => "\u{e014}",
            letter => letter,
        };
        let actions = ["keyDown", "keyUp"].map(|step| json!({"type": step, "value": value}));
        self.act(json!({"type": "key", "id": "keys", "actions": actions}));
    }

    /// Its window cannot be as narrow as a phone, but the page's part of it can.
    fn set_width(&mut self, pixels: u32) {
        self.configure(&format!("gBrowser.selectedBrowser.style.maxWidth = '{pixels}px'"));
    }

    fn prefer_dark(&mut self) {
        self.configure(
            "Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', 0)",
        );
    }
}

impl Drop for Firefox {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.child);
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
        let _ = self.child.wait();
    }
}
