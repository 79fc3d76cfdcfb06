//! Skaffold's rules for moving an image into another repository.

use berth_manifest::Image;

const MAX_NAME_BYTES: usize = 255;

pub(super) fn apply(image: Image<'_>, repo: &str, is_multi_level: bool) -> String {
    let is_google =
        project(repo).is_some_and(|project| project.contains("gcr.io") || project.contains("-docker.pkg.dev"));
    let mut name = match image.name {
        name if name.strip_prefix(repo).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) => name.to_owned(),
        name if is_google || is_multi_level => {
            let shared = project(name).filter(|own| Some(*own) == project(repo));
            format!("{repo}/{}", name[shared.map_or(0, str::len)..].trim_start_matches('/'))
        }
        name => format!("{repo}/{}", name.replace(['/', '.', '_', ':', '@'], "_")),
    };
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    Image { name: &name, ..image }.to_string()
}

/// The `host/id` that a name starts with, if the second part can be a Google Cloud project's ID.
fn project(name: &str) -> Option<&str> {
    let mut segments = name.split('/');
    let (host, id) = (segments.next()?, segments.next()?);
    let is_id = (6..=30).contains(&id.len())
        && id.starts_with(|c: char| c.is_ascii_lowercase())
        && !id.ends_with('-')
        && id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_id.then(|| &name[..host.len() + 1 + id.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_skaffolds_three_rules() {
        for (image, repo, is_multi_level, expected) in [
            ("example.com/team/app:1", "example.com/team", false, "example.com/team/app:1"),
            ("example.com/teammate/app:1", "example.com/team", false, "example.com/team/example_com_teammate_app:1"),
            (
                "gcr.io/first-project/app:1",
                "gcr.io/other-project",
                false,
                "gcr.io/other-project/gcr.io/first-project/app:1",
            ),
            ("gcr.io/first-project/app:1", "gcr.io/first-project/dev", false, "gcr.io/first-project/dev/app:1"),
            ("tools/app@sha256:00", "example.com/team", true, "example.com/team/tools/app@sha256:00"),
        ] {
            assert_eq!(apply(Image::parse(image).unwrap(), repo, is_multi_level), expected);
        }
    }
}
