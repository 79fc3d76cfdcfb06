//! Reads a config's artifacts, forwards and log settings.

use berth_manifest::{FieldPath, ValueExt, decode};
use serde_json::{Value, json};

use super::Templates;
use super::configs::Config;
use crate::dev::{Artifact, Dev, Docker, Forward, Logs, Prefix};
use crate::{Problems, gather};

const OTHER_BUILDERS: [&str; 5] = ["bazel", "buildpacks", "jib", "kaniko", "ko"];
const UNSUPPORTED: [&str; 6] = ["addHost", "platforms", "pullParent", "secrets", "squash", "ssh"];

pub(super) fn read(config: &Config, templates: &Templates, with_artifacts: bool) -> Result<Dev, Problems> {
    let Config { pipeline, origin, folder, .. } = config;
    let (list, within) = (FieldPath::of(&["build", "artifacts"]), |keys: &[&str]| origin.descend(&FieldPath::of(keys)));
    let expand = |value: &mut Value, path: &FieldPath| {
        if let Value::String(text) = value {
            *text = templates.expand(text).map_err(|problem| problem.at(origin.place(path)))?;
        }
        Ok::<_, Problems>(())
    };
    let read_artifact = |(index, artifact): (usize, &super::schema::Artifact)| {
        let (mut value, path) = (Value::Object(artifact.rest.clone()), list.index(index));
        let other_builder = OTHER_BUILDERS.into_iter().find(|key| value.remove_at("", key).is_some());
        // A change that these would have synced causes a build.
        ["infer", "auto"].iter().for_each(|key| drop(value.remove_at("/sync", key)));
        for argument in value
            .pointer_mut("/docker/buildArgs")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flat_map(|map| map.values_mut())
        {
            expand(argument, &path)?;
        }
        (value["image"], value["requires"], value["push"]) =
            (json!(artifact.image), json!(artifact.requires), pipeline.build.local["push"].clone());
        let list = |hooks: &Value, phase| hooks[phase].items().to_vec();
        let (shared, own) = (&pipeline.build.hooks, &value["hooks"]);
        value["hooks"] = json!({"before": ([list(shared, "before"), list(own, "before")].concat()), "after": ([list(own, "after"), list(shared, "after")].concat())});
        let artifact: Artifact = decode(value, &origin.descend(&path), &UNSUPPORTED)?;
        let by_default = (artifact.custom.is_none() && other_builder.is_none()).then(Docker::default);
        Ok(Artifact {
            docker: artifact.docker.clone().or(by_default),
            other_builder: other_builder.map(Into::into),
            ..artifact
        })
    };
    let read_forward = |(index, forward): (usize, &Value)| {
        let (mut forward, path) = (forward.clone(), FieldPath::of(&["portForward"]).index(index));
        for key in ["resourceName", "namespace"] {
            forward.get_mut(key).into_iter().try_for_each(|text| expand(text, &path.key(key)))?;
        }
        decode::<Forward>(forward, &origin.descend(&path), &[])
    };
    let logs: Option<Logs> = decode(pipeline.deploy.logs.clone(), &within(&["deploy", "logs"]), &[])?;
    let logs = logs.unwrap_or_default();
    let dev = Dev {
        artifacts: gather(pipeline.build.artifacts.iter().enumerate().filter(|_| with_artifacts).map(read_artifact))?,
        forwards: gather(pipeline.port_forward.items().iter().enumerate().map(read_forward))?,
        logs: Logs { prefix: logs.prefix.or(Some(Prefix::Container)), ..logs },
    };
    dev.anchored(folder, origin, &list)
}
