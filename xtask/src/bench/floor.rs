//! The least that the server takes: the same bodies from a client that does nothing else.

use std::time::Instant;

use anyhow::Result;
use berth_cluster::{MAX_IN_FLIGHT, Partial, Resource, Selector, Write};
use berth_manifest::Object;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde_json::json;

use super::cluster::Cluster;

#[derive(Clone, Copy)]
pub(super) enum Pass {
    Apply(Write),
    List,
    Delete,
}

/// Gives the seconds, from before the connection is made.
pub(super) fn send(cluster: &Cluster, passes: &[Pass], objects: &[Object], namespace: &str) -> Result<f64> {
    let (started, server) = (Instant::now(), cluster.connect()?);
    let resource = |object: &Object| Resource::built_in(object.id().group_kind());
    let request = async |pass, object: &Object| {
        let resource = resource(object);
        let address = resource.at(namespace, &object.id().name);
        match pass {
            Pass::Apply(write) => server.apply::<Partial>(address, object.body(), write).await.map(drop),
            Pass::Delete => server.delete(address, json!({})).await.map(drop),
            Pass::List => server.list::<Partial>(&resource, namespace, &Selector::default()).await.map(drop),
        }
    };
    for pass in passes {
        let kinds = objects.iter().unique_by(|object| object.id().group_kind());
        cluster.runtime.block_on(async {
            match pass {
                Pass::List => try_join_all(kinds.map(|object| request(*pass, object))).await.map(drop),
                _ => {
                    stream::iter(objects)
                        .map(|object| request(*pass, object))
                        .buffer_unordered(MAX_IN_FLIGHT)
                        .try_collect()
                        .await
                }
            }
        })?;
    }
    Ok(started.elapsed().as_secs_f64())
}
