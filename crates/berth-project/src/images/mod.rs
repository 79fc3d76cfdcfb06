//! Replaces images by name.

mod default_repo;
mod registry;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use berth_manifest::{Diagnostic, FieldPath, Image, Object, ValueExt};
use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

pub use self::registry::image_config;
use crate::selector::Selector;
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

/// The final reference for each name.
#[derive(Default)]
pub struct Images {
    all: Vec<(Wanted, Result<String, Diagnostic>)>,
    digest_source: DigestSource,
    used: Mutex<HashSet<String>>,
}

impl Images {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|(wanted, _)| wanted.name.as_str())
    }

    /// Counts as a use of the image.
    pub(crate) fn get(&self, name: &str) -> Option<Result<String, Diagnostic>> {
        let (wanted, reference) = self.all.iter().find(|(wanted, _)| wanted.name.eq_ignore_ascii_case(name))?;
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(wanted.name.clone());
        Some(reference.clone())
    }

    /// What a manifest's image becomes, if anything. One that is pinned by digest stays.
    fn replacement(&self, image: &str) -> Option<Result<String, Diagnostic>> {
        let image =
            Image::parse(image).filter(|image| image.digest.is_none() && self.digest_source != DigestSource::None)?;
        self.get(image.name)
    }

    /// The same for a live object, whose image has been through a registry: its last path segment can match too.
    pub fn live_replacement(&self, image: &str) -> Option<Result<String, Diagnostic>> {
        let name = Image::parse(image)?.name;
        let last = |name: &'_ str| name.rsplit('/').next().map(str::to_owned);
        self.replacement(name)
            .or_else(|| self.replacement(self.names().filter(|known| last(known) == last(name)).exactly_one().ok()?))
    }

    pub(crate) async fn replace_in(&self, objects: Vec<&mut Object>, selector: &Selector) -> Problems {
        // With no image named, pinning can only mean the manifests' own.
        let pins_all = self.all.is_empty() && self.digest_source == DigestSource::Remote;
        if self.all.is_empty() && !pins_all {
            return Problems::new();
        }
        let objects = objects.into_iter().map(|object| (selector.image_fields(object), object)).collect_vec();
        let written = objects
            .iter()
            .flat_map(|(fields, object)| fields.iter().filter_map(|field| field.get(object.body()).as_str()));
        let decide = async |image: &str| {
            let pinned =
                if pins_all && Image::parse(image).is_some() { Some(registry::pin(image).await) } else { None };
            Some((image.to_owned(), pinned.or_else(|| self.replacement(image))?))
        };
        let replacements: std::collections::HashMap<_, _> =
            join_all(written.unique().map(decide)).await.into_iter().flatten().collect();

        let mut problems = Problems::new();
        for (fields, object) in objects {
            for field in fields {
                match replacements.get(field.get(object.body()).text()) {
                    Some(Ok(reference)) => field
                        .get_mut(object.body_mut())
                        .into_iter()
                        .for_each(|image| *image = reference.as_str().into()),
                    Some(Err(problem)) => problems.push(problem.clone().at(object.place(&field))),
                    None => {}
                }
            }
        }
        problems.into_iter().unique_by(|problem| problem.message.clone()).collect()
    }

    /// A warning for each image that was given and that nothing has used.
    pub fn unused(&self) -> Problems {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let given = self
            .all
            .iter()
            .map(|(wanted, _)| wanted)
            .filter(|wanted| wanted.reference.is_some() && !wanted.may_be_unused);
        let warn = |wanted: &Wanted| {
            let warning = Diagnostic::new(format!("the image override `{}` matches nothing", wanted.name));
            warning.note("an image is matched by its whole name as the manifest has it, unless it is pinned by digest")
        };
        given.filter(|wanted| !used.contains(&wanted.name)).map(warn).collect()
    }
}

/// Every string under an `image` key, outside metadata and status.
pub fn image_fields(body: &Value) -> Vec<FieldPath> {
    fn walk(value: &Value, path: &FieldPath, found: &mut Vec<FieldPath>) {
        let is_nested = |child: &Value| child.is_object() || child.is_array();
        for (index, item) in value.items().iter().enumerate().filter(|(_, item)| is_nested(item)) {
            walk(item, &path.index(index), found);
        }
        for (key, child) in value
            .entries()
            .filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status" | "selector" | "nodeSelector"))
        {
            if key == "image" && child.is_string() {
                found.push(path.key(key));
            } else if is_nested(child) {
                walk(child, &path.key(key), found);
            }
        }
    }
    let mut found = Vec::new();
    walk(body, &FieldPath::root(), &mut found);
    found
}
