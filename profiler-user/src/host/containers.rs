//! Containers' names, from the files that their runtimes keep on the host.
//!
//! A runtime's socket would give the same, but whoever can use that socket controls the host.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::files::Root;
use crate::model::container::ContainerNames;
use crate::model::ids::Pid;
use crate::model::text::clip;

/// containerd's state: its own, and as k3s and RKE2, k0s, and MicroK8s place it.
const CONTAINERD: [&str; 4] = [
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];
const CRI_O: &str = "/run/containers/storage";
const DOCKER: &str = "/var/lib/docker";
const PODMAN: &str = "/var/lib/containers/storage";
/// The same two without root, in a user's home.
const USERS_DOCKER: &str = ".local/share/docker";
const USERS_PODMAN: &str = ".local/share/containers/storage";
const KUBELET_LOGS: &str = "/var/log/containers";

const MAX_FILE_BYTES: u64 = 16 << 20;
/// Room for the longest name of a pod, and for an image with its digest.
const MAX_NAME_BYTES: usize = 260;
const MAX_CACHED: usize = 4096;
/// The kubelet names a container's log only after it has started, so look again, ever less often.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// By container id.
#[derive(Default)]
pub struct Containers(RefCell<HashMap<String, Known>>);

enum Known {
    Named(ContainerNames),
    Nameless { asked_at: Instant, pause: Duration },
}

impl Containers {
    /// `id` is in hex, and `cgroup` is one that the container runs in. Empty if no runtime knows it.
    pub fn names(&self, id: &str, cgroup: &str) -> ContainerNames {
        let mut cache = self.0.borrow_mut();
        let pause = match cache.get(id) {
            Some(Known::Named(names)) => return names.clone(),
            Some(Known::Nameless { asked_at, pause }) if asked_at.elapsed() < *pause => {
                return ContainerNames::default();
            }
            Some(Known::Nameless { pause, .. }) => (*pause * 2).min(LONGEST_RETRY),
            None => FIRST_RETRY,
        };
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        // In a container that shares the host's PIDs, this is still the host's root.
        let names = Root::of(Pid(1)).ok().and_then(|root| look_up(&root, id, cgroup));
        let nameless = Known::Nameless { asked_at: Instant::now(), pause };
        cache.insert(id.to_owned(), names.clone().map_or(nameless, Known::Named));
        names.unwrap_or_default()
    }
}

fn look_up(root: &Root, id: &str, cgroup: &str) -> Option<ContainerNames> {
    let rootless = || {
        let home = home_of_owner(root, cgroup)?;
        podman(root, &format!("{home}/{USERS_PODMAN}"), id)
            .or_else(|| docker(root, &format!("{home}/{USERS_DOCKER}"), id))
    };
    (CONTAINERD.iter().find_map(|state| containerd(root, state, id)))
        .or_else(|| cri_o(root, id))
        .or_else(|| docker(root, DOCKER, id))
        .or_else(|| podman(root, PODMAN, id))
        .or_else(|| kubelet(root, id))
        .or_else(rootless)
}

type Labels = HashMap<String, String>;

/// The OCI runtime's `config.json`. It holds the container's environment too, which is not kept.
#[derive(Deserialize)]
struct Bundle {
    annotations: Labels,
}

fn containerd(root: &Root, state: &str, id: &str) -> Option<ContainerNames> {
    let path = format!("{state}/io.containerd.runtime.v2.task/k8s.io/{id}/config.json");
    let Bundle { annotations } = read(root, &path)?;
    let keys = ["sandbox-name", "sandbox-namespace", "container-name", "image-name"];
    named(keys.map(|key| annotations.get(&format!("io.kubernetes.cri.{key}")).map(String::as_str)))
}

fn cri_o(root: &Root, id: &str) -> Option<ContainerNames> {
    let path = format!("{CRI_O}/overlay-containers/{id}/userdata/config.json");
    let Bundle { annotations } = read(root, &path)?;
    in_pod(&annotations, annotations.get("io.kubernetes.cri-o.ImageName").map(String::as_str))
}

fn docker(root: &Root, data: &str, id: &str) -> Option<ContainerNames> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Container {
        name: String,
        config: Config,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Config {
        image: Option<String>,
        labels: Option<Labels>,
    }
    let Container { name, config } = read(root, &format!("{data}/containers/{id}/config.v2.json"))?;
    let image = config.image.as_deref();
    in_pod(&config.labels.unwrap_or_default(), image)
        .or_else(|| named([None, None, Some(name.trim_start_matches('/')), image]))
}

fn podman(root: &Root, storage: &str, id: &str) -> Option<ContainerNames> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        #[serde(default)]
        names: Vec<String>,
        /// JSON within JSON.
        #[serde(default)]
        metadata: String,
    }
    let lists = ["overlay", "vfs", "btrfs", "zfs"].into_iter().flat_map(|driver| {
        ["containers", "volatile-containers"]
            .map(|it| format!("{storage}/{driver}-containers/{it}.json"))
    });
    let mut all = lists.filter_map(|path| read::<Vec<Container>>(root, &path)).flatten();
    let container = all.find(|container| container.id == id)?;
    let metadata: serde_json::Value = container.metadata.parse().unwrap_or_default();
    named([
        None,
        None,
        container.names.first().map(String::as_str),
        metadata["image-name"].as_str(),
    ])
}

/// For any other runtime: the kubelet links each log as `POD_NAMESPACE_CONTAINER-ID.log`.
fn kubelet(root: &Root, id: &str) -> Option<ContainerNames> {
    /// A long name is cut, and the id with it. This much of one is still unique.
    const LEAST_DIGITS: usize = 12;
    root.list(Path::new(KUBELET_LOGS)).ok()?.iter().find_map(|file| {
        let (names, digits) = file.strip_suffix(".log")?.rsplit_once('-')?;
        let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        (digits.len() >= LEAST_DIGITS && id.starts_with(digits))
            .then(|| named([Some(pod), Some(namespace), Some(container), None]))?
    })
}

/// From the labels that the kubelet gives every container.
fn in_pod(labels: &Labels, image: Option<&str>) -> Option<ContainerNames> {
    let label = |key| labels.get(&format!("io.kubernetes.{key}")).map(String::as_str);
    // That is what the container which only holds a pod's namespaces is called.
    let container = label("container.name").filter(|&name| name != "POD");
    named([Some(label("pod.name")?), label("pod.namespace"), container, container.and(image)])
}

fn named(parts: [Option<&str>; 4]) -> Option<ContainerNames> {
    let [pod, namespace, container_name, image] =
        parts.map(|part| Some(clip(part.filter(|it| !it.is_empty())?, MAX_NAME_BYTES)));
    Some(ContainerNames { pod, namespace, container_name, image }).filter(|it| !it.is_empty())
}

/// Of the user whose systemd slice a cgroup is in.
fn home_of_owner(root: &Root, cgroup: &str) -> Option<String> {
    let uid = cgroup.split('/').find_map(|it| it.strip_prefix("user-")?.strip_suffix(".slice"))?;
    let users = BufReader::new(root.open(Path::new("/etc/passwd")).ok()?).lines();
    users.map_while(Result::ok).find_map(|user| match user.split(':').collect::<Vec<_>>()[..] {
        [_, _, own, _, _, home, _] if own == uid => Some(home.to_owned()),
        _ => None,
    })
}

fn read<T: DeserializeOwned>(root: &Root, path: &str) -> Option<T> {
    let mut bytes = Vec::new();
    root.open(Path::new(path)).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    const ID: &str = "0123456789abcdef";
    const ROOTLESS: &str = "/user.slice/user-1000.slice/user@1000.service/x.scope";

    /// The path of the names, and the image, on a host that has only this file.
    fn found(path: &str, content: Value) -> Option<(String, Option<String>)> {
        let host = tempfile::tempdir().unwrap();
        for (path, text) in
            [(path, content.to_string()), ("/etc/passwd", "u:x:1000:1::/home/u:sh".into())]
        {
            let path = host.path().join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let names = look_up(&Root::at(host.path()).unwrap(), ID, ROOTLESS)?;
        Some((names.path()?, names.image))
    }

    #[test]
    fn each_runtimes_file_gives_the_names() {
        let labels = json!({
            "io.kubernetes.pod.name": "web-1", "io.kubernetes.pod.namespace": "shop",
            "io.kubernetes.container.name": "app", "io.kubernetes.cri-o.ImageName": "app:2",
        });
        let docker =
            |labels| json!({"Name": "/app", "Config": {"Image": "app:2", "Labels": labels}});
        let podman = json!([{"id": "f"}, {"id": ID, "names": ["app"], "metadata": r#"{"image-name":"app:2"}"#}]);
        for (path, content, expected) in [
            (
                format!("{CRI_O}/overlay-containers/{ID}/userdata/config.json"),
                json!({"annotations": labels}),
                "shop/web-1/app",
            ),
            (format!("{DOCKER}/containers/{ID}/config.v2.json"), docker(labels), "shop/web-1/app"),
            (format!("{DOCKER}/containers/{ID}/config.v2.json"), docker(Value::Null), "app"),
            (format!("{PODMAN}/overlay-containers/containers.json"), podman.clone(), "app"),
            (
                format!("/home/u/{USERS_PODMAN}/overlay-containers/volatile-containers.json"),
                podman,
                "app",
            ),
        ] {
            assert_eq!(
                found(&path, content),
                Some((expected.into(), Some("app:2".into()))),
                "{path}"
            );
        }
    }

    #[test]
    fn a_logs_name_counts_only_with_enough_of_the_id() {
        let log =
            |digits| found(&format!("{KUBELET_LOGS}/web-1_shop_side-car-{digits}.log"), json!(0));
        assert_eq!(log(&ID[..12]), Some(("shop/web-1/side-car".into(), None)));
        assert_eq!([log(&ID[..11]), log("0123456789abcdee")], [None, None]);
    }
}
