use std::fmt;

/// An image reference, split and otherwise as it was written: `nginx` is not `docker.io/library/nginx`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Image<'a> {
    pub name: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix("ko://").unwrap_or(text);
        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        // A colon before the last slash belongs to the registry's port.
        let tagged = rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (name, tag) = tagged.map_or((rest, None), |(name, tag)| (name, Some(tag)));
        let is_word = |word: &str, extra: &str| {
            !word.is_empty()
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || extra.contains(c))
        };
        let is_valid = name.split('/').all(|segment| is_word(segment, ":"))
            && tag.is_none_or(|tag| is_word(tag, ""))
            && digest.is_none_or(|digest| digest.contains(':') && is_word(digest, ":+"));
        is_valid.then_some(Self { name, tag, digest })
    }

    /// The registry that the name starts with, if it names one, and the rest.
    pub fn split_registry(&self) -> (Option<&'a str>, &'a str) {
        match self.name.split_once('/') {
            Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => (Some(first), path),
            _ => (None, self.name),
        }
    }
}

impl fmt::Display for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.tag.map_or(Ok(()), |tag| write!(f, ":{tag}"))?;
        self.digest.map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_ports_tags_and_digests() {
        let parts = |text| Image::parse(text).map(|image| (image.name, image.tag, image.digest));
        assert_eq!(parts("localhost:5000/app"), Some(("localhost:5000/app", None, None)));
        assert_eq!(parts("a.io:1/b:v1@sha256:00"), Some(("a.io:1/b", Some("v1"), Some("sha256:00"))));
        assert_eq!(parts("ko://example.com/cmd"), Some(("example.com/cmd", None, None)));
        assert_eq!(["", "a b", "app:", "a//b", "app@x", "$(IMAGE)"].map(parts), [None; 6]);
    }
}
