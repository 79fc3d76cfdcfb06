//! Config Connector's resources: what their `xxxRef` fields point at, and what the cloud calls them.

mod built_in;
mod fields;
mod mappings;
mod pattern;
mod resolver;

pub(crate) use fields::links;
pub use mappings::Mappings;
pub use resolver::{Resolved, Resolver};

use crate::Name;

/// Each service has a group that ends in this. In a [`Name`], it stands for any of them.
pub(crate) const GROUP: &str = "cnrm.cloud.google.com";

pub fn is_managed(group: &str) -> bool {
    group.strip_suffix(GROUP).is_some_and(|service| service.ends_with('.'))
}

/// A kind with no group is then one of Config Connector's.
pub fn named(name: Name) -> Name {
    Name { group: name.group.or(Some(GROUP.into())), ..name }
}
