//! Picks a config's profiles and lays them over it.

use berth_manifest::{Diagnostic, Origin, ValueExt};
use regex::Regex;
use serde_json::Value;

use super::Templates;
use super::schema::{Activation, PROFILE_KEYS, Profile};
use crate::Command;

pub(super) struct Circumstances<'a> {
    pub(super) command: Command,
    pub(super) context: &'a str,
    pub(super) templates: &'a Templates,
}

/// The positions of the active profiles: those that activate themselves, and then those asked for, in that order.
pub(super) fn active(
    profiles: &[Profile],
    asked: &[String],
    circumstances: &Circumstances<'_>,
) -> Result<Vec<usize>, Diagnostic> {
    let mut active = Vec::new();
    for (position, profile) in profiles.iter().enumerate().filter(|(_, profile)| !profile.activation.is_empty()) {
        let met: Vec<bool> =
            profile.activation.iter().map(|activation| circumstances.meet(activation)).collect::<Result<_, _>>()?;
        if if profile.requires_all_activations { !met.contains(&false) } else { met.contains(&true) } {
            active.push(position);
        }
    }
    for name in asked {
        let named = profiles.iter().position(|profile| profile.name == name.trim_start_matches('-'));
        active.retain(|position| Some(*position) != named);
        active.extend(named.filter(|_| !name.starts_with('-')));
    }
    Ok(active)
}

impl Circumstances<'_> {
    fn meet(&self, activation: &Activation) -> Result<bool, Diagnostic> {
        let commands: &[&str] = match self.command {
            Command::Deploy => &["deploy", "run"],
            Command::Render => &["render"],
            Command::Dev => &["dev"],
            Command::Debug => &["debug"],
            // The release to look at or delete is the one that a deploy would make.
            Command::Manage => &["delete", "deploy", "run"],
        };
        let env = match activation.env.as_deref().map(|env| env.split_once('=').ok_or(env)) {
            None => true,
            Some(Ok((name, ""))) => self.templates.variable(name).is_empty(),
            Some(Ok((name, pattern))) => matches(Some(pattern), &[self.templates.variable(name)])?,
            Some(Err(env)) => {
                return Err(Diagnostic::new(format!("the activation `env: {env}` is not of the form NAME=PATTERN")));
            }
        };
        Ok(env
            && matches(activation.kube_context.as_deref(), &[self.context])?
            && matches(activation.command.as_deref(), commands)?)
    }
}

fn matches(pattern: Option<&str>, texts: &[&str]) -> Result<bool, Diagnostic> {
    let Some(pattern) = pattern else { return Ok(true) };
    let positive = pattern.strip_prefix('!').unwrap_or(pattern);
    let regex = Regex::new(positive)
        .map_err(|_| Diagnostic::new(format!("the activation `{pattern}` is not a valid regular expression")))?;
    Ok(texts.iter().any(|text| regex.is_match(text)) != pattern.starts_with('!'))
}

/// A profile without the keys that are not settings.
pub(super) fn settings(profile: &Value) -> Value {
    profile
        .entries()
        .filter(|(key, _)| !PROFILE_KEYS.contains(&key.as_str()))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

pub(super) fn apply(
    pipeline: &mut Value,
    settings: &Value,
    profile: &Profile,
    origin: &Origin,
) -> Result<(), Diagnostic> {
    overlay(pipeline, settings, true);
    for (index, patch) in profile.patches.iter().enumerate() {
        let mut patch = patch.clone();
        patch.entry("op").or_insert("replace".into());
        let path = patch.get("path").map(ValueExt::text).unwrap_or_default().to_owned();
        let operation = serde_json::from_value(patch.into()).map_err(|error| error.to_string());
        let patched = operation
            .and_then(|operation| json_patch::patch(pipeline, &[operation]).map_err(|error| error.kind.to_string()));
        // How an artifact is built cannot change what Berth deploys.
        let is_about_building =
            path.starts_with("/build/") && path.matches('/').count() > 3 && !path.ends_with("/image");
        if let Some(reason) = patched.err().filter(|_| !is_about_building) {
            let place = origin.place(&berth_manifest::FieldPath::of(&["patches"]).index(index));
            return Err(
                Diagnostic::new(format!("the profile `{}` cannot patch `{path}`: {reason}", profile.name)).at(place)
            );
        }
    }
    Ok(())
}

/// Sections merge key by key, and so do their hooks. Lists and optional blocks are replaced whole.
fn overlay(base: &mut Value, profile: &Value, is_root: bool) {
    let is_empty = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
    for (key, value) in profile.entries().filter(|(_, value)| !is_empty(value)) {
        if !base.is_object() {
            *base = serde_json::Map::new().into();
        }
        if value.is_object() && (is_root || key == "hooks") {
            overlay(&mut base[key], value, false);
        } else {
            base[key] = value.clone();
        }
    }
}
