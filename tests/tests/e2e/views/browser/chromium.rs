//! Headless Chromium with no network, driven through its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use memtide_tests::*;
use serde_json::json;

use super::Browser;

/// Chromium reads commands on descriptor 3 and answers on 4. A new network namespace has no route.
const LAUNCH: &str = r#"exec unshare --net "$@" 3<&0 4>&0 </dev/null"#;
const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --window-size=1200,900";

pub struct Chromium {
    child: Child,
    pipe: BufReader<UnixStream>,
    session: Value,
    calls: u64,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Chromium {
    pub fn open(page: &Path) -> Self {
        // Root may make the namespace, and Chromium refuses to start as root in its sandbox.
        require::root();
        let (profile, (ours, theirs)) = (scratch(), UnixStream::pair().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH, "sh"]).arg(require::program("chromium")).arg("--no-sandbox");
        command
            .args(FLAGS.split_whitespace())
            .arg(format!("--user-data-dir={}", profile.path().display()));
        command
            .stdin(std::os::fd::OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = command.env("TMPDIR", profile.path()).process_group(0).spawn().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        let (pipe, session) = (BufReader::new(ours), Value::Null);
        let mut browser =
            Self { child, pipe, session, calls: 0, events: Vec::new(), _profile: profile };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].clone();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        browser.wait_until("location.protocol == 'file:' && document.readyState == 'complete'");
        browser
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.pipe.get_ref().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).expect("Chromium does not answer");
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Every exception, line on the console, and request beyond the page itself.
    pub fn complaints(&mut self) -> Vec<Value> {
        self.evaluate("0");
        let complains = |event: &&Value| match event.text("method") {
            "Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded" => true,
            "Network.requestWillBeSent" => {
                let params = &event["params"];
                params["type"] != "Document" && params["request"]["url"] != "data:,"
            }
            _ => false,
        };
        self.events.iter().filter(complains).cloned().collect()
    }
}

impl Browser for Chromium {
    #[track_caller]
    fn evaluate(&mut self, expression: &str) -> Value {
        let answer =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    fn click_at(&mut self, [x, y]: [i64; 2]) {
        for step in ["mouseMoved", "mousePressed", "mouseReleased"] {
            let event = json!({"type": step, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn tap_at(&mut self, [x, y]: [i64; 2]) {
        self.call("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
        for (step, points) in [("touchStart", json!([{"x": x, "y": y}])), ("touchEnd", json!([]))] {
            self.call("Input.dispatchTouchEvent", json!({"type": step, "touchPoints": points}));
        }
    }

    fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Home" => (36, ""),
            "ArrowRight" => (39, ""),
            letter => (0, letter),
        };
        for step in ["keyDown", "keyUp"] {
            let event =
                json!({"type": step, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    fn set_width(&mut self, pixels: u32) {
        let metrics =
            json!({"width": pixels, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn prefer_dark(&mut self) {
        let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
        self.call("Emulation.setEmulatedMedia", dark);
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.child);
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
        let _ = self.child.wait();
    }
}
