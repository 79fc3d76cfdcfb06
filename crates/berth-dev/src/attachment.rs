//! The logs and the forwards of one release.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use berth_cluster::{OptionalExt, Resource};
use berth_engine::{Engine, Error, Plan};
use berth_manifest::{Diagnostic, ValueExt, kinds};
use berth_project::Project;
use berth_project::dev::{Dev, Forward, Logs, Port};
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::forward::{Forwarder, Route};
use crate::logs::Follower;
use crate::pods::{Pod, Pods};
use crate::{Reporter, debug};

/// Which ports get a local one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forwarding {
    /// Those that the project lists.
    User,
    Services,
    Debug,
    Pods,
}

#[derive(Default, Clone)]
pub struct Extras {
    pub tail: bool,
    pub since: Option<Timestamp>,
    pub forwarding: Vec<Forwarding>,
}

/// All that it has started ends when it is dropped.
pub struct Attachment {
    engine: Engine,
    extras: Extras,
    pub(crate) pods: Pods,
    forwarder: Forwarder,
    settings: watch::Sender<Logs>,
    listed: HashMap<Route, JoinSet<()>>,
    of_services: HashMap<Route, JoinSet<()>>,
    tasks: JoinSet<()>,
}

impl Attachment {
    pub fn new(engine: &Engine, extras: Extras, reporter: Reporter) -> Self {
        let (cluster, release) = (engine.store().cluster().clone(), engine.store().release().clone());
        let pods = Pods::new(cluster.clone(), release, reporter.clone());
        let forwarder = Forwarder { cluster, reporter, pods: pods.feed() };
        let (listed, of_services, settings) = Default::default();
        Self { engine: engine.clone(), extras, pods, forwarder, settings, listed, of_services, tasks: JoinSet::new() }
    }

    fn follower(&self, follows: bool) -> Follower {
        let Forwarder { cluster, reporter, pods } = self.forwarder.clone();
        Follower { cluster, reporter, pods, settings: self.settings.subscribe(), since: self.extras.since, follows }
    }

    /// Opens the ports that the project lists, and closes those that it no longer does.
    pub async fn configure(&mut self, project: &Project) -> Result<Dev, Error> {
        let dev = project.dev(&self.engine.surroundings(false).await?.0).map_err(Error::Input)?;
        self.settings.send_replace(dev.logs.clone());
        let mut wanted = Vec::new();
        for forward in dev.forwards.iter().filter(|_| self.extras.forwarding.contains(&Forwarding::User)) {
            wanted.push((self.route(forward).await?, forward));
        }
        for (_, mut task) in self.listed.extract_if(|route, _| wanted.iter().all(|(own, _)| own != route)).collect_vec()
        {
            task.shutdown().await;
        }
        if wanted.iter().any(|(route, _)| route.local_port.is_some() && !self.listed.contains_key(route)) {
            // They may hold that port, and are opened again after the deploy.
            join_all(self.of_services.drain().map(async |(_, mut task)| task.shutdown().await)).await;
        }
        let mut problems = Vec::new();
        // A port that was asked for must not go to one that would take any.
        for (route, forward) in wanted.into_iter().sorted_by_key(|(route, _)| route.local_port.is_none()) {
            drop(self.pods.watch(&route.object.namespace));
            if !self.listed.contains_key(&route) {
                match self.forwarder.open(route.clone()) {
                    Ok(task) => drop(self.listed.insert(route, task)),
                    Err(problem) => problems.push(problem.at(forward.place.clone())),
                }
            }
        }
        if problems.is_empty() { Ok(dev) } else { Err(Error::Input(problems)) }
    }

    async fn route(&self, forward: &Forward) -> Result<Route, Error> {
        let refuse = |message| Error::Input(Diagnostic::new(message).at(forward.place.clone()).into());
        let resource = self.forwarder.cluster.lookup_by_alias(&forward.resource_type).await?;
        let resource =
            resource.ok_or_else(|| refuse(format!("the cluster has no resource `{}`", forward.resource_type)))?;
        let address = match forward.address.as_deref() {
            None | Some("localhost") => Ipv4Addr::LOCALHOST.into(),
            Some(text) => text.parse().map_err(|_| refuse(format!("`{text}` is not an IP address")))?,
        };
        let port = forward.port.to_string().parse().map_or_else(|_| forward.port.clone(), Port::Number);
        let object = resource.at(forward.namespace.as_deref().unwrap_or_default(), &forward.resource_name).id();
        Ok(Route { address, local_port: forward.local_port.filter(|port| *port != 0), ..Route::new(object, port) })
    }

    /// Starts on the pods of a deploy. With its plan made, the redactor knows its secrets.
    pub fn start(&mut self, plan: &Plan) {
        self.pods.claim(plan.borrowed().cloned());
        plan.changes()
            .map(|change| &change.object.namespace)
            .dedup()
            .for_each(|namespace| drop(self.pods.watch(namespace)));
        if self.tasks.is_empty() {
            let follower = self.extras.tail.then(|| self.follower(true));
            self.tasks.spawn(forward_pods(self.forwarder.clone(), self.extras.forwarding.clone()));
            self.tasks.spawn(async { _ = join_all(follower.map(Follower::run)).await });
        }
    }

    /// Prints the logs of the release as it is recorded, and says whether all could be read.
    pub async fn print_logs(&mut self, follows: bool) -> Result<bool, Error> {
        let index = self.engine.inventory().await?;
        self.pods.claim(index.iter().filter(|entry| entry.images.is_some()).map(|entry| entry.id.clone()));
        let listed = join_all(index.iter().map(|entry| self.pods.watch(&entry.id.namespace)).collect_vec()).await;
        if listed.contains(&false) {
            return Ok(false);
        }
        if !self.pods.feed().borrow().values().any(|pod| pod.is_ours) {
            self.forwarder.reporter.note("the release has no pods now");
        }
        // A deploy that comes meanwhile may bring new secrets, and then new pods.
        let (mut feed, mut known) = (self.pods.feed(), HashSet::new());
        let keep_learning = async {
            loop {
                let has_new = feed
                    .borrow_and_update()
                    .values()
                    .filter(|pod| pod.is_ours && known.insert(pod.uid().to_owned()))
                    .count()
                    > 0;
                if has_new {
                    _ = self.engine.inventory().await;
                }
                _ = feed.changed().await;
            }
        };
        tokio::select! {
            is_complete = self.follower(follows).run() => Ok(is_complete),
            never = keep_learning, if follows => never,
        }
    }

    /// Brings the forwards up to date with what has been deployed.
    pub async fn forward_services(&mut self) -> Result<(), Error> {
        let (resource, own, mut wanted) =
            (Resource::built_in(kinds::SERVICE), self.engine.store().release().selector(), Vec::new());
        for namespace in self.pods.namespaces().filter(|_| self.extras.forwarding.contains(&Forwarding::Services)) {
            let services = self.forwarder.cluster.list::<Value>(&resource, namespace, &own).await.if_allowed()?;
            for service in services.iter().flatten().filter(|service| service["spec"]["selector"].is_object()) {
                let id = resource.at(namespace, service["metadata"]["name"].text()).id();
                let is_listed = |port: &&Value| {
                    let is_port = |own: &Port| {
                        [&port["port"].to_string(), port["name"].text()].contains(&own.to_string().as_str())
                    };
                    self.listed.keys().any(|route| route.object == id && is_port(&route.port))
                };
                let ports = service["spec"]["ports"].items().iter().filter(|port| !is_listed(port));
                wanted.extend(ports.filter_map(|port| Some(Route::new(id.clone(), tcp_port(port, "port")?))));
            }
        }
        self.of_services.retain(|route, _| wanted.contains(route));
        open_all(&self.forwarder, wanted, &mut self.of_services);
        Ok(())
    }
}

fn tcp_port(port: &Value, key: &str) -> Option<Port> {
    port[key].count().try_into().ok().filter(|_| port["protocol"] == "TCP").map(Port::Number)
}

fn open_all(forwarder: &Forwarder, wanted: Vec<Route>, open: &mut HashMap<Route, JoinSet<()>>) {
    for route in wanted {
        let opened = |route: &Route| {
            forwarder.open(route.clone()).map_err(|problem| forwarder.reporter.warn(problem)).unwrap_or_default()
        };
        open.entry(route).or_insert_with_key(opened);
    }
}

/// Each port leads to the pod's workload, and so stays the same when the pod is replaced.
async fn forward_pods(mut forwarder: Forwarder, forwarding: Vec<Forwarding>) {
    let routes = |pod: &Pod| {
        let (workload, debugged) = (pod.owners.last().unwrap_or(&pod.id), debug::ports(&pod.body));
        let declared = pod.containers().flat_map(|container| container["ports"].items());
        let route = |port: Port| {
            let is_debug = debugged.contains(&port);
            let is_wanted = forwarding.contains(if is_debug { &Forwarding::Debug } else { &Forwarding::Pods });
            let route = Route::new(workload.clone(), port);
            is_wanted.then_some(Route { needs_readiness: route.needs_readiness && !is_debug, ..route })
        };
        declared.filter_map(|port| tcp_port(port, "containerPort")).filter_map(route).collect_vec()
    };
    let mut open = HashMap::new();
    loop {
        let wanted =
            forwarder.pods.borrow_and_update().values().filter(|pod| pod.is_ours).flat_map(|pod| routes(pod)).collect();
        open_all(&forwarder, wanted, &mut open);
        if forwarder.pods.changed().await.is_err() {
            return;
        }
    }
}
