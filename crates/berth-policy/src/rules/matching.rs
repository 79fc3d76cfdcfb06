//! Whether a webhook, a policy or a binding is about a request. They all say so in the same terms.

use berth_manifest::{ValueExt, kinds, labels};
use serde_json::Value;

use crate::review::{Author, Review};
use crate::world::Known;

/// `rules` names the list that must have a rule for the request, unless it is empty and `is_open`.
pub(crate) fn matches(review: &Review<'_>, scope: &Value, rules: &str, is_open: bool) -> Known<bool> {
    let any_fits = |list: &str| scope[list].items().iter().any(|rule| fits(review, rule));
    let is_listed = any_fits(rules) || is_open && scope[rules].items().is_empty();
    let mut versions = [&*review.object].into_iter().chain(review.old);
    let is_selected = versions.any(|object| labels::selects(&scope["objectSelector"], &object["metadata"]["labels"]));
    if !is_listed || any_fits("excludeResourceRules") || !is_selected {
        return Ok(false);
    }
    let selector = &scope["namespaceSelector"];
    if review.id.is(kinds::NAMESPACE) {
        return Ok(labels::selects(selector, &review.object["metadata"]["labels"]));
    }
    let is_about_all = review.id.namespace.is_empty() || selector.entries().next().is_none();
    Ok(is_about_all || labels::selects(selector, &review.namespace()?["metadata"]["labels"]))
}

pub(super) fn operation(review: &Review<'_>) -> &'static str {
    if review.old.is_some() { "UPDATE" } else { "CREATE" }
}

fn fits(review: &Review<'_>, rule: &Value) -> bool {
    let has = |list: &str, word: &str| rule[list].lists(word) || rule[list].lists("*");
    let subresource = if let Author::Given(request) = review.author { request["subResource"].text() } else { "" };
    let names_resource = rule["resources"].items().iter().any(|listed| {
        let (resource, listed_subresource) = listed.text().split_once('/').unwrap_or((listed.text(), ""));
        [review.resource, "*"].contains(&resource) && [subresource, "*"].contains(&listed_subresource)
    });
    let other_scope = if review.id.namespace.is_empty() { "Namespaced" } else { "Cluster" };
    has("operations", operation(review))
        && has("apiGroups", &review.id.group)
        && has("apiVersions", review.version)
        && names_resource
        && rule["scope"] != other_scope
        && (rule["resourceNames"].items().is_empty() || rule["resourceNames"].lists(&review.id.name))
}
