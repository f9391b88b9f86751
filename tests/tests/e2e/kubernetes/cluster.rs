//! A real cluster of one node, in namespaces and cgroups of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use memtide_tests::*;

use crate::support::shell;

pub struct Cluster {
    node: Process,
    _cgroups: NodeCgroups,
    folder: TempDir,
}

impl Cluster {
    /// Each program becomes the image of that name, beside memtide's own.
    pub fn start(images: &[(&str, &Path)]) -> Self {
        require::root();
        let folder = scratch();
        let pause = Workload::new("pause.c").build();
        for (name, program) in images.iter().chain(&[("localhost/pause:1", &*pause)]) {
            pack(name, program, folder.path());
        }
        fs::copy(memtides_image(), folder.path().join("memtide.tar")).unwrap();

        let cgroups = NodeCgroups::new(folder.path());
        let script = r#"for cgroup in $CGROUPS; do echo $$ >$cgroup/cgroup.procs; done
            exec unshare --pid --kill-child --mount-proc --net --uts --ipc --cgroup "$0" "$@""#;
        let mut node = shell(script);
        node.env(
            "CGROUPS",
            cgroups.0.iter().map(|it| format!("{} ", it.display())).collect::<String>(),
        );
        node.arg(root().join("tests/workloads/node.sh")).arg(folder.path());
        node.args([kubernetes(), require::tool("containerd")]);
        let mut cluster = Self { node: Process::spawn(&mut node), _cgroups: cgroups, folder };
        (0..3).for_each(|_| cluster.node.expect("ready"));
        cluster
    }

    /// A command that runs on the node.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(require::program("nsenter"));
        let first = proc::children(self.node.pid())[0].to_string();
        command.args(["--all", "--target", &first]).arg(program.as_ref());
        command
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = self.command(kubernetes().join("bin/kubectl"));
        command
            .env("HOME", self.folder.path())
            .env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        command.args(arguments.split_whitespace());
        command
    }

    /// The API server refuses a field that its schema lacks.
    pub fn apply(&self, manifest: &str) -> Outcome {
        let mut kubectl = Process::spawn(&mut self.kubectl("apply --validate=strict -f -"));
        kubectl.send(manifest);
        kubectl.close_stdin();
        kubectl.wait()
    }

    /// The whole lines that the first start of a container has written, as the node keeps them.
    pub fn log(&self, container: &str, stream: &str) -> String {
        let pods =
            fs::read_dir(self.folder.path().join("var/log/pods")).into_iter().flatten().flatten();
        let mut logs = pods.map(|pod| fs::read_to_string(pod.path().join(container).join("0.log")));
        let (log, mark) = (logs.find_map(Result::ok).unwrap_or_default(), format!(" {stream} F "));
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.filter_map(|line| Some(line.split_once(&mark)?.1)).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let tails =
                Outcome::of(shell("tail -n 8 *.log | cut -c-400").current_dir(self.folder.path()));
            eprintln!("{}\nmemtide: {}", tails.stdout, self.log("memtide", "stderr"));
            let events = self.log("memtide", "stdout");
            let is_telling =
                |line: &&str| line.contains(r#""leak""#) || line.contains(r#""notice""#);
            events.lines().filter(is_telling).for_each(|line| eprintln!("{line:.700}"));
        }
    }
}

fn kubernetes() -> PathBuf {
    require::tool("kubernetes-1.34/prefix")
}

fn memtides_image() -> String {
    let mut xtask = cargo();
    xtask.args(["xtask", "package", "--only=image", "--binary"]).arg(memtide_path());
    // It may have to wait for a build, so it has no deadline.
    let output = xtask.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().last().unwrap().to_owned()
}

/// Writes an image of a program and its libraries, as `docker save` would. Only the user `nobody`
/// may read the program.
fn pack(name: &str, program: &Path, folder: &Path) {
    let script = r#"
        mkdir -p tree/app; file=/app/${1##*/}
        install -m500 -o nobody "$1" tree$file
        cp -L --parents $(ldd "$1" | grep -o '/[^ ]*') tree
        tar -cf layer -C tree .
        echo '{"architecture": "amd64", "os": "linux", "config": {"User": "65534", "Entrypoint": ["'$file'"]},
               "rootfs": {"type": "layers", "diff_ids": ["sha256:'$(sha256sum layer | cut -c-64)'"]}}' >config
        echo '[{"Config": "config", "RepoTags": ["'$0'"], "Layers": ["layer"]}]' >manifest.json
        tar -cf "$2/${1##*/}.tar" manifest.json config layer"#;
    let work = scratch();
    output_of(shell(script).arg(name).args([program, folder]).current_dir(work.path()));
}

/// A new cgroup below ours in every hierarchy. It is removed with all that the kubelet made in it.
struct NodeCgroups(Vec<PathBuf>);

impl NodeCgroups {
    fn new(unique: &Path) -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let make = |line: &str| {
            let [_, controllers, ours] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let first = controllers.split(',').next()?;
            let mount =
                mounts.lines().find_map(|it| match it.split(' ').collect::<Vec<_>>()[..] {
                    [_, path, "cgroup2", ..] if first.is_empty() => Some(path),
                    [_, path, "cgroup", options, ..]
                        if options.split(',').any(|it| it == first) =>
                    {
                        Some(path)
                    }
                    _ => None,
                })?;
            let parent = PathBuf::from(format!("{mount}{ours}"));
            let cgroup = parent.join(unique.file_name()?);
            fs::create_dir(&cgroup).unwrap();
            // A cpuset of v1 takes no process until it has these.
            for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| first == "cpuset") {
                fs::write(cgroup.join(file), fs::read(parent.join(file)).unwrap()).unwrap();
            }
            // By default all the node's programs together would get the share of one busy thread.
            for (file, weight) in [("cpu.shares", "4096"), ("cpu.weight", "400")] {
                if cgroup.join(file).exists() {
                    fs::write(cgroup.join(file), weight).unwrap();
                }
            }
            Some(cgroup)
        };
        Self(fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(make).collect())
    }
}

impl Drop for NodeCgroups {
    fn drop(&mut self) {
        let mut remove = shell(
            r#"for top; do until find $top -depth -type d -delete; do sleep 0.1; done; done"#,
        );
        Outcome::of(remove.arg("sh").args(&self.0));
    }
}
