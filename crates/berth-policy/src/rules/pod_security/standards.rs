//! The Pod Security Standards, as of each Kubernetes version. A `reason` is the server's own word for the check.

use berth_manifest::pod::{PodSpec, located};
use berth_manifest::{FieldPath, ValueExt};
use serde_json::Value;

use crate::settings::Level;

const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

const SAFE_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// Each with the minor version from which it is allowed.
const SAFE_SYSCTLS: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.tcp_wmem", 32),
];
const SELINUX_TYPES: [(&str, u32); 5] =
    [("", 0), ("container_engine_t", 31), ("container_init_t", 0), ("container_kvm_t", 0), ("container_t", 0)];

#[derive(PartialEq)]
pub(super) struct Violation {
    pub(super) reason: &'static str,
    pub(super) path: FieldPath,
    pub(super) remedy: String,
}

/// The pod or a container: what to call it, its path, and its value.
type Holder<'a> = (String, FieldPath, &'a Value);

struct Audit<'a> {
    pod: &'a Value,
    minor: u32,
    /// The pod's own spec, and then each container.
    holders: Vec<Holder<'a>>,
    found: Vec<Violation>,
}

pub(super) fn violations(pod: &Value, level: Level, minor: u32) -> Vec<Violation> {
    let containers = PodSpec::of_pod(pod).containers();
    let containers = containers.map(|(path, container)| (format!("container {}", container["name"]), path, container));
    let holders = [("the pod".to_owned(), FieldPath::of(&["spec"]), &pod["spec"])].into_iter().chain(containers);
    let mut audit = Audit { pod, minor, holders: holders.collect(), found: Vec::new() };
    let is_restricted = level == Level::Restricted;
    audit.isolation(is_restricted);
    audit.profiles();
    if is_restricted {
        audit.restricted();
    } else {
        audit.volumes("hostPath volumes", |source| source != "hostPath");
    }
    // From these versions on, the restricted check stands in for the baseline one, even where it spares Windows.
    if !(is_restricted && minor >= 22) {
        audit.added_capabilities("non-default capabilities", &DEFAULT_CAPABILITIES);
    }
    if !(is_restricted && minor >= 19) {
        audit.seccomp();
    }
    audit.found
}

fn is_confined(profile: &Value) -> bool {
    matches!(profile.text(), "RuntimeDefault" | "Localhost")
}

impl Audit<'_> {
    fn add(&mut self, reason: &'static str, path: FieldPath, remedy: String) {
        self.found.push(Violation { reason, path, remedy });
    }

    /// Of the pod and of each container, the field under `keys` must be absent or allowed.
    fn forbid(&mut self, reason: &'static str, keys: &[&str], is_allowed: impl Fn(&Value) -> bool) {
        let field = FieldPath::of(keys);
        for (who, path, holder) in &self.holders {
            let value = field.get(holder);
            if !value.is_null() && !is_allowed(value) {
                let remedy = format!("{who} must not set {field} to {value}");
                self.found.push(Violation { reason, path: path.join(&field), remedy });
            }
        }
    }

    /// Each container must set the field, unless it `inherits` the pod's.
    fn require(&mut self, reason: &'static str, keys: &[&str], to: &str, inherits: bool) {
        let field = FieldPath::of(keys);
        if inherits && !field.get(&self.pod["spec"]).is_null() {
            return;
        }
        for (who, path, _) in self.holders.iter().skip(1).filter(|(.., holder)| field.get(holder).is_null()) {
            let remedy = format!("{}{who} must set {field} to {to}", if inherits { "the pod or " } else { "" });
            self.found.push(Violation { reason, path: path.join(&field), remedy });
        }
    }

    /// The same for the items of a list under `keys`, or for their `key` if that is not empty.
    fn forbid_items(&mut self, reason: &'static str, keys: &[&str], key: &str, is_allowed: impl Fn(&Value) -> bool) {
        let (list, field) =
            (FieldPath::of(keys), if key.is_empty() { FieldPath::root() } else { FieldPath::of(&[key]) });
        for (who, path, holder) in &self.holders {
            for (index, item) in
                list.get(holder).items().iter().enumerate().filter(|(_, item)| !is_allowed(field.get(item)))
            {
                let remedy = format!("{who} must not have {} in {}", field.get(item), list.join(&field));
                self.found.push(Violation { reason, path: path.join(&list).index(index).join(&field), remedy });
            }
        }
    }

    fn forbid_annotations(&mut self, reason: &'static str, is_meant: impl Fn(&str) -> bool, allowed: &[&str]) {
        for (key, value) in self.pod["metadata"]["annotations"].entries().filter(|(key, _)| is_meant(key)) {
            if !allowed.contains(&value.text()) && !value.text().starts_with("localhost/") {
                let path = FieldPath::of(&["metadata", "annotations", key]);
                self.add(reason, path, format!("the pod must not set the annotation {key} to {value}"));
            }
        }
    }

    fn has_own_users(&self) -> bool {
        self.minor >= 35 && self.pod["spec"]["hostUsers"] == false
    }

    fn isolation(&mut self, is_restricted: bool) {
        let (is_off, minor) = (|value: &Value| *value == false, self.minor);
        for key in ["hostNetwork", "hostPID", "hostIPC"] {
            self.forbid("host namespaces", &[key], is_off);
        }
        self.forbid_items("hostPort", &["ports"], "hostPort", |port| port.count() == 0);
        let probes = [&["livenessProbe"][..], &["readinessProbe"], &["startupProbe"]];
        let handlers = probes.into_iter().chain([&["lifecycle", "postStart"][..], &["lifecycle", "preStop"]]);
        for handler in handlers.filter(|_| minor >= 34) {
            for action in ["httpGet", "tcpSocket"] {
                self.forbid("probe or lifecycle host", &[handler, &[action, "host"]].concat(), |host| host == "");
            }
        }
        self.forbid("privileged", &["securityContext", "privileged"], is_off);
        if is_restricted || !self.has_own_users() {
            self.forbid("procMount", &["securityContext", "procMount"], |mount| mount == "Default");
        }
        self.forbid_items("forbidden sysctls", &["securityContext", "sysctls"], "name", |name| {
            SAFE_SYSCTLS.iter().any(|(safe, since)| name == safe && minor >= *since)
        });
        self.forbid("hostProcess", &["securityContext", "windowsOptions", "hostProcess"], is_off);
    }

    fn profiles(&mut self) {
        let (apparmor, minor) = ("forbidden AppArmor profile", self.minor);
        self.forbid(apparmor, &["securityContext", "appArmorProfile", "type"], is_confined);
        let is_meant = |key: &str| key.starts_with("container.apparmor.security.beta.kubernetes.io/");
        self.forbid_annotations(apparmor, is_meant, &["", "runtime/default"]);
        self.forbid("seLinuxOptions", &["securityContext", "seLinuxOptions", "type"], |given| {
            SELINUX_TYPES.iter().any(|(allowed, since)| given == allowed && minor >= *since)
        });
        for key in ["user", "role"] {
            self.forbid("seLinuxOptions", &["securityContext", "seLinuxOptions", key], |given| given == "");
        }
    }

    fn seccomp(&mut self) {
        if self.minor >= 19 {
            return self.forbid("seccompProfile", &["securityContext", "seccompProfile", "type"], is_confined);
        }
        let containers = PodSpec::of_pod(self.pod).containers();
        let mut keys: Vec<_> = containers
            .map(|(_, container)| {
                format!("container.seccomp.security.alpha.kubernetes.io/{}", container["name"].text())
            })
            .collect();
        keys.push("seccomp.security.alpha.kubernetes.io/pod".into());
        let is_meant = |key: &str| keys.iter().any(|meant| meant == key);
        self.forbid_annotations("seccompProfile", is_meant, &["runtime/default", "docker/default"]);
    }

    fn added_capabilities(&mut self, reason: &'static str, allowed: &[&str]) {
        self.forbid_items(reason, &["securityContext", "capabilities", "add"], "", |added| {
            allowed.contains(&added.text())
        });
    }

    fn volumes(&mut self, reason: &'static str, is_allowed: impl Fn(&str) -> bool) {
        for (path, volume) in located(&self.pod["spec"], &FieldPath::of(&["spec"]), "volumes") {
            let sources = volume.entries().filter(|(key, source)| *key != "name" && !source.is_null());
            for (source, _) in sources.filter(|(source, _)| !is_allowed(source)) {
                self.add(
                    reason,
                    path.key(source),
                    format!("volume {} must not be of the type {source}", volume["name"]),
                );
            }
        }
    }

    fn restricted(&mut self) {
        let is_linux = self.minor < 25 || self.pod["spec"]["os"]["name"] != "windows";
        if is_linux && self.minor >= 8 {
            let (reason, keys) = ("allowPrivilegeEscalation != false", ["securityContext", "allowPrivilegeEscalation"]);
            self.forbid(reason, &keys, |allows| *allows == false);
            self.require(reason, &keys, "false", false);
        }
        if is_linux && self.minor >= 22 {
            let (reason, drop) =
                ("unrestricted capabilities", FieldPath::of(&["securityContext", "capabilities", "drop"]));
            for (who, path, _) in self.holders.iter().skip(1).filter(|(.., holder)| !drop.get(holder).lists("ALL")) {
                let remedy = format!("{who} must have \"ALL\" in {drop}");
                self.found.push(Violation { reason, path: path.join(&drop), remedy });
            }
            self.added_capabilities(reason, &["NET_BIND_SERVICE"]);
        }
        self.volumes("restricted volume types", |source| SAFE_VOLUMES.contains(&source));
        if !self.has_own_users() {
            let (reason, keys, minor) = ("runAsNonRoot != true", ["securityContext", "runAsNonRoot"], self.minor);
            self.forbid(reason, &keys, |refuses_root| *refuses_root == true);
            self.require(reason, &keys, "true", true);
            self.forbid("runAsUser=0", &["securityContext", "runAsUser"], |user| *user != 0 || minor < 23);
        }
        if is_linux && self.minor >= 19 {
            self.seccomp();
            self.require(
                "seccompProfile",
                &["securityContext", "seccompProfile", "type"],
                "\"RuntimeDefault\" or \"Localhost\"",
                true,
            );
        }
    }
}
