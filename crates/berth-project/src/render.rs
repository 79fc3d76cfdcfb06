use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use berth_manifest::{Diagnostic, Object, ObjectId, Origin, Place, ValueExt, find_duplicates, yaml};
use berth_params::{Context, Facts, Memory, Purpose, Resolved};
use berth_refs::{Bound, Evaluator, References};
use futures::future::{LocalBoxFuture, join_all};
use itertools::Itertools;
use serde_json::Value;

use crate::sources;
use crate::{Images, Module, Problems, Project, gather};

static RUN_ID: LazyLock<String> = LazyLock::new(|| format!("{:032x}", fastrand::u128(..)));

/// What a render knows of the release and the cluster. Without a cluster, that may be nothing.
#[derive(Default)]
pub struct Surroundings {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub context_namespace: Option<String>,
    /// For programs that look at the cluster.
    pub kubeconfig: Option<PathBuf>,
    /// The charts for which this is an upgrade.
    pub installed_charts: HashSet<ObjectId>,
    pub memory: Memory,
    pub facts: Facts,
    /// A chart needs its values before anything is planned.
    pub bind_now: Option<Box<Binder>>,
}

pub type Binder = dyn Fn(References, Value) -> LocalBoxFuture<'static, Result<Bound, Problems>>;

#[derive(Default)]
pub struct Rendered {
    pub parts: Vec<Part>,
    pub images: Images,
    pub params: Resolved,
    /// What the user should know of how it was rendered.
    pub notes: Vec<String>,
    /// The references in charts' values for which there was no cluster to ask.
    pub unbound: Vec<Place>,
}

/// What each source is rendered from.
pub(crate) struct Inputs<'a> {
    pub(crate) project: &'a Project,
    pub(crate) surroundings: &'a Surroundings,
    pub(crate) images: &'a Images,
    pub(crate) params: &'a Resolved,
    pub(crate) expressions: Option<Arc<Evaluator>>,
    unbound: RefCell<Vec<Place>>,
}

/// The objects of one chart, or of all a module's other sources.
#[derive(Default)]
pub struct Part {
    pub module: String,
    pub chart: Option<ObjectId>,
    /// For objects that name none.
    pub namespace: Option<String>,
    pub creates_namespace: bool,
    pub skips_waiting: bool,
    /// The positions of the parts that must be ready before this one's pods start.
    pub after: Vec<usize>,
    pub objects: Vec<Object>,
}

impl Inputs<'_> {
    /// Evaluates a chart's values. Without a cluster, a reference stays as it is written.
    pub(crate) async fn expand(&self, values: &mut Value, origin: &Origin, namespace: &str) -> Result<(), Problems> {
        let Some(evaluator) = &self.expressions else { return Ok(()) };
        let problems = evaluator.expand_deferring(values, origin);
        if !problems.is_empty() {
            return Err(problems);
        }
        let references = References::in_value(values, Some(origin), namespace)?;
        values.remove_at("", berth_refs::DEFERRED);
        match &self.surroundings.bind_now {
            _ if references.is_empty() => {}
            Some(bind) => {
                let bound = bind(references, values.take()).await?;
                bound.secrets.iter().for_each(|secret| evaluator.derive(secret));
                bound.masked.into_iter().for_each(|text| evaluator.derive(&text.into()));
                *values = bound.body;
            }
            None => {
                self.unbound.borrow_mut().extend(references.links().filter_map(|link| references.place(&link.source)))
            }
        }
        Ok(())
    }
}

impl Project {
    /// Runs all sources at once. `on_output` hears what a render hook has printed.
    pub async fn render(
        &self,
        surroundings: &Surroundings,
        on_output: &dyn Fn(&str, &str),
    ) -> Result<Rendered, Problems> {
        let on_output = |hook: &str, output: &str| on_output(hook, &self.redactor.text(output));
        self.render_unmasked(surroundings, &on_output).await.map_err(|mut problems| {
            problems.iter_mut().for_each(|problem| self.redactor.problem(problem));
            problems
        })
    }

    /// The parameters' values, and what evaluates the expressions that use them.
    pub async fn resolve_params(
        &self,
        surroundings: &Surroundings,
    ) -> Result<(Resolved, Option<Arc<Evaluator>>), Problems> {
        let context = Context {
            purpose: Purpose::Deploy,
            name: surroundings.name.as_deref().unwrap_or(crate::UNNAMED_RELEASE),
            namespace: surroundings.namespace.as_deref().unwrap_or("default"),
            memory: &surroundings.memory,
            facts: &surroundings.facts,
            loaded: &crate::load_urls(&self.params).await?,
            redactor: &self.redactor,
        };
        let mut resolved = self.params.resolve(&context)?;
        resolved.warnings.extend(self.params.marketplace.iter().flat_map(|app| app.warnings.clone()));
        let evaluator = self.has_expressions.then(|| Arc::new(resolved.evaluator(&context)));
        Ok((resolved, evaluator))
    }

    async fn render_unmasked(
        &self,
        surroundings: &Surroundings,
        on_output: &dyn Fn(&str, &str),
    ) -> Result<Rendered, Problems> {
        let (mut params, expressions) = self.resolve_params(surroundings).await?;
        let environment = self.hook_environment(surroundings, surroundings.namespace.as_deref());
        for hook in self.modules.iter().flat_map(|module| &module.render_hooks.before) {
            on_output(hook.program(), &hook.run(&environment).await?);
        }
        let images = self.images.resolve().await;
        let inputs = Inputs {
            project: self,
            surroundings,
            images: &images,
            params: &params,
            expressions: expressions.clone(),
            unbound: RefCell::default(),
        };
        let mut modules =
            gather(join_all(self.modules.iter().map(|module| self.render_module(module, &inputs))).await)?;
        for (module, parts) in self.modules.iter().zip(&mut modules) {
            run_after_hooks(module, parts, &environment, on_output).await?;
        }
        let unbound = inputs.unbound.into_inner();
        params.memory.set_derived(expressions.map(|used| used.derived()).unwrap_or_default());
        let mut parts = modules.into_iter().flatten().collect_vec();
        if let Some(edit) = &self.edit {
            parts.iter_mut().flat_map(|part| &mut part.objects).for_each(edit);
        }
        self.order(&mut parts, surroundings)?;
        let name = surroundings.name.as_deref().unwrap_or(crate::UNNAMED_RELEASE);
        let app = self.params.marketplace.as_ref();
        let notes = app.and_then(|_| crate::marketplace::assemble(&mut parts, name, &self.params, &surroundings.facts));
        Ok(Rendered { parts, images, params, unbound, notes: notes.into_iter().collect() })
    }

    /// Skaffold's variables, and two of Berth's own.
    pub fn hook_environment<'a>(
        &self,
        surroundings: &Surroundings,
        namespaces: impl IntoIterator<Item = &'a str>,
    ) -> Vec<(String, String)> {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        // A hook's kubectl must reach the cluster that is deployed to, and may still name the user's other contexts.
        let others =
            std::env::var("KUBECONFIG").ok().or_else(|| Some(text(std::env::home_dir()?.join(".kube/config"))));
        let variables = [
            ("BERTH_RELEASE", surroundings.name.clone()),
            ("BERTH_RELEASE_NAMESPACE", surroundings.namespace.clone()),
            ("KUBECONFIG", surroundings.kubeconfig.clone().map(|own| [text(own)].into_iter().chain(others).join(":"))),
            ("SKAFFOLD_RUN_ID", Some(RUN_ID.clone())),
            ("SKAFFOLD_KUBE_CONTEXT", surroundings.context.clone()),
            ("SKAFFOLD_NAMESPACES", Some(namespaces.into_iter().join(","))),
            ("SKAFFOLD_WORK_DIR", std::env::current_dir().ok().map(text)),
            ("SKAFFOLD_DEFAULT_REPO", self.images.default_repo.clone()),
            ("SKAFFOLD_MULTI_LEVEL_REPO", self.images.multi_level_repo.then(|| "true".into())),
        ];
        let set = variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.variables.clone().into_iter().chain(set).collect()
    }

    async fn render_module(&self, module: &Module, inputs: &Inputs<'_>) -> Result<Vec<Part>, Problems> {
        let Inputs { surroundings, images, .. } = inputs;
        let part = |namespace| Part {
            module: module.name.clone(),
            namespace,
            skips_waiting: module.skips_waiting,
            ..Part::default()
        };
        let (mut parts, mut problems) = (vec![part(module.default_namespace(surroundings))], Problems::new());
        // Only a project of one module has parameters.
        parts[0].objects.clone_from(&inputs.params.objects);
        let readings = join_all(module.sources.iter().map(|source| source.render(inputs))).await;
        for (source, (objects, faults)) in module.sources.iter().zip(readings) {
            problems.extend(faults);
            match source.charts().first() {
                Some(chart) => {
                    let (id, creates_namespace) = (chart.id(surroundings), chart.creates_namespace);
                    parts.push(Part {
                        chart: Some(id.clone()),
                        creates_namespace,
                        objects,
                        ..part(Some(id.namespace))
                    });
                }
                None => parts[0].objects.extend(objects),
            }
        }
        // A chart may define one hook twice, for different phases. A deploy checks across parts, with namespaces known.
        problems.extend(find_duplicates(&parts[0].objects));
        let mut objects = parts.iter_mut().flat_map(|part| &mut part.objects).collect_vec();
        for object in objects.iter_mut().filter(|_| !self.labels.is_empty()) {
            self.selector.add_labels(object, &self.labels);
        }
        problems.extend(images.replace_in(objects, &self.selector).await);
        if problems.is_empty() { Ok(parts) } else { Err(problems) }
    }

    fn order(&self, parts: &mut [Part], surroundings: &Surroundings) -> Result<(), Problems> {
        if let Some(twice) = parts.iter().filter_map(|part| part.chart.as_ref()).duplicates().next() {
            let problem = Diagnostic::new(format!(
                "two charts have the name {} in the namespace {}",
                twice.name, twice.namespace
            ));
            return Err(problem.hint("list them in a berth.yaml, and give each a `name`").into());
        }
        for position in 0..parts.len() {
            let part = &parts[position];
            let Some(module) = self.modules.iter().find(|module| module.name == part.module) else { continue };
            let chart = module.charts().find(|chart| Some(chart.id(surroundings)) == part.chart);
            let comes_first = |other: &Part| {
                let is_named =
                    chart.zip(other.chart.as_ref()).is_some_and(|(chart, id)| chart.after.contains(&id.name));
                module.requires.contains(&other.module) || is_named && other.module == part.module
            };
            parts[position].after = parts.iter().positions(comes_first).collect();
        }
        Ok(())
    }
}

/// Each gets the module's YAML on standard input.
async fn run_after_hooks(
    module: &Module,
    parts: &mut [Part],
    environment: &[(String, String)],
    on_output: &dyn Fn(&str, &str),
) -> Result<(), Problems> {
    for hook in &module.render_hooks.after {
        let input = yaml::objects_to_string(&parts.iter().flat_map(|part| &part.objects).collect_vec())?;
        let output = hook.run_with_input(environment, &input).await?;
        // It may have printed the manifests, Secrets and all, as Skaffold's examples do.
        let has_secrets =
            parts.iter().flat_map(|part| &part.objects).any(|object| object.id().is(berth_manifest::kinds::SECRET));
        let shown = if hook.with_change || has_secrets { "" } else { output.stdout.text() };
        on_output(hook.program(), &[shown, &output.stderr].concat());
        if !hook.with_change {
            continue;
        }
        let (objects, problems) = sources::read(&output.stdout, None);
        if !problems.is_empty() {
            return Err(problems);
        }
        if objects.is_empty() {
            return Err(Diagnostic::new(format!(
                "the hook `{}` has `withChange`, and printed no objects",
                hook.program()
            ))
            .into());
        }
        let mut homes = HashMap::new();
        for (position, part) in parts.iter_mut().enumerate() {
            homes.extend(part.objects.drain(..).map(|object| (object.id().clone(), position)));
        }
        objects.into_iter().for_each(|object| parts[homes.get(object.id()).copied().unwrap_or(0)].objects.push(object));
    }
    Ok(())
}
