//! Where objects come from. Add a kind of source here.

mod bucket;
mod cache;
mod files;
mod helm;
mod kustomize;
mod substitute;
mod url;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use berth_manifest::{Diagnostic, Object, Source as Text, read_edited_objects};
use berth_refs::{Evaluator, may_have_expressions};
pub(crate) use bucket::download_one;
pub(crate) use files::{GLOB_CHARACTERS, is_manifest};
use futures::future::join_all;
pub(crate) use helm::Chart;
use itertools::Itertools;
pub(crate) use kustomize::{KUSTOMIZATION_FILES, Kustomization};
use rayon::prelude::*;

use crate::render::Inputs;
use crate::values::Setting;
use crate::{Input, Problems, STDIN, gather};

pub(crate) enum Source {
    Manifests(Vec<Location>),
    Kustomization(Kustomization),
    Chart(Box<Chart>),
    /// A Marketplace app's manifests.
    Substituted(Vec<PathBuf>),
    /// A Marketplace app's charts, which all get its values.
    AppCharts(Vec<Chart>),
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
pub fn open(file: &Path) -> Result<Arc<Text>, Diagnostic> {
    static INPUT: OnceLock<Result<Arc<Text>, Diagnostic>> = OnceLock::new();
    if file == STDIN { INPUT.get_or_init(|| Text::read("<stdin>", std::io::stdin())).clone() } else { Text::open(file) }
}

/// The objects that could be read, and what was wrong with the rest.
pub(crate) type Reading = (Vec<Object>, Problems);

/// Present where `${{` has a meaning.
type Expressions = Option<Arc<Evaluator>>;

impl Source {
    pub(crate) fn charts(&self) -> &[Chart] {
        match self {
            Self::Chart(chart) => std::slice::from_ref(chart),
            Self::AppCharts(charts) => charts,
            _ => &[],
        }
    }

    pub(crate) fn inputs(&self) -> Vec<Input> {
        let of_chart = |chart: &Chart| {
            let set = chart
                .settings
                .iter()
                .filter_map(|(_, setting)| if let Setting::File(file) = setting { Some(file.clone()) } else { None });
            let own = Some(PathBuf::from(&chart.location)).filter(|path| path.exists());
            paths(&chart.values_files).into_iter().chain(set).chain(own).collect_vec()
        };
        let all = match self {
            Self::Manifests(locations) => {
                let input = |path: &PathBuf| {
                    let glob = path.strip_prefix(files::base(path)).unwrap_or(path).to_string_lossy();
                    Input { manifests: Some(crate::Glob::new(&glob)), ..Input::new(files::base(path)) }
                };
                return paths(locations).iter().map(input).collect();
            }
            Self::Substituted(files) => files.clone(),
            Self::Kustomization(kustomization) => kustomization.files(),
            Self::Chart(_) | Self::AppCharts(_) => self.charts().iter().flat_map(of_chart).collect(),
        };
        all.iter().map(|path| Input::new(path)).collect()
    }

    pub(crate) async fn render(&self, inputs: &Inputs<'_>) -> Reading {
        match self {
            Self::Manifests(locations) => read_manifests(locations, inputs.expressions.clone()).await,
            Self::Substituted(files) => {
                combine(files.iter().map(|file| substitute::read(file, &inputs.params.values)).collect())
            }
            Self::Kustomization(kustomization) => {
                let built = kustomization.build().await.map(|text| vec![text]).map_err(Problems::from);
                parse(built, inputs.expressions.clone().filter(|_| kustomization.is_local())).await
            }
            Self::Chart(_) | Self::AppCharts(_) => {
                let texts = gather(join_all(self.charts().iter().map(|chart| chart.template(inputs))).await);
                let (mut objects, problems) = parse(texts.map(|texts| texts.concat()), None).await;
                objects.retain(|object| !helm::is_test(object));
                (objects, problems)
            }
        }
    }
}

fn paths(locations: &[Location]) -> Vec<PathBuf> {
    locations
        .iter()
        .filter_map(|location| if let Location::Path(path) = location { Some(path.clone()) } else { None })
        .collect()
}

async fn read_manifests(locations: &[Location], expressions: Expressions) -> Reading {
    let paths = paths(locations);
    let local = off_thread(move || {
        let mut problems = Problems::new();
        let files = files::expand(&paths, &mut problems);
        let (objects, faults) = combine(files.par_iter().map(|file| read_file(file, expressions.as_deref())).collect());
        (objects, [problems, faults].concat())
    });
    let remote = async {
        parse(gather(join_all(locations.iter().map(Location::download)).await).map(|texts| texts.concat()), None).await
    };
    combine(<[_; 2]>::from(tokio::join!(local, remote)).into())
}

fn read_file(file: &Path, expressions: Option<&Evaluator>) -> Reading {
    let (objects, mut problems) =
        open(file).map_or_else(|problem| (Vec::new(), problem.into()), |text| read(&text, expressions));
    if KUSTOMIZATION_FILES.iter().chain(&["Chart.yaml"]).any(|name| file.ends_with(name)) {
        problems.iter_mut().for_each(|problem| {
            problem.hint = Some("this file is not a manifest; name its own folder to have it rendered".into())
        });
    }
    (objects, problems)
}

pub(crate) fn read(text: &Arc<Text>, expressions: Option<&Evaluator>) -> Reading {
    let (mut problems, expressions) = (Problems::new(), expressions.filter(|_| may_have_expressions(text.text())));
    let expand = |document: &mut _, origin: &_| {
        expressions.map(|evaluator| evaluator.expand_deferring(document, origin)).unwrap_or_default()
    };
    (read_edited_objects(text, &mut problems, expand), problems)
}

async fn parse(texts: Result<Vec<Arc<Text>>, Problems>, expressions: Expressions) -> Reading {
    match texts {
        Ok(texts) if texts.is_empty() => Reading::default(),
        Ok(texts) => {
            off_thread(move || combine(texts.par_iter().map(|text| read(text, expressions.as_deref())).collect())).await
        }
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
