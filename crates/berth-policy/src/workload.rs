//! The pods and claims that a workload's controller would make.

use berth_manifest::pod::{self, PodSpec, located};
use berth_manifest::{FieldPath, ValueExt, kinds, labels};
use serde_json::{Value, json};

use crate::Subject;
use crate::rules::defaults;
use crate::world::{Known, World, name_of};

/// As long as those that controllers make, since a name or a label can be too long with it.
const HASH: &str = "preflight0";
const UID: &str = "00000000-0000-0000-0000-000000000000";

/// Any workload but a Pod.
#[derive(Clone, Copy)]
pub(crate) struct Workload<'a> {
    pub(crate) subject: &'a Subject<'a>,
    keys: &'static [&'static str],
}

/// How new pods take the place of those that run.
pub(crate) struct Rollout {
    /// How many of the old ones stay.
    pub(crate) spared: i64,
    /// How many pods must be there at every moment.
    pub(crate) least: i64,
}

impl<'a> Workload<'a> {
    pub(crate) fn of(subject: &'a Subject<'a>) -> Option<Self> {
        let keys = pod::template_keys(subject.id().group_kind()).filter(|keys| !keys.is_empty())?;
        Some(Self { subject, keys })
    }

    pub(crate) fn path(self) -> FieldPath {
        FieldPath::of(self.keys)
    }

    pub(crate) fn is(self, group_kind: berth_manifest::GroupKind<'_>) -> bool {
        self.subject.id().is(group_kind)
    }

    pub(crate) fn spec(self) -> &'a Value {
        &self.subject.body()["spec"]
    }

    pub(crate) fn runs_to_end(self) -> bool {
        self.is(kinds::JOB) || self.is(kinds::CRON_JOB)
    }

    pub(crate) fn has_new_template(self) -> bool {
        self.subject.old().is_none_or(|old| self.path().get(old) != self.path().get(self.subject.body()))
    }

    /// Whether it is meant to have pods at all.
    pub(crate) fn is_active(self) -> bool {
        let spec = self.spec();
        spec["suspend"] != true && ["replicas", "parallelism", "completions"].iter().all(|key| spec[key] != 0)
    }

    /// Whether the write makes its controller create pods.
    pub(crate) fn makes_pods(self) -> bool {
        if !self.subject.is_written() || !self.is_active() || self.spec()["paused"] == true {
            return false;
        }
        let Some(old) = self.subject.old() else { return true };
        let (status, replicas) = (&old["status"], self.spec()["replicas"].as_i64().unwrap_or(1));
        match self.subject.id().group_kind() {
            kinds::CRON_JOB => true,
            kinds::JOB => old["spec"]["suspend"] == true,
            kinds::DAEMON_SET => {
                self.rollout(1).spared == 0 || status["currentNumberScheduled"] != status["desiredNumberScheduled"]
            }
            _ => self.rollout(replicas).spared < replicas || status["replicas"].count() < replicas,
        }
    }

    /// How many pods it needs at one time. A Job's can take turns.
    pub(crate) fn replicas(self, world: &World<'_>, pod: &Value) -> Known<i64> {
        if self.is(kinds::DAEMON_SET) {
            let nodes = world.list_live(kinds::NODE, "")?.iter();
            let mut spec = pod["spec"].clone();
            spec.set_at(&["affinity"], self.path().get(self.subject.body())["spec"]["affinity"].clone());
            return Ok(nodes.filter(|node| runs_on(&spec, node)).count() as i64);
        }
        Ok(self.spec()["replicas"].as_i64().unwrap_or(1))
    }

    pub(crate) fn rollout(self, replicas: i64) -> Rollout {
        let strategy = &self.spec()[if self.is(kinds::DEPLOYMENT) { "strategy" } else { "updateStrategy" }];
        let rolling = &strategy["rollingUpdate"];
        let is_resumed = self.subject.old().is_some_and(|old| old["spec"]["paused"] == true);
        let replaces =
            matches!(self.subject.id().group_kind(), kinds::DEPLOYMENT | kinds::STATEFUL_SET | kinds::DAEMON_SET)
                && strategy["type"] != "OnDelete"
                && (self.has_new_template() || is_resumed);
        let unavailable = match self.subject.id().group_kind() {
            _ if strategy["type"] == "Recreate" => replicas,
            kinds::DEPLOYMENT => {
                let scaled = |key: &str, rounds_up| share(&rolling[key], replicas, rounds_up);
                let surge = scaled("maxSurge", true).unwrap_or(1);
                scaled("maxUnavailable", false).unwrap_or(replicas / 4).max(i64::from(surge == 0))
            }
            _ => share(&rolling["maxUnavailable"], replicas, true).unwrap_or(1),
        };
        let spared = if replaces { rolling["partition"].count().min(replicas) } else { replicas };
        // The pods with new ordinals come before the others go.
        let start = |spec: &Value| spec["ordinals"]["start"].count();
        let shift = self.subject.old().map_or(0, |old| (start(&old["spec"]) - start(self.spec())).abs().min(replicas));
        if shift > 0 {
            return Rollout { spared: spared.min(replicas - shift), least: replicas };
        }
        Rollout { spared, least: replicas.saturating_sub(unavailable) }
    }

    /// The controller manager's account that creates the pods.
    pub(crate) fn controller(self) -> &'static str {
        match self.subject.id().group_kind() {
            kinds::CRON_JOB | kinds::JOB => "job-controller",
            kinds::DAEMON_SET => "daemon-set-controller",
            kinds::REPLICATION_CONTROLLER => "replication-controller",
            kinds::STATEFUL_SET => "statefulset-controller",
            _ => "replicaset-controller",
        }
    }

    pub(crate) fn owns(self, pod: &Value) -> bool {
        let (id, metadata) = (self.subject.id(), &pod["metadata"]);
        let (kind, name) = match id.group_kind() {
            kinds::DEPLOYMENT => {
                ("ReplicaSet", format!("{}-{}", id.name, metadata["labels"]["pod-template-hash"].text()))
            }
            _ => (id.kind.as_str(), id.name.clone()),
        };
        metadata["ownerReferences"].items().iter().any(|owner| owner["kind"] == kind && owner["name"] == name)
    }

    pub(crate) fn pod(self) -> Value {
        let (id, template) = (self.subject.id(), self.path().get(self.subject.body()));
        let (name, hashed) = (id.name.as_str(), format!("{}-{HASH}", id.name));
        let job = if self.is(kinds::CRON_JOB) { &hashed } else { name };
        let first = format!("{name}-{}", self.spec()["ordinals"]["start"].count());
        let (api, kind, owner, labels) = match id.group_kind() {
            kinds::DEPLOYMENT => ("apps/v1", "ReplicaSet", &*hashed, json!({"pod-template-hash": HASH})),
            kinds::CRON_JOB | kinds::JOB => {
                ("batch/v1", "Job", job, json!({"job-name": job, "batch.kubernetes.io/job-name": job}))
            }
            kinds::DAEMON_SET => (
                "apps/v1",
                "DaemonSet",
                name,
                json!({"controller-revision-hash": HASH, "pod-template-generation": "1"}),
            ),
            kinds::STATEFUL_SET => {
                let labels = json!({
                    "controller-revision-hash": hashed,
                    "statefulset.kubernetes.io/pod-name": first,
                    "apps.kubernetes.io/pod-index": self.spec()["ordinals"]["start"].count().to_string(),
                });
                ("apps/v1", "StatefulSet", name, labels)
            }
            _ => (self.subject.object.body()["apiVersion"].text(), id.kind.as_str(), name, Value::Null),
        };
        let owners = json!([{"apiVersion": api, "kind": kind, "name": owner, "uid": UID, "controller": true}]);
        let metadata =
            json!({"generateName": format!("{owner}-"), "namespace": id.namespace, "ownerReferences": owners});
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
        copy_metadata(template, &mut pod);
        labels.entries().for_each(|(key, value)| pod.fill_at(&["metadata", "labels", key], value.clone()));
        if self.is(kinds::STATEFUL_SET) {
            pod.set_at(&["spec", "hostname"], first.as_str());
            pod.set_at(&["spec", "subdomain"], self.spec()["serviceName"].text());
            for claim in self.spec()["volumeClaimTemplates"].items() {
                let Some(volumes) = pod["spec"].child_list("volumes") else { break };
                let source = json!({"claimName": format!("{}-{first}", name_of(claim))});
                let volume = json!({"name": name_of(claim), "persistentVolumeClaim": source});
                match volumes.iter_mut().find(|other| other["name"] == volume["name"]) {
                    Some(other) => *other = volume,
                    None => volumes.push(volume),
                }
            }
        }
        if self.is(kinds::DAEMON_SET) {
            tie_to_node(&mut pod);
        }
        let job_spec = if self.is(kinds::CRON_JOB) { &self.spec()["jobTemplate"]["spec"] } else { self.spec() };
        if job_spec["completionMode"] == "Indexed" {
            pod.set_at(&["spec", "hostname"], format!("{job}-0"));
            for marks in ["labels", "annotations"] {
                pod.set_at(&["metadata", marks, "batch.kubernetes.io/job-completion-index"], "0");
            }
        }
        defaults::fill(kinds::POD, &mut pod);
        pod
    }

    /// What stands between it and its pods, with that object's resource and the controller that makes it.
    pub(crate) fn go_between(self) -> Option<(Value, &'static str, &'static str)> {
        let (id, body) = (self.subject.id(), self.subject.body());
        let (api, kind, mut made, names) = match id.group_kind() {
            kinds::DEPLOYMENT if self.has_new_template() => {
                let Value::Object(mut spec) = self.spec().clone() else { return None };
                spec.retain(|key, _| ["replicas", "minReadySeconds", "selector", "template"].contains(&key.as_str()));
                let mut made =
                    json!({"metadata": {"labels": spec.get("template")?["metadata"]["labels"]}, "spec": spec});
                for labels in [
                    &["metadata", "labels"][..],
                    &["spec", "selector", "matchLabels"],
                    &["spec", "template", "metadata", "labels"],
                ] {
                    made.set_at(&[labels, &["pod-template-hash"]].concat(), HASH);
                }
                body["metadata"]["annotations"]
                    .entries()
                    .for_each(|(key, value)| made.set_at(&["metadata", "annotations", key], value.clone()));
                ("apps/v1", "ReplicaSet", made, ("replicasets", "deployment-controller"))
            }
            kinds::CRON_JOB => ("batch/v1", "Job", self.spec()["jobTemplate"].clone(), ("jobs", "cronjob-controller")),
            _ => return None,
        };
        let owner = json!({"apiVersion": api, "kind": id.kind, "name": id.name, "uid": UID, "controller": true});
        made.set_at(&["apiVersion"], api);
        made.set_at(&["kind"], kind);
        made.set_at(&["metadata", "name"], format!("{}-{HASH}", id.name));
        made.set_at(&["metadata", "namespace"], id.namespace.as_str());
        made.set_at(&["metadata", "ownerReferences"], json!([owner]));
        Some((made, names.0, names.1))
    }

    /// For each of a StatefulSet's templates: its path, a claim from it, and how many of those do not exist yet.
    pub(crate) fn missing_claims(self, world: &World<'_>) -> Known<Vec<(FieldPath, Value, i64)>> {
        let (id, mut missing) = (self.subject.id(), Vec::new());
        let start = self.spec()["ordinals"]["start"].count();
        let ordinals = start..start.saturating_add(self.spec()["replicas"].as_i64().unwrap_or(1));
        for (path, template) in located(self.spec(), &FieldPath::of(&["spec"]), "volumeClaimTemplates") {
            let prefix = format!("{}-{}-", name_of(template), id.name);
            let existing = world.list(kinds::CLAIM, &id.namespace)?.into_iter();
            let existing = existing.filter_map(|claim| name_of(claim).strip_prefix(&prefix)?.parse().ok());
            let count = ordinals.end - start - existing.filter(|ordinal| ordinals.contains(ordinal)).count() as i64;
            let mut claim = claim_from(template, &id.namespace, &prefix);
            let selected = self.spec()["selector"]["matchLabels"].entries();
            selected.for_each(|(key, value)| claim.set_at(&["metadata", "labels", key], value.clone()));
            missing.extend((count > 0).then_some((path, claim, count)));
        }
        Ok(missing)
    }
}

/// What a DaemonSet's controller adds to each pod.
fn tie_to_node(pod: &mut Value) {
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]}]);
    pod.set_at(
        &["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"],
        terms,
    );
    let evicting = ["not-ready", "unreachable"].map(|key| (key, "NoExecute"));
    let barring = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter();
    let barring = barring.chain((pod["spec"]["hostNetwork"] == true).then_some("network-unavailable"));
    let Some(tolerations) = pod["spec"].child_list("tolerations") else { return };
    for (key, effect) in evicting.into_iter().chain(barring.map(|key| (key, "NoSchedule"))) {
        let added = json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": effect});
        tolerations.retain(|own| ["key", "operator", "effect"].iter().any(|field| own[field] != added[field]));
        tolerations.push(added);
    }
}

/// The claims that come and go with a pod, each with its template's path in the pod.
pub(crate) fn ephemeral_claims(pod: &Value) -> Vec<(FieldPath, Value)> {
    let field = FieldPath::of(&["ephemeral", "volumeClaimTemplate"]);
    let volumes = PodSpec::of_pod(pod).volumes().filter(|(_, volume)| field.get(volume).is_object());
    let namespace = pod["metadata"]["namespace"].text();
    volumes.map(|(path, volume)| (path.join(&field), claim_from(field.get(volume), namespace, "ephemeral-"))).collect()
}

fn claim_from(template: &Value, namespace: &str, prefix: &str) -> Value {
    let metadata = json!({"generateName": prefix, "namespace": namespace});
    let mut claim = json!({"apiVersion": "v1", "kind": kinds::CLAIM.1, "metadata": metadata, "spec": template["spec"]});
    copy_metadata(template, &mut claim);
    defaults::fill(kinds::CLAIM, &mut claim);
    claim
}

fn copy_metadata(template: &Value, object: &mut Value) {
    for key in ["labels", "annotations"].into_iter().filter(|key| template["metadata"][key].is_object()) {
        object["metadata"][key] = template["metadata"][key].clone();
    }
}

/// A number, or a percentage of `whole`.
fn share(value: &Value, whole: i64, rounds_up: bool) -> Option<i64> {
    let percent = || value.text().strip_suffix('%')?.parse::<i64>().ok();
    value
        .as_i64()
        .or_else(|| Some(percent()?.saturating_mul(whole).saturating_add(if rounds_up { 99 } else { 0 }) / 100))
}

/// Whether a DaemonSet puts this pod on the node.
fn runs_on(spec: &Value, node: &Value) -> bool {
    let node_labels = &node["metadata"]["labels"];
    let terms =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let meets = |term: &Value| {
        labels::selects(term, node_labels)
            && term["matchFields"].items().iter().all(|field| labels::meets(field, Some(name_of(node))))
    };
    let is_tolerated = |taint: &Value| {
        let fits = |toleration: &Value, key: &str| toleration[key].text().is_empty() || toleration[key] == taint[key];
        // Its controller adds tolerations for a node's own conditions.
        taint["effect"] == "PreferNoSchedule"
            || taint["key"].text().starts_with("node.kubernetes.io/")
            || spec["tolerations"].items().iter().any(|toleration| {
                fits(toleration, "key")
                    && fits(toleration, "effect")
                    && (toleration["operator"] == "Exists" || toleration["value"].text() == taint["value"].text())
            })
    };
    labels::has_all(node_labels, &spec["nodeSelector"])
        && spec["nodeName"].as_str().is_none_or(|name| name == name_of(node))
        && (terms.is_null() || terms.items().iter().any(meets))
        && node["spec"]["taints"].items().iter().all(is_tolerated)
}
