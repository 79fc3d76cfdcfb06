//! Where objects come from. Add a kind of source here.

mod bucket;
mod cache;
mod files;
mod helm;
mod kustomize;
mod url;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use berth_manifest::{Diagnostic, Object, Source as Text, read_objects};
use futures::future::join_all;
pub(crate) use helm::Chart;
use itertools::Itertools;
pub(crate) use kustomize::{KUSTOMIZATION_FILES, Kustomization};
use rayon::prelude::*;

use crate::{Images, Problems, Project, STDIN, Surroundings, config, gather};

pub(crate) enum Source {
    /// With `has_expressions`, `${{` has a meaning in the local files.
    Manifests {
        locations: Vec<Location>,
        has_expressions: bool,
    },
    Kustomization(Kustomization),
    Chart(Box<Chart>),
}

#[derive(Clone)]
pub(crate) enum Location {
    /// A file, a folder or a glob.
    Path(PathBuf),
    Url(String),
    Bucket(String),
}

impl Location {
    pub(crate) fn parse(text: &str, folder: &Path) -> Self {
        match text.split_once("://") {
            Some(("gs" | "s3", _)) => Self::Bucket(text.to_owned()),
            Some(_) => Self::Url(text.to_owned()),
            None => Self::Path(files::join(folder, text)),
        }
    }

    async fn download(&self) -> Result<Vec<Arc<Text>>, Problems> {
        match self {
            Self::Path(_) => Ok(Vec::new()),
            Self::Url(url) => Ok(vec![url::download(url).await?]),
            Self::Bucket(url) => Ok(bucket::download(url).await?),
        }
    }

    /// For a location that is one file.
    async fn read(&self) -> Result<Vec<Arc<Text>>, Problems> {
        if let Self::Path(path) = self { Ok(vec![open(path)?]) } else { self.download().await }
    }
}

/// Standard input can be read only once, and a project may be rendered again.
pub(crate) fn open(file: &Path) -> Result<Arc<Text>, Diagnostic> {
    static INPUT: OnceLock<Result<Arc<Text>, Diagnostic>> = OnceLock::new();
    if file == STDIN { INPUT.get_or_init(|| Text::read("<stdin>", std::io::stdin())).clone() } else { Text::open(file) }
}

/// The objects that could be read, and what was wrong with the rest.
pub(crate) type Reading = (Vec<Object>, Problems);

impl Source {
    pub(crate) async fn render(&self, project: &Project, images: &Images, surroundings: &Surroundings) -> Reading {
        let texts = match self {
            Self::Manifests { locations, has_expressions } => return read_manifests(locations, *has_expressions).await,
            Self::Kustomization(kustomization) => {
                kustomization.build().await.map(|text| vec![text]).map_err(Problems::from)
            }
            Self::Chart(chart) => chart.template(project, images, surroundings).await,
        };
        let (mut objects, problems) = parse(texts).await;
        if matches!(self, Self::Chart(_)) {
            objects.retain(|object| !helm::is_test(object));
        }
        (objects, problems)
    }
}

async fn read_manifests(locations: &[Location], has_expressions: bool) -> Reading {
    let paths = locations
        .iter()
        .filter_map(|location| if let Location::Path(path) = location { Some(path.clone()) } else { None })
        .collect_vec();
    let local = off_thread(move || {
        let mut problems = Problems::new();
        let files = files::expand(&paths, &mut problems);
        let (objects, faults) = combine(files.par_iter().map(|file| read_file(file, has_expressions)).collect());
        (objects, [problems, faults].concat())
    });
    let remote = async {
        parse(gather(join_all(locations.iter().map(Location::download)).await).map(|texts| texts.concat())).await
    };
    combine(<[_; 2]>::from(tokio::join!(local, remote)).into())
}

fn read_file(file: &Path, has_expressions: bool) -> Reading {
    let text = match open(file) {
        Ok(text) => text,
        Err(problem) => return (Vec::new(), problem.into()),
    };
    let (mut objects, mut problems) = read(&text);
    for object in objects.iter_mut().filter(|_| has_expressions).take_while(|_| text.text().contains("${{")) {
        if let Some(origin) = object.origin().cloned() {
            config::unescape(object.body_mut(), &origin, &mut problems);
        }
    }
    if KUSTOMIZATION_FILES.iter().chain(&["Chart.yaml"]).any(|name| file.ends_with(name)) {
        problems.iter_mut().for_each(|problem| {
            problem.hint = Some("this file is not a manifest; name its own folder to have it rendered".into())
        });
    }
    (objects, problems)
}

pub(crate) fn read(text: &Arc<Text>) -> Reading {
    let mut problems = Problems::new();
    (read_objects(text, &mut problems), problems)
}

async fn parse(texts: Result<Vec<Arc<Text>>, Problems>) -> Reading {
    match texts {
        Ok(texts) if texts.is_empty() => Reading::default(),
        Ok(texts) => off_thread(move || combine(texts.par_iter().map(read).collect())).await,
        Err(problems) => (Vec::new(), problems),
    }
}

/// Parsing must not hold up the connection that is being made meanwhile.
async fn off_thread(work: impl FnOnce() -> Reading + Send + 'static) -> Reading {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| (Vec::new(), Diagnostic::new(format!("cannot read the manifests: {error}")).into()))
}

fn combine(readings: Vec<Reading>) -> Reading {
    let (objects, problems): (Vec<_>, Vec<_>) = readings.into_iter().unzip();
    (objects.into_iter().flatten().collect(), problems.concat())
}
