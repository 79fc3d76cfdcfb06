//! HostAutomounter and HostPathEnforcer: the node's folders that pods get, and those that they may have.

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, Digest, FieldPath, ValueExt, kinds};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::review::Review;
use crate::settings::HostPaths;
use crate::world::Known;

/// An absolute path, with `.`, `..` and repeated slashes resolved.
pub(crate) fn segments(path: &str) -> Option<Vec<&str>> {
    let mut segments = Vec::new();
    for segment in path.strip_prefix('/')?.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    Some(segments)
}

/// The same for every pod, and a valid name for any path.
fn volume_name(segments: &[&str]) -> String {
    let words = segments.iter().flat_map(|segment| segment.split(|c: char| !c.is_ascii_alphanumeric()));
    let readable = std::iter::once("host").chain(words.filter(|word| !word.is_empty())).join("-").to_lowercase();
    format!("{readable:.50}-{:.8}", Digest::of(segments.join("/")).to_string())
}

pub(super) fn mount(review: &mut Review<'_>) -> Known<()> {
    let Some(settings) = &review.policy.host_automounter else { return Ok(()) };
    for wanted in settings.paths.iter().filter_map(|path| segments(path)) {
        let is_wanted = |path: &Value| segments(path.text()).as_ref() == Some(&wanted);
        let mut containers = review.new_containers("name");
        containers.retain(|(_, container)| {
            !container["volumeMounts"].items().iter().any(|mount| is_wanted(&mount["mountPath"]))
        });
        let existing = review.spec()["volumes"].items().iter().find(|volume| is_wanted(&volume["hostPath"]["path"]));
        let path = format!("/{}", wanted.join("/"));
        let name = match existing {
            Some(volume) => volume["name"].text().to_owned(),
            None if containers.is_empty() || !review.creates(kinds::POD) => continue,
            None => {
                let name = volume_name(&wanted);
                review.push(&FieldPath::of(&["spec"]), "volumes", json!({"name": name, "hostPath": {"path": path}}));
                name
            }
        };
        for (container, _) in containers {
            review.push(
                &container,
                "volumeMounts",
                json!({"name": name, "mountPath": path, "readOnly": settings.read_only}),
            );
        }
    }
    Ok(())
}

fn allows(allowed: &HostPaths, path: &str) -> bool {
    let Some(path) = segments(path) else { return false };
    allowed.paths.iter().any(|exact| segments(exact).as_ref() == Some(&path))
        || allowed.prefixes.iter().filter_map(|prefix| segments(prefix)).any(|prefix| path.starts_with(&prefix))
}

/// An update cannot add a volume, but can add a container that mounts one from before the policy.
pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    let Some(allowed) = review.policy.host_path_enforcer.as_ref().filter(|_| review.id.is(kinds::POD)) else {
        return Ok(());
    };
    let containers = review.new_containers("name");
    let is_mounted = |volume: &Value| {
        let mut mounts = containers.iter().flat_map(|(_, container)| container["volumeMounts"].items());
        review.old.is_none() || mounts.any(|mount| mount["name"] == volume["name"])
    };
    let volumes = PodSpec::of_pod(&review.object)
        .volumes()
        .filter(|(_, volume)| !volume["hostPath"].is_null() && is_mounted(volume));
    for field in volumes.map(|(path, _)| path.key("hostPath").key("path")).collect_vec() {
        let path = field.get(&review.object).text();
        if allows(allowed, path) {
            continue;
        }
        let mut said = Diagnostic::new(format!("breaks HostPathEnforcer: {path} is not an allowed host path"));
        let prefixes = allowed.prefixes.iter().map(|prefix| format!("{prefix} and below"));
        let listed = allowed.paths.iter().cloned().chain(prefixes).join(", ");
        said = said.note(format!("allowed: {}", if listed.is_empty() { "none" } else { &listed }));
        let mut automounts = review.policy.host_automounter.iter().flat_map(|settings| &settings.paths);
        if automounts.any(|automount| segments(automount) == segments(path)) {
            said = said.hint("HostAutomounter mounts it, so add it to HostPathEnforcer's `paths`");
        }
        review.refuse(field, said);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_segments_after_normalising() {
        let allowed = HostPaths { paths: vec!["/etc/ldap.conf".into()], prefixes: vec!["/data/project/".into()] };
        let allows_all = |paths: &[&str]| paths.iter().map(|path| allows(&allowed, path)).all_equal_value().ok();
        assert_eq!(
            allows_all(&["/etc//ldap.conf", "/data/project", "/data/./project/a/", "/x/../data/project/a"]),
            Some(true)
        );
        assert_eq!(
            allows_all(&["/etc/ldap.conf/x", "/data/projects", "/data/project/../../etc", "data/project", "/", ""]),
            Some(false)
        );
        assert!(!allows(&HostPaths::default(), "/data"));
    }

    #[test]
    fn paths_that_read_alike_get_distinct_valid_names() {
        let long = "x".repeat(80);
        let names = [&["a.b"][..], &["a", "b"], &["Ä_"], &[], &[&long]].map(volume_name);
        assert!(names.iter().all_unique());
        let label = regex::Regex::new("^[a-z0-9][a-z0-9-]{0,61}[a-z0-9]$").unwrap();
        assert!(names.iter().all(|name| label.is_match(name)), "{names:?}");
    }
}
