//! RegistryEnforcer: images come from listed registries only.

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, Image, ValueExt, kinds};
use itertools::Itertools;

use crate::review::Review;
use crate::world::Known;

const DOCKER_HUB: &str = "docker.io";

/// A registry and the path in it, as a container runtime reads a name: `acme/app` is `docker.io/acme/app`.
pub(crate) fn place(name: &str) -> Option<Vec<String>> {
    let name = name.trim_end_matches('/');
    let mut segments = name.split('/').map(str::to_owned).collect_vec();
    let is_word = |(position, segment): (usize, &String)| {
        let fits = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || c == ':' && position == 0;
        segment.starts_with(|c: char| c.is_ascii_alphanumeric()) && segment.chars().all(fits)
    };
    if !segments.iter().enumerate().all(is_word) {
        return None;
    }
    let first = segments[0].to_lowercase();
    if !first.contains(['.', ':']) && first != "localhost" && first == segments[0] {
        segments.insert(0, DOCKER_HUB.into());
    } else {
        segments[0] = if first == "index.docker.io" { DOCKER_HUB.into() } else { first };
    }
    Some(segments)
}

fn repository(image: &str) -> Option<Vec<String>> {
    let name = Image::parse(image).filter(|_| !image.contains("://"))?.name;
    // A name of one segment is never a registry, whatever dots it has.
    let mut segments = if name.contains('/') { place(name)? } else { place(&format!("{DOCKER_HUB}/{name}"))? };
    if segments.len() == 2 && segments[0] == DOCKER_HUB {
        segments.insert(1, "library".into());
    }
    Some(segments)
}

fn allows(registries: &[String], image: &str) -> bool {
    let mut allowed = registries.iter().filter_map(|registry| place(registry));
    repository(image).is_some_and(|repository| allowed.any(|allowed| repository.starts_with(&allowed)))
}

pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    let registries = review.policy.registry_enforcer.as_ref().map_or(&[][..], |settings| &settings.registries);
    let containers = review.new_containers("image").into_iter().map(|(path, _)| path.key("image"));
    let volumes = PodSpec::of_pod(&review.object).volumes().filter(|(_, volume)| volume["image"].is_object());
    let volumes = volumes.filter(|_| review.creates(kinds::POD)).map(|(path, _)| path.key("image").key("reference"));
    for path in containers.chain(volumes).collect_vec() {
        let image = path.get(&review.object).text();
        if !allows(registries, image) {
            let said =
                Diagnostic::new(format!("breaks RegistryEnforcer: the image {image:?} is not in an approved registry"));
            let approved = if registries.is_empty() { "none".into() } else { registries.join(", ") };
            review.refuse(path, said.note(format!("approved: {approved}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_segments_of_the_name_that_a_runtime_would_pull() {
        for (registry, image, expected) in [
            ("r.example.com", "r.example.com/app:1", true),
            ("R.example.com/", "r.EXAMPLE.com/a/b@sha256:00", true),
            ("r.example.com", "r.example.com.evil.test/app", false),
            ("r.example.com", "r.example.com:5000/app", false),
            ("r.example.com", "r.example.com", false),
            ("r.example.com", "evil.test/r.example.com/app", false),
            ("r.example.com:5000", "r.example.com:5000/app", true),
            ("r.example.com/team", "r.example.com/team/app", true),
            ("r.example.com/team", "r.example.com/team-b/app", false),
            ("r.example.com/team", "r.example.com/team/../other/app", false),
            ("r.example.com", "ko://r.example.com/app", false),
            ("docker.io", "nginx", true),
            ("docker.io", "Evil/app", false),
            ("docker.io/library", "index.docker.io/nginx:1", true),
            ("docker.io/library", "acme/nginx", false),
            ("acme", "docker.io/acme/app", true),
            ("acme", "acme", false),
            ("docker.io", "", false),
        ] {
            assert_eq!(allows(&[registry.into()], image), expected, "{registry} {image}");
        }
        assert!(!allows(&[], "nginx"));
    }
}
