//! What people call a container, and what can be read from such names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct ContainerNames {
    /// Its Kubernetes pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// That pod's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its container's name: in the pod, or in Docker or Podman.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    /// Its container's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

impl ContainerNames {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// `shop/web-7d9f/app` in a pod, and the container's name outside one.
    pub fn path(&self) -> Option<String> {
        let parts = [&self.namespace, &self.pod, &self.container_name];
        parts.into_iter().flatten().cloned().reduce(|path, part| path + "/" + &part)
    }

    /// What stays the same in every replica and release of a service. A pod's name does not, and
    /// nor does the name of a container outside a pod.
    pub fn service(&self) -> Option<[Option<&str>; 3]> {
        let name = self.pod.as_ref().and(self.container_name.as_deref());
        let repository = self.image.as_deref().map(|image| split_image(image).0);
        Some([self.namespace.as_deref(), name, repository]).filter(|it| *it != [None; 3])
    }
}

/// The repository and the tag, without any digest.
pub fn split_image(image: &str) -> (&str, Option<&str>) {
    let named = image.split('@').next().unwrap_or(image);
    match named.rsplit_once(':') {
        // The other colons are those of a registry's port, and of an image that has only an id.
        Some((repository, tag)) if !tag.contains('/') && repository != "sha256" => {
            (repository, Some(tag))
        }
        _ => (named, None),
    }
}

/// The UID in the name that the kubelet gives a pod's cgroup.
pub fn pod_uid(cgroup_name: &str) -> Option<String> {
    // systemd reads a dash as a step down, so the kubelet writes an underscore there.
    let uid = cgroup_name.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
    // That of a static pod is a hash, with no dashes.
    let digits = uid.replace('-', "");
    let is_uid = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_uid.then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_or_a_digest_is_not_a_tag() {
        assert_eq!(split_image("hub:5000/shop:1.4@sha256:ab"), ("hub:5000/shop", Some("1.4")));
        assert_eq!(split_image("hub:5000/shop@sha256:ab"), ("hub:5000/shop", None));
        assert_eq!(split_image("sha256:ab"), ("sha256:ab", None));
    }

    #[test]
    fn a_pods_uid_is_read_under_both_cgroup_drivers() {
        let uid = "2c48913c-b29f-11e7-9350-020968147796";
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        assert_eq!(
            [pod_uid(&slice), pod_uid(&format!("pod{uid}"))],
            [Some(uid.into()), Some(uid.into())]
        );
        assert_eq!([pod_uid("kubepods.slice"), pod_uid("kubepods")], [None, None]);
    }
}
