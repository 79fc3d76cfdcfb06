//! ResourceQuota, summed over a whole deploy.
//!
//! A deploy is refused only if no order of events lets it through: if its end state does not fit, or if one rollout
//! has no room even while every other takes as little as it can.

mod charge;
mod demand;
mod usage;

use berth_manifest::{Diagnostic, FieldPath, ObjectId, Quantity, ValueExt, kinds, pod};
use itertools::Itertools;
use serde_json::Value;

use self::charge::Charge;
pub(crate) use self::charge::qualified;
pub(crate) use self::demand::Demand;
use self::demand::Load;
use crate::finding::Finding;
use crate::review::Review;
use crate::rules::limit_ranger::sized_containers;
use crate::workload::Workload;
use crate::world::{Known, World, name_of};
use crate::{Change, Deploy, Rule, amounts};

/// Whether the change can alter what a quota counts.
pub(crate) fn may_charge(id: &ObjectId, change: Change) -> bool {
    let has_size =
        matches!(id.group_kind(), kinds::CLAIM | kinds::SERVICE) || pod::template_keys(id.group_kind()).is_some();
    !id.namespace.is_empty() && (has_size || change != Change::Update)
}

/// A quota on CPU or memory takes only pods that state theirs.
pub(crate) fn check_amounts_stated(review: &Review<'_>) -> Vec<Finding> {
    if !review.creates(kinds::POD) || amounts::has_pod_level(review.spec()) {
        return Vec::new();
    }
    let (charge, mut findings) = (Charge::of("pods", &review.object), Vec::new());
    let quotas = review.world.list(kinds::QUOTA, &review.id.namespace).unwrap_or_default();
    for quota in quotas.into_iter().filter(|quota| charge.is_within(quota)) {
        let capped =
            quota["spec"]["hard"].entries().map(|(name, _)| name.split_once('.').unwrap_or(("requests", name)));
        let capped =
            capped.filter(|(side, resource)| amounts::SIDES.contains(side) && matches!(*resource, "cpu" | "memory"));
        let capped = capped.unique().collect_vec();
        for (path, container) in sized_containers(&review.object) {
            let lacking = capped.iter().filter(|(side, resource)| container["resources"][side][resource].is_null());
            let names = lacking.map(|(side, resource)| format!("{side}.{resource}")).join(", ");
            if !names.is_empty() {
                let (container, quota) = (&container["name"], name_of(quota));
                let said = Diagnostic::new(format!(
                    "must specify {names} for container {container}, since ResourceQuota {quota:?} caps that"
                ));
                let said = said.hint("set it under `resources`, or add a LimitRange with defaults");
                findings.push(Finding {
                    is_curable: true,
                    ..Finding::error(Rule::ResourceQuota, path.key("resources"), said)
                });
            }
        }
    }
    findings
}

pub(crate) fn lacks_amounts(review: &Review<'_>) -> bool {
    !check_amounts_stated(review).is_empty()
}

/// Each finding with its subject's position.
pub(crate) fn check(world: &World<'_>, deploy: &Deploy<'_>, demands: &[Demand<'_>]) -> Vec<(usize, Finding)> {
    let charging = demands.iter().filter(|demand| may_charge(demand.subject.id(), demand.subject.change));
    let by_namespace = charging.into_group_map_by(|demand| demand.subject.id().namespace.as_str());
    let mut findings = Vec::from_iter(demands.first().map(|first| first.position).zip(check_record(world, deploy)));
    for (namespace, demands) in by_namespace.into_iter().sorted_by_key(|(namespace, _)| *namespace) {
        let unverified = |reason: &str| {
            demands
                .iter()
                .map(|demand| (demand.position, Finding::unverified(Rule::ResourceQuota, reason)))
                .collect_vec()
        };
        let quotas = world.list(kinds::QUOTA, namespace).unwrap_or_else(|unknown| {
            findings.extend(unverified(&unknown.0));
            Vec::new()
        });
        for quota in quotas {
            for (name, hard) in amounts::read(&quota["spec"]["hard"]) {
                match (Budget { world, deploy, namespace, quota, name: &name, hard }).check(&demands) {
                    Ok(found) => findings.extend(found),
                    Err(unknown) => findings.extend(unverified(&unknown.0)),
                }
            }
        }
    }
    findings
}

/// The record is written first, and so under the quotas as they are now.
fn check_record(world: &World<'_>, deploy: &Deploy<'_>) -> Option<Finding> {
    let (namespace, secrets) = deploy.record?;
    let charge = Charge::of("secrets", &Value::Null);
    let lack = |quota: &Value| {
        let [hard, used] = [&quota["spec"]["hard"], &quota["status"]["used"]].map(amounts::read);
        let is_short = |(name, hard): &(String, Quantity)| {
            let needed = charge.against(quota, name) * secrets;
            needed > Quantity::ZERO && used.get(name).copied().unwrap_or_default() + needed > *hard
        };
        let (name, _) = hard.into_iter().find(is_short)?;
        Some(format!("cannot be recorded: ResourceQuota {:?} has too few {name} left", name_of(quota)))
    };
    let said = Diagnostic::new(world.list_live(kinds::QUOTA, namespace).ok()?.iter().find_map(lack)?);
    let said = said.note(format!("the release's record takes {secrets} more, and is written before anything else"));
    Some(Finding::error(Rule::ResourceQuota, FieldPath::root(), said.hint("raise it first, or pass --state-namespace")))
}

/// One resource of one quota.
struct Budget<'a> {
    world: &'a World<'a>,
    deploy: &'a Deploy<'a>,
    namespace: &'a str,
    quota: &'a Value,
    name: &'a str,
    hard: Quantity,
}

type Loaded<'a> = (&'a Demand<'a>, Load);

impl Budget<'_> {
    fn check(&self, demands: &[&Demand<'_>]) -> Known<Vec<(usize, Finding)>> {
        let loads = demands.iter().map(|demand| Ok((*demand, demand.load(self.world, self.quota, self.name)?)));
        let loads: Vec<Loaded<'_>> = loads.collect_vec().into_iter().try_collect()?;
        if !loads.iter().any(|(_, load)| load.asks) {
            return Ok(Vec::new());
        }
        let room = self.hard - usage::used(self.world, self.namespace, self.quota, self.name)? - self.record();
        let lasting: Quantity = loads.iter().map(|(_, load)| load.lasting).sum();
        let least: Quantity = loads.iter().map(|(_, load)| load.least).sum();
        let asking = || loads.iter().filter(|(_, load)| load.asks);

        let mut findings = Vec::new();
        let largest = asking()
            .filter(|(_, load)| load.lasting == load.peak || load.lasting > Quantity::ZERO)
            .max_by_key(|(_, load)| load.lasting);
        if let Some(blamed) = largest.filter(|_| lasting > room) {
            findings.extend(self.shortage(blamed, &loads, lasting - room, false));
        }
        if findings.iter().any(|(_, finding)| finding.is_error()) {
            return Ok(findings);
        }
        for loaded @ (demand, load) in asking().filter(|(_, load)| load.peak > load.lasting) {
            let workload = Workload::of(demand.subject);
            let others = match demand.subject.change {
                Change::Hook { is_early: true } => Quantity::ZERO,
                Change::Hook { .. } => lasting - load.lasting,
                _ if workload.is_some_and(|workload| workload.is(kinds::CRON_JOB)) => lasting - load.lasting,
                // A Job may be done before the pods that come with it are created.
                _ if workload.is_some_and(Workload::runs_to_end) => {
                    loads.iter().map(|(_, load)| load.least.min(Quantity::ZERO)).sum::<Quantity>() - load.least
                }
                _ => least - load.least,
            };
            let is_rollout = workload.is_some_and(|workload| !workload.runs_to_end());
            if others + load.peak > room {
                findings.extend(self.shortage(loaded, &loads, others + load.peak - room, is_rollout));
            } else if lasting - load.lasting + load.peak > room && !matches!(demand.subject.change, Change::Hook { .. })
            {
                let mut risk = self.shortage(loaded, &loads, lasting - load.lasting + load.peak - room, is_rollout);
                risk.iter_mut()
                    .for_each(|(_, finding)| finding.soften("it fits if it gets its turn before the others"));
                findings.extend(risk);
            }
        }
        Ok(findings)
    }

    fn record(&self) -> Quantity {
        let secrets = self.deploy.record.filter(|(home, _)| *home == self.namespace).map_or(0, |(_, secrets)| secrets);
        Charge::of("secrets", &Value::Null).against(self.quota, self.name) * secrets
    }

    /// Nothing, if pods that are on their way out make up for what is `lacking`.
    fn shortage(
        &self,
        (demand, load): &Loaded<'_>,
        all: &[Loaded<'_>],
        lacking: Quantity,
        is_rollout: bool,
    ) -> Option<(usize, Finding)> {
        // A controller tries again, and Berth's own write does not.
        let retries = demand.has_pods() && load.noun == "pod";
        let [leaving, pruned, finishing] = if retries {
            usage::passing(self.world, self.namespace, self.quota, self.name)
        } else {
            Default::default()
        };
        let lacking = lacking - leaving - if self.deploy.waits { Quantity::ZERO } else { pruned };
        if lacking <= Quantity::ZERO {
            return None;
        }
        let mut said =
            if is_rollout { self.no_room_to_move(load, lacking) } else { self.too_much(demand, load, lacking) };
        let resource = if self.name.contains('.') { self.name.to_owned() } else { format!("requests.{}", self.name) };
        said.notes.extend(demand.notes.iter().filter(|(of, _)| *of == resource).map(|(_, note)| note.clone()).unique());
        let others =
            all.iter().filter(|(other, load)| other.position != demand.position && load.lasting > Quantity::ZERO);
        let others = others.sorted_by_key(|(_, load)| std::cmp::Reverse(load.lasting)).collect_vec();
        let (named, rest) = others.split_at(others.len().min(3));
        said.notes.extend(
            named.iter().map(|(other, load)| format!("{} takes {} in this deploy", other.subject.id(), load.lasting)),
        );
        if !rest.is_empty() {
            let taken: Quantity = rest.iter().map(|(_, load)| load.lasting).sum();
            said.notes.push(format!("the rest of this deploy takes {taken}"));
        }
        if self.record() > Quantity::ZERO {
            said.notes.push(format!("the release's record takes {}", self.record()));
        }
        let is_going = self.deploy.pruned.contains(&&ObjectId::new(kinds::QUOTA, self.namespace, name_of(self.quota)));
        if self.deploy.waits && (is_going || pruned >= lacking) {
            said = said
                .hint("what this deploy prunes is in the way until its pods are ready; prune first, or pass --no-wait");
        }
        let path = if is_rollout { FieldPath::of(&["spec", "strategy"]) } else { load.path.clone() };
        let path = if path.get(demand.subject.object.body()).is_null() { load.path.clone() } else { path };
        let mut finding = Finding::error(Rule::ResourceQuota, path, said);
        if finishing >= lacking {
            finding.soften("it fits once the Jobs that are running now have ended");
        }
        Some((demand.position, finding))
    }

    fn too_much(&self, demand: &Demand<'_>, load: &Load, lacking: Quantity) -> Diagnostic {
        let (name, total) = (self.name, load.each * load.count);
        let noun = name.rsplit(['/', '.']).find(|word| matches!(*word, "cpu" | "memory" | "storage")).unwrap_or(name);
        let said = Diagnostic::new(format!("needs more {noun} than ResourceQuota {:?} has left", name_of(self.quota)));
        let free = (total - lacking).max(Quantity::ZERO);
        let sum = match load.noun {
            _ if load.count == 1 || load.each == Quantity::whole(1) && noun == name => String::new(),
            unit => format!("{} {unit}s × {} = ", load.count, load.each),
        };
        let said = said
            .label(format!("{sum}{total} of {name}; {free} is free"))
            .note(format!("the quota allows {}", self.hard));
        let replicas = demand.subject.body()["spec"]["replicas"].count() - load.count + free.holds(load.each);
        match replicas {
            _ if load.noun.is_empty() || demand.subject.body()["spec"]["replicas"].is_null() => said,
            1 => said.hint("1 replica fits"),
            2.. => said.hint(format!("{replicas} replicas fit")),
            _ => said,
        }
    }

    fn no_room_to_move(&self, load: &Load, lacking: Quantity) -> Diagnostic {
        let (name, quota, free) = (self.name, name_of(self.quota), (load.each - lacking).max(Quantity::ZERO));
        Diagnostic::new(format!("has no room in ResourceQuota {quota:?} for a rolling update"))
            .label(format!("a new pod needs {} of {name} before an old one may go; {free} is free", load.each))
            .note(format!("the quota allows {}", self.hard))
            .hint("raise `maxUnavailable`, or the quota")
    }
}
