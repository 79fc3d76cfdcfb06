//! Local ports that lead to pods. The pod is picked for each connection, so a port outlives any rollout.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, Resource};
use berth_manifest::{Diagnostic, ObjectId, ValueExt, kinds};
use berth_project::dev::Port;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::pods::{All, Feed, Pod};
use crate::{Event, Reporter};

/// How long a connection waits for a pod.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a client that has stopped sending still gets its answer. A tunnel cannot be closed in one direction.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) object: ObjectId,
    pub(crate) port: Port,
    pub(crate) address: IpAddr,
    pub(crate) local_port: Option<u16>,
    /// Not for a debugger, since a pod at a breakpoint fails its probes.
    pub(crate) needs_readiness: bool,
}

impl Route {
    pub(crate) fn new(object: ObjectId, port: Port) -> Self {
        Self {
            needs_readiness: !object.is(kinds::POD),
            object,
            port,
            address: Ipv4Addr::LOCALHOST.into(),
            local_port: None,
        }
    }

    fn listen(&self) -> std::io::Result<TcpListener> {
        let bind = |port| std::net::TcpListener::bind((self.address, port));
        let listener = match (self.local_port, &self.port) {
            (Some(port), _) => bind(port)?,
            (None, Port::Number(port @ 1024..)) => bind(*port).or_else(|_| bind(0))?,
            (None, _) => bind(0)?,
        };
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    }
}

#[derive(Clone)]
pub(crate) struct Forwarder {
    pub(crate) cluster: Cluster,
    pub(crate) reporter: Reporter,
    pub(crate) pods: Feed,
}

impl Forwarder {
    /// The port is open until the tasks are dropped.
    pub(crate) fn open(&self, route: Route) -> Result<JoinSet<()>, Diagnostic> {
        let (listener, address) = route
            .listen()
            .and_then(|listener| listener.local_addr().map(|address| (listener, address)))
            .map_err(|error| {
                let port = route.local_port.unwrap_or_default();
                Diagnostic::new(format!("cannot open the local port {port} for {}: {error}", route.object))
            })?;
        self.reporter.emit(Event::Forwarding { address, object: &route.object, port: &route.port.to_string() });
        let mut task = JoinSet::new();
        task.spawn(self.clone().serve(listener, Arc::new(route)));
        Ok(task)
    }

    async fn serve(self, listener: TcpListener, route: Arc<Route>) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                // Out of file descriptors, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (mut own, route) = (self.clone(), route.clone());
            connections.spawn(async move {
                if let Err(reason) = own.connect(client, &route).await {
                    own.reporter.warn(Diagnostic::new(format!(
                        "cannot forward to port {} of {}: {reason}",
                        route.port, route.object
                    )));
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn connect(&mut self, mut client: TcpStream, route: &Route) -> Result<(), String> {
        let (selector, port) = self.through_service(route).await?;
        let pick = |all: &All| {
            let is_meant = |pod: &Pod| match &selector {
                Some(labels) => labels.entries().all(|(key, value)| pod.body["metadata"]["labels"][key] == *value),
                None => pod.id == route.object || pod.owners.contains(&route.object),
            };
            let meant = all.values().filter(|pod| pod.id.namespace == route.object.namespace && is_meant(pod));
            let usable = meant.filter(|pod| if route.needs_readiness { pod.is_ready() } else { pod.is_running() });
            usable.max_by_key(|pod| pod.body["metadata"]["creationTimestamp"].text()).cloned()
        };
        let found = timeout(PATIENCE, self.pods.wait_for(|all| pick(all).is_some()))
            .await
            .ok()
            .and_then(|all| pick(&*all.ok()?));
        let pod = found.ok_or("it has no pod that is ready")?;
        let number = match &port {
            Port::Number(number) => Some(*number),
            Port::Name(name) => {
                let mut ports = pod.containers().flat_map(|container| container["ports"].items());
                ports.find(|own| own["name"] == **name).and_then(|own| own["containerPort"].count().try_into().ok())
            }
        };
        let number = number.ok_or_else(|| format!("its pods have no port `{port}`"))?;
        let mut tunnel = self
            .cluster
            .tunnel(Resource::built_in(kinds::POD).of(&pod.id), number)
            .await
            .map_err(|error| error.to_string())?;
        _ = client.set_nodelay(true);
        let ((mut from_client, mut to_client), (mut from_pod, mut to_pod)) =
            (client.split(), tokio::io::split(&mut tunnel.stream));
        let upstream = async {
            if tokio::io::copy(&mut from_client, &mut to_pod).await.is_ok() {
                tokio::time::sleep(LINGER).await;
            }
        };
        tokio::select! {
            biased;
            // The node words it with IDs that change, and so would never count as a repeat.
            Some(failure) = &mut tunnel.failure => match failure.contains("connection refused") {
                true => Err(format!("nothing listens on port {number} of the pod's localhost")),
                false => Err(failure.rsplit(": ").next().unwrap_or_default().to_owned()),
            },
            _ = tokio::io::copy(&mut from_pod, &mut to_client) => Ok(()),
            () = upstream => Ok(()),
            _ = self.pods.wait_for(|all| !all.contains_key(pod.uid())) => Ok(()),
        }
    }

    /// For a Service, its selector and its port's target.
    async fn through_service(&self, route: &Route) -> Result<(Option<Value>, Port), String> {
        if !route.object.is(kinds::SERVICE) {
            return Ok((None, route.port.clone()));
        }
        let service = self.cluster.get::<Value>(Resource::built_in(kinds::SERVICE).of(&route.object)).await;
        let service = service.map_err(|error| error.to_string())?.ok_or("it does not exist")?;
        let is_meant = |own: &&Value| match &route.port {
            Port::Number(number) => own["port"] == *number,
            Port::Name(name) => own["name"] == **name,
        };
        let port = service["spec"]["ports"].items().iter().filter(|own| own["protocol"] == "TCP").find(is_meant);
        let target = serde_json::from_value(port.ok_or("it has no such TCP port")?["targetPort"].clone());
        let selector = service["spec"].get("selector").ok_or("it has no selector")?;
        Ok((Some(selector.clone()), target.map_err(|error| error.to_string())?))
    }
}
