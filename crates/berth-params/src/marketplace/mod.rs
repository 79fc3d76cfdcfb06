//! Apps of Google Cloud Marketplace.

mod constraints;
mod deployer;
mod schema;

use berth_manifest::{Diagnostic, Place, ValueExt};
use itertools::Itertools;
use serde_json::Value;

pub use self::constraints::{Constraints, Site, Verdicts};
pub use self::deployer::Deployer;
use crate::Params;
use crate::model::{ImagePart, Supply};
use crate::objects::Role;

/// The key under which a deployer's values name the images' repository.
pub(crate) const REPO_PREFIX: &str = "__image_repo_prefix__";

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const DEPLOYER_COMPONENT: &str = "deployer.marketplace.cloud.google.com";
pub const DEPLOYER_RBAC_COMPONENT: &str = "deployer-rbac.marketplace.cloud.google.com";
pub const PULL_SECRET_ANNOTATION: &str = "marketplace.cloud.google.com/imagePullSecret";

/// What a `schema.yaml` says besides its properties.
pub struct App {
    /// Of the Application's API.
    pub api_version: Option<String>,
    pub constraints: Constraints,
    /// What Marketplace would refuse, and Berth can do all the same.
    pub warnings: Vec<Diagnostic>,
    /// Only a v2 schema has one.
    pub(crate) version: Option<String>,
    /// Each value's name, its image's, and the part of that image which it is.
    images: Vec<(String, String, ImagePart)>,
    images_place: Place,
    deployer_roles: Vec<Role>,
    supports_kalm: bool,
}

impl App {
    pub fn is_v2(&self) -> bool {
        self.version.is_some()
    }

    pub(crate) fn image_values(&self, repo: Option<&str>) -> Result<Vec<(String, Value)>, Diagnostic> {
        let project = |(name, image, part): &(String, String, ImagePart)| {
            let repository = format!("{}/{image}", repo?.trim_end_matches('/'));
            let image = format!("{}:{}", repository.trim_end_matches('/'), self.version.as_ref()?);
            Some((name.clone(), part.of(&image)?.into()))
        };
        self.images.iter().map(project).collect::<Option<_>>().ok_or_else(|| {
            let problem =
                Diagnostic::new("the app's images need the repository that they are in").at(self.images_place.clone());
            problem.hint(format!("pass --image-repo REGISTRY/PATH, or give the value {REPO_PREFIX}"))
        })
    }
}

impl Params {
    /// A v1 app's default image, with what all of those start with replaced by the images' repository.
    pub(crate) fn relocated(&self, image: &str) -> String {
        let images = self.all.iter().filter(|param| matches!(param.supply, Supply::Image));
        let names = images.filter_map(|param| ImagePart::Name.of(param.default.as_ref()?.text()));
        let common = names.map(|name| name.split('/').collect_vec()).reduce(|common, name| {
            common.into_iter().zip(name).take_while(|(one, other)| one == other).map(|(segment, _)| segment).collect()
        });
        let rest = common.filter(|common| !common.is_empty()).and_then(|common| image.strip_prefix(&common.join("/")));
        self.settings
            .image_repo
            .as_ref()
            .zip(rest)
            .map_or_else(|| image.to_owned(), |(repo, rest)| format!("{}{rest}", repo.trim_end_matches('/')))
    }
}

pub(crate) fn label_provisioned(object: &mut Value, property: &str) {
    object.set_at(&["metadata", "labels", COMPONENT_LABEL], "auto-provisioned.marketplace.cloud.google.com");
    object.set_at(&["metadata", "labels", "marketplace.cloud.google.com/auto-provisioned-for-property"], property);
}

/// A value as Marketplace's programs print it.
pub fn spelling(value: &Value) -> String {
    match value {
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
