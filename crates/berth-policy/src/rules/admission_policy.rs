//! ValidatingAdmissionPolicy: CEL expressions, run for each policy, binding and parameter object that match.

use std::borrow::Cow;

use berth_manifest::{Diagnostic, FieldPath, GroupKind, ObjectId, ValueExt, kinds, labels};
use berth_schema::{Fault, Scope};
use itertools::Itertools;
use serde_json::{Value, json};

use super::matching::{matches, operation};
use crate::finding::Finding;
use crate::review::{Author, Review};
use crate::world::{Known, Unknown, World, name_of};
use crate::{Query, Rule};

/// A policy with one of its bindings.
pub(crate) struct Bound<'a> {
    policy: &'a Value,
    binding: &'a Value,
}

pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    // No policy may judge a policy, so that a broken one can always be mended.
    if review.id.group == kinds::ADMISSION_POLICY.0 {
        return Ok(());
    }
    let world = review.world;
    let has_new_bindings = || !world.changed(kinds::ADMISSION_BINDING, "").is_empty();
    let all = match all_bound(world) {
        Err(_) if review.unseen.is_some() && !has_new_bindings() => return Ok(()),
        all => all?,
    };
    for bound in all {
        if review.is_early && world.comes_or_goes(&ObjectId::new(kinds::ADMISSION_BINDING, "", name_of(bound.binding)))
        {
            continue;
        }
        if review.unseen.as_ref().is_some_and(|unseen| !bound.may_differ(world, &review.id.namespace, unseen)) {
            continue;
        }
        if let Err(Unknown(reason)) = bound.apply(review) {
            let reason = format!("policy {:?}: {reason}", name_of(bound.policy));
            review.findings.push(Finding::unverified(Rule::ValidatingAdmissionPolicy, &reason));
        }
    }
    Ok(())
}

fn all_bound<'a>(world: &World<'a>) -> Known<Vec<Bound<'a>>> {
    let bindings = world.list(kinds::ADMISSION_BINDING, "")?;
    if bindings.is_empty() {
        return Ok(Vec::new());
    }
    let policies = world.list(kinds::ADMISSION_POLICY, "")?;
    let policy_of =
        |binding: &Value| policies.iter().copied().find(|policy| binding["spec"]["policyName"] == name_of(policy));
    Ok(bindings.into_iter().filter_map(|binding| Some(Bound { policy: policy_of(binding)?, binding })).collect())
}

/// Whether a denial that the server gave in a dry run may not hold for the real write. If so, this gives the objects
/// of the deploy that make the difference.
pub(crate) fn is_superseded<'a>(review: &Review<'a>, message: &str, unseen: &[&str]) -> Option<Vec<&'a ObjectId>> {
    let (world, namespace) = (review.world, &review.id.namespace);
    let quoted =
        |lead: &str| message.split_once(lead).and_then(|(_, rest)| rest.split('\'').next()).unwrap_or_default();
    let (policy, binding) = (quoted("ValidatingAdmissionPolicy '"), quoted("with binding '"));
    if world.is_pruned(&ObjectId::new(kinds::ADMISSION_POLICY, "", policy))
        || world.is_pruned(&ObjectId::new(kinds::ADMISSION_BINDING, "", binding))
    {
        return matches!(review.author, Author::Controller(_)).then(Vec::new);
    }
    let bound = all_bound(world).ok()?.into_iter().find(|bound| name_of(bound.binding) == binding)?;
    bound.may_differ(world, namespace, unseen).then(|| bound.changed_inputs(world, namespace))
}

impl<'a> Bound<'a> {
    fn param_kind(&self) -> Option<GroupKind<'a>> {
        let kind = &self.policy["spec"]["paramKind"];
        Some((kinds::split_api_version(kind["apiVersion"].text()).0, kind["kind"].as_str()?))
    }

    fn changed_inputs(&self, world: &World<'a>, namespace: &str) -> Vec<&'a ObjectId> {
        let named = [
            ObjectId::new(kinds::ADMISSION_POLICY, "", name_of(self.policy)),
            ObjectId::new(kinds::ADMISSION_BINDING, "", name_of(self.binding)),
            ObjectId::new(kinds::NAMESPACE, "", namespace),
        ];
        let named = named.iter().filter_map(|id| world.subject(id)).filter(|subject| subject.is_written());
        let reference = &self.binding["spec"]["paramRef"];
        let homes = [reference["namespace"].as_str().unwrap_or(namespace), ""];
        let params =
            self.param_kind().into_iter().cartesian_product(homes).flat_map(|(kind, home)| world.changed(kind, home));
        let params = params.filter(|id| reference["name"].as_str().is_none_or(|name| name == id.name));
        named.map(|subject| subject.id()).chain(params).unique().collect()
    }

    /// Whether its verdict on the real write may differ from that in a dry run.
    fn may_differ(&self, world: &World<'a>, namespace: &str, unseen: &[&str]) -> bool {
        let mentions = || {
            let text = self.policy["spec"].to_string();
            unseen.iter().any(|word| text.contains(word))
        };
        !self.changed_inputs(world, namespace).is_empty() || !unseen.is_empty() && mentions()
    }

    fn apply(&self, review: &mut Review<'_>) -> Known<()> {
        let (policy, binding) = (&self.policy["spec"], &self.binding["spec"]);
        let denies = binding["validationActions"].lists("Deny");
        if !denies && !binding["validationActions"].lists("Warn")
            || !matches(review, &policy["matchConstraints"], "resourceRules", false)?
            || !matches(review, &binding["matchResources"], "resourceRules", true)?
        {
            return Ok(());
        }
        let params = self.params(review)?;
        let mut failures = Vec::new();
        if params.is_empty() && binding["paramRef"]["parameterNotFoundAction"] != "Allow" {
            failures.extend(self.on_error("its binding finds no parameters".into()));
        }
        for params in params {
            failures.extend(self.evaluate(review, params)?);
        }
        for failure in failures.into_iter().unique() {
            let (verb, name) = (if denies { "is denied" } else { "is warned of" }, name_of(self.policy));
            let said = Diagnostic::new(format!("{verb} by ValidatingAdmissionPolicy {name:?}: {failure}"));
            let said = said.note(format!("its binding is {:?}", name_of(self.binding)));
            if denies {
                review.refuse(FieldPath::root(), said).is_curable = true;
            } else {
                review.warn(FieldPath::root(), said);
            }
        }
        Ok(())
    }

    fn on_error(&self, error: String) -> Option<String> {
        (self.policy["spec"]["failurePolicy"] != "Ignore").then_some(error)
    }

    /// One null for a policy that takes none.
    fn params<'w>(&self, review: &Review<'w>) -> Known<Vec<&'w Value>> {
        let reference = &self.binding["spec"]["paramRef"];
        let Some(kind) = self.param_kind().filter(|_| reference.is_object()) else { return Ok(vec![&Value::Null]) };
        // A custom kind may be of either scope. A lookup in the wrong one finds nothing.
        let namespace = reference["namespace"].as_str().unwrap_or(&review.id.namespace);
        let mut found = Vec::new();
        for home in [namespace, ""].into_iter().unique() {
            match reference["name"].as_str() {
                Some(name) => found.extend(review.world.get(&ObjectId::new(kind, home, name))?),
                None => found.extend(review.world.list(kind, home)?),
            }
            if !found.is_empty() {
                break;
            }
        }
        found.retain(|object| labels::selects(&reference["selector"], &object["metadata"]["labels"]));
        Ok(found)
    }

    fn evaluate(&self, review: &Review<'_>, params: &Value) -> Known<Vec<String>> {
        let policy = &self.policy["spec"];
        let text = policy.to_string();
        let lacks_fields = |owner: &Value| owner["fieldsV1"].is_null();
        if text.contains("fieldsV1") && review.object["metadata"]["managedFields"].items().iter().any(lacks_fields) {
            return Err(Unknown("it reads who owns each field, which only the write will show".into()));
        }
        let mut scope = Scope::default();
        let mut object = Cow::Borrowed(&*review.object);
        if name_of(&object).is_empty() {
            object.to_mut().set_at(&["metadata", "name"], final_name(review));
        }
        scope.bind("object", &object);
        scope.bind("oldObject", review.old.unwrap_or(&Value::Null));
        scope.bind("params", params);
        scope.bind("request", &request(review, text.contains("userInfo"))?);
        if text.contains("namespaceObject") {
            let is_namespaced = !review.id.namespace.is_empty();
            scope.bind("namespaceObject", &if is_namespaced { review.namespace()? } else { Value::Null });
        }
        scope.define(
            policy["variables"].items().iter().map(|variable| (variable["name"].text(), variable["expression"].text())),
        );

        // A field that is missing here may be one that the server fills in.
        let on_fault = |expression: &str, fault: Fault| match fault {
            Fault::NoSuchKey(key) if review.is_defaulted => {
                Ok(self.on_error(format!("expression '{}' resulted in error: no such key: {key}", expression.trim())))
            }
            Fault::NoSuchKey(key) => Err(Unknown(format!("it reads the field `{key}`, which the server may fill in"))),
            fault => Err(Unknown(fault.to_string())),
        };
        let conditions = policy["matchConditions"].items().iter().map(|condition| condition["expression"].text());
        let conditions = conditions.map(|expression| (expression, scope.holds(expression))).collect_vec();
        if conditions.iter().any(|(_, holds)| matches!(holds, Ok(false))) {
            return Ok(Vec::new());
        }
        if let Some((expression, Err(fault))) = conditions.into_iter().find(|(_, holds)| holds.is_err()) {
            return Ok(on_fault(expression, fault)?.into_iter().collect());
        }
        let (mut failures, mut unknown) = (Vec::new(), None);
        for validation in policy["validations"].items() {
            let expression = validation["expression"].text();
            match scope.holds(expression).map_err(|fault| on_fault(expression, fault)) {
                Ok(true) => {}
                Ok(false) => {
                    failures.push(scope.message(validation, || format!("failed expression: {}", expression.trim())))
                }
                Err(Ok(failure)) => failures.extend(failure),
                Err(Err(reason)) => unknown = Some(reason),
            }
        }
        unknown.filter(|_| failures.is_empty()).map_or(Ok(failures), Err)
    }
}

/// The server has generated a name by the time that policies run.
fn final_name(review: &Review<'_>) -> String {
    match (name_of(&review.object), review.author) {
        ("", Author::Controller("statefulset-controller")) if review.id.is(kinds::POD) => {
            review.spec()["hostname"].text().to_owned()
        }
        ("", _) => format!("{}bcdfg", review.object["metadata"]["generateName"].text()),
        (name, _) => name.to_owned(),
    }
}

fn request(review: &Review<'_>, needs_user: bool) -> Known<Value> {
    let user = match review.author {
        Author::Given(request) => return Ok(request.clone()),
        Author::Caller if needs_user => review.world.ask(Query::Caller)?.first().cloned().unwrap_or_default(),
        Author::Caller => Value::Null,
        Author::Controller(name) => json!({
            "username": format!("system:serviceaccount:kube-system:{name}"),
            "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
        }),
    };
    let (id, version) = (&review.id, review.version);
    let kind = json!({"group": id.group, "version": version, "kind": id.kind});
    let resource = json!({"group": id.group, "version": version, "resource": review.resource});
    let mut request = json!({
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "name": final_name(review), "operation": operation(review), "userInfo": user, "dryRun": false,
    });
    if !id.namespace.is_empty() {
        request["namespace"] = id.namespace.as_str().into();
    }
    Ok(request)
}
