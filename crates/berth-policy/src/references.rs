//! The ConfigMaps, Secrets, keys and claims without which a pod is admitted, and never starts.

use std::cell::OnceCell;
use std::collections::HashMap;

use berth_manifest::pod::{PodSpec, Reference, claim_prefixes, located, template_of};
use berth_manifest::{Diagnostic, FieldPath, Object, ObjectId, Step, ValueExt, kinds};
use itertools::Itertools;
use serde_json::Value;

use crate::finding::Finding;
use crate::workload::Workload;
use crate::world::{Known, World, name_of};
use crate::{Change, Deploy, Rule, Subject, rules};

/// On a workload: the `KIND/NAME` of each object that something outside the deploy will create.
pub const PROVIDED: &str = "berth.dev/provided";

pub fn is_provided(object: &Object, id: &ObjectId) -> bool {
    let listed = object.annotation(PROVIDED).unwrap_or_default().split([',', ' ', '\n']);
    listed
        .filter_map(|item| item.split_once('/'))
        .any(|(kind, name)| kind.eq_ignore_ascii_case(&id.kind) && name == id.name)
}

pub(crate) struct References<'a> {
    world: &'a World<'a>,
    deploy: &'a Deploy<'a>,
    /// By kind: a part of the deploy that could create any object of it.
    makers: [(&'static str, OnceCell<Option<String>>); 3],
}

impl<'a> References<'a> {
    pub(crate) fn new(world: &'a World<'a>, deploy: &'a Deploy<'a>) -> Self {
        Self {
            world,
            deploy,
            makers: [kinds::CONFIG_MAP, kinds::SECRET, kinds::CLAIM].map(|(_, kind)| (kind, OnceCell::new())),
        }
    }

    /// A workload that starts no pods now is still refused what this deploy takes away from those that it keeps.
    pub(crate) fn check(&self, subject: &'a Subject<'a>) -> Vec<Finding> {
        let Some(pods) = PodSpec::of(subject.object) else { return Vec::new() };
        let workload = Workload::of(subject);
        let starts_pods = workload.map_or(subject.is_written() && subject.old().is_none(), Workload::makes_pods);
        let keeps_pods = workload.is_some_and(|workload| workload.is_active() && !workload.is(kinds::JOB));
        let mut findings = Vec::new();
        for named in pods.references() {
            let is_changed = self.world.changes(&named.id);
            let matters = subject.is_written() || keeps_pods && is_changed;
            if !matters || named.is_optional || is_provided(subject.object, &named.id) || is_overridden(subject, &named)
            {
                continue;
            }
            let is_read = self.makers.iter().any(|(kind, _)| *kind == named.id.kind);
            // Admission has looked at the others for any pod that starts.
            let is_lost = !starts_pods && self.world.is_pruned(&named.id) && named.id.name != "default";
            let faults = match self.faults(&named) {
                _ if !is_read && !is_lost => continue,
                Ok(faults) => faults,
                Err(unknown) => {
                    findings.extend(starts_pods.then(|| Finding::unverified(Rule::References, &unknown.0)));
                    continue;
                }
            };
            for (path, said) in faults {
                let finding = findings.push_mut(Finding::error(Rule::References, path, said));
                if named.path.steps().contains(&Step::Key("imagePullSecrets".into())) {
                    finding.soften("its images are pulled without it");
                } else if !(starts_pods || keeps_pods && is_changed) {
                    finding.soften("it starts no pods now");
                } else if let Some(maker) = self.maker(subject, &named.id) {
                    finding.soften(&format!("{maker} may create it"));
                }
            }
        }
        findings
    }

    fn faults(&self, named: &Reference<'_>) -> Known<Vec<(FieldPath, Diagnostic)>> {
        let id = &named.id;
        if !self.makers.iter().any(|(kind, _)| *kind == id.kind) && !self.world.is_pruned(id)
            || id.is(kinds::CONFIG_MAP) && id.name == "kube-root-ca.crt"
            || id.is(kinds::CLAIM) && self.is_from_template(id)
        {
            return Ok(Vec::new());
        }
        let Some(object) = self.world.get(id)? else {
            return Ok(vec![(named.path.clone(), rules::missing(self.world, id))]);
        };
        let mut faults = Vec::new();
        for (path, key) in named.keys.iter().filter(|(_, key)| !keys(object).contains(key)) {
            let is_unchanged = self.world.subject(id).is_some_and(|subject| !subject.is_written());
            if is_unchanged && self.world.live(id)?.is_some_and(|live| keys(live).contains(key)) {
                continue;
            }
            let said = Diagnostic::new(format!("needs the key {key:?}, which {} {:?} does not have", id.kind, id.name));
            let hint = format!("add it, or annotate the workload with {PROVIDED}: {}/{}", id.kind, id.name);
            faults.push((path.clone(), said.hint(hint).suggest(key, keys(object))));
        }
        Ok(faults)
    }

    fn is_from_template(&self, claim: &ObjectId) -> bool {
        let sets = self
            .deploy
            .subjects
            .iter()
            .filter(|set| set.id().is(kinds::STATEFUL_SET) && set.id().namespace == claim.namespace);
        sets.flat_map(|set| claim_prefixes(set.body())).any(|prefix| template_of(&claim.name) == Some(&prefix))
    }

    fn maker(&self, user: &Subject<'_>, id: &ObjectId) -> Option<String> {
        let (_, known) = self.makers.iter().find(|(kind, _)| *kind == id.kind)?;
        let in_general = known.get_or_init(|| self.any_maker(&kinds::plural(&id.kind))).clone();
        let has_driver = || {
            PodSpec::of(user.object)
                .into_iter()
                .flat_map(|pods| pods.volumes())
                .any(|(_, volume)| volume["csi"].is_object())
        };
        in_general
            .or_else(|| Some(self.deploy.subjects.iter().find(|other| orders(other, id))?.id().to_string()))
            .or_else(|| (id.is(kinds::SECRET) && has_driver()).then(|| "its CSI volume".to_owned()))
    }

    fn any_maker(&self, resource: &str) -> Option<String> {
        if self.deploy.runs_commands {
            return Some("a hook of the project".into());
        }
        let may_create = |subject: &&Subject<'_>| {
            let is_hook = matches!(subject.change, Change::Hook { .. }) && PodSpec::of(subject.object).is_some();
            is_hook || !kinds::is_built_in(&subject.id().group)
        };
        let by_object = self.deploy.subjects.iter().find(may_create).map(|subject| subject.id().to_string());
        by_object.or_else(|| self.deploy.subjects.iter().find_map(|binding| self.empowered_account(binding, resource)))
    }

    /// An account that this binding lets write the resource.
    fn empowered_account(&self, binding: &Subject<'_>, resource: &str) -> Option<String> {
        let (id, body) = (binding.id(), binding.body());
        let is_binding = matches!(id.group_kind(), kinds::ROLE_BINDING | kinds::CLUSTER_ROLE_BINDING);
        let account =
            body["subjects"].items().iter().find(|subject| is_binding && subject["kind"] == "ServiceAccount")?;
        let role = kinds::bound_role(&id.namespace, body);
        let grants = |rule: &Value| {
            let has = |list: &str, word: &str| rule[list].lists(word) || rule[list].lists("*");
            has("apiGroups", "")
                && has("resources", resource)
                && ["create", "update", "patch"].iter().any(|verb| has("verbs", verb))
        };
        // A role that cannot be read may grant anything.
        let may = self
            .world
            .get(&role)
            .map_or(true, |role| role.is_some_and(|role| role["rules"].items().iter().any(grants)));
        may.then(|| format!("ServiceAccount {}", account["name"]))
    }
}

/// A StatefulSet's claim template takes the place of a volume of its name.
fn is_overridden(subject: &Subject<'_>, named: &Reference<'_>) -> bool {
    let volume = named.path.steps().iter().take(5).cloned().collect::<FieldPath>();
    let mut templates = subject.body()["spec"]["volumeClaimTemplates"].items().iter();
    volume.steps().contains(&Step::Key("volumes".into()))
        && templates.any(|template| volume.get(subject.object.body())["name"] == name_of(template))
}

fn keys(object: &Value) -> Vec<&str> {
    let is_token = object["type"] == "kubernetes.io/service-account-token";
    let own = ["data", "binaryData", "stringData"].into_iter().flat_map(|section| object[section].entries());
    own.map(|(key, _)| key.as_str())
        .chain(["ca.crt", "namespace", "token"].into_iter().filter(|_| is_token))
        .collect_vec()
}

/// Whether the object asks a controller to make or fill `id`, as an Ingress asks cert-manager.
fn orders(subject: &Subject<'_>, id: &ObjectId) -> bool {
    let metadata = &subject.body()["metadata"];
    let mut marks = metadata["annotations"].entries().chain(metadata["labels"].entries());
    match subject.id().kind.as_str() {
        _ if subject.id().namespace != id.namespace => false,
        "Ingress" => {
            subject.body()["spec"]["tls"].items().iter().any(|tls| tls["secretName"] == *id.name)
                && marks.any(|(key, _)| key.starts_with("cert-manager.io/") || key.ends_with("/tls-acme"))
        }
        "Service" => marks.any(|(key, value)| key.ends_with("secret-name") && *value == *id.name),
        _ => {
            subject.id() == id
                && marks
                    .any(|(key, _)| ["inject", "replicat", "reflect", "generat"].iter().any(|word| key.contains(word)))
        }
    }
}

/// Each Service's own dry run finds the port free.
pub(crate) fn check_node_ports(subjects: &[Subject<'_>]) -> Vec<(usize, Finding)> {
    let (mut takers, mut findings) = (HashMap::new(), Vec::new());
    for (at, service) in subjects.iter().enumerate().filter(|(_, own)| own.id().is(kinds::SERVICE) && own.is_written())
    {
        for (path, port) in located(&service.object.body()["spec"], &FieldPath::of(&["spec"]), "ports") {
            let number = port["nodePort"].count();
            let first = *takers.entry(number).or_insert(service.id());
            if number != 0 && first != service.id() {
                let said = Diagnostic::new(format!("asks for the node port {number}, and so does {first}"));
                findings.push((at, Finding::error(Rule::References, path.key("nodePort"), said)));
            }
        }
    }
    findings
}
