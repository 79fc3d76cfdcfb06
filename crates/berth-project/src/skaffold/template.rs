//! Go templates over the environment, with `cmd` and the Sprig functions that projects commonly use.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_manifest::{Diagnostic, Image};
use gotmpl::{Template, TemplateError, Value};

use crate::Images;

pub(crate) struct Templates(BTreeMap<String, String>);

impl Templates {
    pub(super) fn new(extra: &BTreeMap<String, String>) -> Self {
        let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self(extra.clone().into_iter().chain(own).collect())
    }

    /// Adds the `IMAGE_` variables that `template` mentions.
    pub(crate) fn with_images(
        extra: &BTreeMap<String, String>,
        template: &str,
        images: &Images,
    ) -> Result<Self, Diagnostic> {
        let mut templates = Self::new(extra);
        let words: Vec<_> = template.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        for (position, name) in images.names().enumerate() {
            let by_number = if position == 0 { String::new() } else { (position + 1).to_string() };
            for suffix in [by_number, format!("_{}", name.replace(['/', '.', '-', ':'], "_"))] {
                for part in words.iter().filter_map(|word| word.strip_prefix("IMAGE_")?.strip_suffix(&suffix)) {
                    let Some(pick) = image_part(part) else { continue };
                    let Some(reference) = images.get(name).transpose()? else { continue };
                    let value = Image::parse(&reference).map(|image| pick(name, image)).unwrap_or_default();
                    templates.0.insert(format!("IMAGE_{part}{suffix}"), value);
                }
            }
        }
        Ok(templates)
    }

    pub(super) fn variable(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(crate) fn expand(&self, text: &str) -> Result<String, Diagnostic> {
        if !text.contains("{{") {
            return Ok(text.to_owned());
        }
        let variables = self.0.iter().map(|(name, value)| (name.as_str().into(), Value::String(value.as_str().into())));
        let expanded = functions(self.0.clone())
            .parse(text)
            .and_then(|template| template.execute_to_string(&Value::Map(Arc::new(variables.collect()))));
        match expanded {
            Ok(expanded) if expanded.contains("<no value>") => {
                Err(Diagnostic::new(format!("`{text}` uses a variable that is not set")))
            }
            Ok(expanded) => Ok(expanded),
            Err(error) => Err(Diagnostic::new(format!("cannot expand `{text}`: {error}"))),
        }
    }
}

fn image_part(part: &str) -> Option<fn(&str, Image<'_>) -> String> {
    Some(match part {
        "NAME" => |artifact, _| artifact.to_owned(),
        "REPO" => |_, image| image.name.to_owned(),
        "TAG" => |_, image| image.tag.unwrap_or_default().to_owned(),
        "DIGEST" => |_, image| image.digest.unwrap_or_default().to_owned(),
        "DOMAIN" => |_, image| image.split_registry().0.unwrap_or_default().to_owned(),
        "REPO_NO_DOMAIN" => |_, image| image.split_registry().1.to_owned(),
        "FULLY_QUALIFIED" => |_, image| image.to_string(),
        _ => return None,
    })
}

fn functions(variables: BTreeMap<String, String>) -> Template {
    let variables = Arc::new(variables);
    let names = [
        "cmd",
        "default",
        "env",
        "lower",
        "quote",
        "replace",
        "required",
        "trim",
        "trimPrefix",
        "trimSuffix",
        "trunc",
        "upper",
    ];
    names.into_iter().fold(Template::new("skaffold.yaml"), |template, name| {
        let variables = variables.clone();
        template.func(name, move |arguments| {
            if !matches!(name, "default" | "required")
                && arguments.iter().any(|argument| matches!(argument, Value::Nil))
            {
                return Err(TemplateError::Exec("a variable is not set".into()));
            }
            let text =
                |argument: &Value| if matches!(argument, Value::Nil) { String::new() } else { argument.to_string() };
            let arguments: Vec<_> = arguments.iter().map(text).collect();
            call(name, &arguments, &variables).map(|result| Value::String(result.into())).map_err(TemplateError::Exec)
        })
    })
}

fn call(name: &str, arguments: &[String], variables: &BTreeMap<String, String>) -> Result<String, String> {
    Ok(match (name, arguments) {
        ("cmd", [program, arguments @ ..]) => match std::process::Command::new(program).args(arguments).output() {
            Ok(output) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned()
            }
            Ok(output) => return Err(format!("`{program}` failed with {}", output.status)),
            Err(error) => return Err(format!("cannot run `{program}`: {error}")),
        },
        ("default", [fallback, given]) => if given.is_empty() { fallback } else { given }.clone(),
        ("env", [name]) => variables.get(name).cloned().unwrap_or_default(),
        ("lower", [text]) => text.to_lowercase(),
        ("quote", [text]) => format!("{text:?}"),
        ("replace", [old, new, text]) => text.replace(old, new),
        ("required", [message, given]) => Some(given).filter(|given| !given.is_empty()).ok_or(message)?.clone(),
        ("trim", [text]) => text.trim().to_owned(),
        ("trimPrefix", [prefix, text]) => text.strip_prefix(prefix).unwrap_or(text).to_owned(),
        ("trimSuffix", [suffix, text]) => text.strip_suffix(suffix).unwrap_or(text).to_owned(),
        ("trunc", [length, text]) => {
            text.chars().take(length.parse().map_err(|_| "trunc needs a length of 0 or more")?).collect()
        }
        ("upper", [text]) => text.to_uppercase(),
        _ => return Err(format!("wrong number of arguments for {name}")),
    })
}
