//! The images that a project and its flags put in place of the manifests' own.

mod default_repo;
mod registry;
mod replace;

use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, Image};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;

pub use self::registry::image_config;
pub use self::replace::{Images, image_fields};
use crate::{Problems, Project, gather, sources};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DigestSource {
    /// Use the references as they are given.
    #[default]
    Tag,
    /// Add the digest that the registry has for each.
    Remote,
    /// Leave the manifests' images alone.
    None,
}

#[derive(Default)]
pub struct ImageFlags {
    /// `NAME=REF`, or a reference that stands for its own name.
    pub references: Vec<String>,
    /// What `skaffold build --file-output` wrote.
    pub build_artifacts: Option<PathBuf>,
    pub tag: Option<String>,
    pub default_repo: Option<String>,
    pub digest_source: DigestSource,
}

/// The images that a project and its flags ask for.
#[derive(Default)]
pub(crate) struct Overrides {
    /// Skaffold's artifacts come first, in their order.
    wanted: Vec<Wanted>,
    pub(crate) default_repo: Option<String>,
    pub(crate) multi_level_repo: bool,
    digest_source: DigestSource,
}

#[derive(Clone)]
struct Wanted {
    name: String,
    /// Absent for an artifact that has been given no tag.
    reference: Option<String>,
    /// Whether it is normal for no manifest to use it, as with an artifact that others are built from.
    may_be_unused: bool,
    /// By a flag, which a build does not override.
    is_given: bool,
}

fn parse(reference: &str) -> Result<Image<'_>, Diagnostic> {
    Image::parse(reference).ok_or_else(|| Diagnostic::new(format!("`{reference}` is not a valid image reference")))
}

impl Overrides {
    fn entry(&mut self, name: &str) -> &mut Wanted {
        let name = Image::parse(name).map_or(name, |image| image.name).to_lowercase();
        let position = self.wanted.iter().position(|wanted| wanted.name == name).unwrap_or_else(|| {
            self.wanted.push(Wanted { name, reference: None, may_be_unused: false, is_given: false });
            self.wanted.len() - 1
        });
        &mut self.wanted[position]
    }

    pub(crate) fn declare_artifact(&mut self, name: &str, may_be_unused: bool) {
        self.entry(name).may_be_unused = may_be_unused;
    }

    pub(crate) fn set(&mut self, name: &str, reference: &str) -> Result<(), Diagnostic> {
        self.entry(name).reference = Some(parse(reference)?.to_string());
        Ok(())
    }

    fn give(&mut self, name: &str, reference: &str) -> Result<(), Diagnostic> {
        self.entry(name).is_given = true;
        self.set(name, reference)
    }

    fn in_repository(&self, reference: &str) -> Result<String, Diagnostic> {
        Ok(match &self.default_repo {
            Some(repo) => default_repo::apply(parse(reference)?, repo.trim_end_matches('/'), self.multi_level_repo),
            None => reference.to_owned(),
        })
    }

    fn find(&self, name: &str) -> Option<&Wanted> {
        self.wanted
            .iter()
            .find(|wanted| wanted.name.eq_ignore_ascii_case(Image::parse(name).map_or(name, |image| image.name)))
    }

    pub(crate) fn apply(&mut self, flags: &ImageFlags) -> Result<(), Problems> {
        let set = |given: &String| {
            let (name, reference) = given.split_once('=').unwrap_or((given, given));
            Ok(self.give(name, reference)?)
        };
        gather(flags.references.iter().map(set))?;
        if let Some(file) = &flags.build_artifacts {
            self.read_builds(file)?;
        }
        if flags.tag.is_some() && self.wanted.is_empty() {
            return Err(Diagnostic::new("--tag has no image to apply to").hint("use --image NAME=REF").into());
        }
        for (wanted, tag) in self.wanted.iter_mut().zip(flags.tag.iter().cycle()) {
            let tagged = format!("{}:{tag}", parse(wanted.reference.as_ref().unwrap_or(&wanted.name))?.name);
            (wanted.reference, wanted.is_given) = (Some(parse(&tagged)?.to_string()), true);
        }
        self.default_repo = flags.default_repo.clone().or(self.default_repo.take()).filter(|repo| !repo.is_empty());
        self.digest_source = flags.digest_source;
        Ok(())
    }

    fn read_builds(&mut self, file: &Path) -> Result<(), Diagnostic> {
        let source = sources::open(file)?;
        let listed: Value = serde_json::from_str(source.text()).unwrap_or_default();
        let pairs = listed["builds"]
            .as_array()
            .map(|builds| builds.iter().map(|build| build["imageName"].as_str().zip(build["tag"].as_str())));
        let pairs: Vec<_> = pairs.and_then(Iterator::collect).ok_or_else(|| {
            Diagnostic::new(format!("{} is not a list of builds", source.name()))
                .hint(r#"expected {"builds": [{"imageName": "app", "tag": "REF"}]}"#)
        })?;
        pairs.into_iter().try_for_each(|(name, reference)| self.give(name, reference))
    }

    /// An image that has no tag or no digest is a problem only once something uses it.
    pub(crate) async fn resolve(&self) -> Images {
        let resolve = async |wanted: &Wanted| {
            // Without digests or tags, an artifact stands for itself where a chart's values ask for it.
            let as_written = (self.digest_source == DigestSource::None).then_some(&wanted.name);
            let Some(reference) = wanted.reference.as_ref().or(as_written) else {
                let hint = format!(
                    "only `berth dev` builds images; pass --images {0}=REF, --build-artifacts FILE or --tag TAG",
                    wanted.name
                );
                return Err(Diagnostic::new(format!("the artifact `{}` has no tag", wanted.name)).hint(hint));
            };
            let reference = self.in_repository(reference)?;
            if self.digest_source == DigestSource::Remote { registry::pin(&reference).await } else { Ok(reference) }
        };
        let references = join_all(self.wanted.iter().map(resolve)).await;
        let all = self.wanted.iter().cloned().zip(references).collect();
        Images { all, digest_source: self.digest_source, used: Mutex::default() }
    }
}

impl Project {
    /// Whether a flag has said which image to use.
    pub fn is_image_given(&self, name: &str) -> bool {
        self.images.find(name).is_some_and(|wanted| wanted.is_given)
    }

    /// What the image of this name becomes, with another tag if there is one.
    pub fn image(&self, name: &str, tag: Option<&str>) -> Result<String, Diagnostic> {
        let own = self.images.find(name).and_then(|wanted| wanted.reference.as_deref());
        match tag {
            Some(tag) => self.images.in_repository(&format!("{}:{tag}", parse(own.unwrap_or(name))?.name)),
            None => own.map_or(Ok(name.to_owned()), |own| self.images.in_repository(own)),
        }
    }

    pub fn set_image(&mut self, name: &str, reference: &str) -> Result<(), Diagnostic> {
        self.images.set(name, reference)
    }

    /// Those of all the images that it replaces.
    pub fn image_names(&self) -> impl Iterator<Item = &str> {
        self.images.wanted.iter().filter(|wanted| wanted.reference.is_some()).map(|wanted| wanted.name.as_str())
    }
}
