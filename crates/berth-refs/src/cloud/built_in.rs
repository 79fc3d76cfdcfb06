//! What is known of common kinds without any mappings.

/// A placeholder at the start stands for the whole name of what its `xxxRef` points at.
const NAMES: [(&str, &str); 26] = [
    ("ArtifactRegistryRepository", "projects/{{project}}/locations/{{location}}/repositories/{{name}}"),
    ("BigQueryDataset", "projects/{{project}}/datasets/{{name}}"),
    ("BigQueryTable", "projects/{{project}}/datasets/{{dataset}}/tables/{{name}}"),
    ("ComputeFirewall", "projects/{{project}}/global/firewalls/{{name}}"),
    ("ComputeNetwork", "projects/{{project}}/global/networks/{{name}}"),
    ("ComputeSubnetwork", "projects/{{project}}/regions/{{region}}/subnetworks/{{name}}"),
    ("ContainerCluster", "projects/{{project}}/locations/{{location}}/clusters/{{name}}"),
    ("Folder", "folders/{{name}}"),
    ("IAMCustomRole", "{{parent}}/roles/{{name}}"),
    ("IAMServiceAccount", "projects/{{project}}/serviceAccounts/{{name}}@{{project}}.iam.gserviceaccount.com"),
    ("KMSCryptoKey", "{{keyRing}}/cryptoKeys/{{name}}"),
    ("KMSKeyRing", "projects/{{project}}/locations/{{location}}/keyRings/{{name}}"),
    ("LoggingLogBucket", "{{parent}}/locations/{{location}}/buckets/{{name}}"),
    ("LoggingLogSink", "{{parent}}/sinks/{{name}}"),
    ("LoggingLogView", "{{bucket}}/views/{{name}}"),
    ("MonitoringService", "projects/{{project}}/services/{{name}}"),
    ("Project", "projects/{{name}}"),
    ("PubSubSchema", "projects/{{project}}/schemas/{{name}}"),
    ("PubSubSubscription", "projects/{{project}}/subscriptions/{{name}}"),
    ("PubSubTopic", "projects/{{project}}/topics/{{name}}"),
    ("RedisInstance", "projects/{{project}}/locations/{{region}}/instances/{{name}}"),
    ("SQLDatabase", "projects/{{project}}/instances/{{instance}}/databases/{{name}}"),
    ("SQLInstance", "projects/{{project}}/instances/{{name}}"),
    ("SecretManagerSecret", "projects/{{project}}/secrets/{{name}}"),
    ("SpannerInstance", "projects/{{project}}/instances/{{name}}"),
    ("StorageBucket", "{{name}}"),
];

pub(super) fn template(kind: &str) -> Option<&'static str> {
    NAMES.iter().find(|(known, _)| *known == kind).map(|(_, template)| *template)
}

/// The kind that a field of a resource of this service points at.
pub(super) fn target_kind(service: &str, key: &str) -> Option<&'static str> {
    Some(match (service, key) {
        (_, "projectRef") => "Project",
        (_, "folderRef") => "Folder",
        (_, "organizationRef") => "Organization",
        (_, "billingAccountRef") => "BillingAccount",
        (_, "serviceAccountRef") => "IAMServiceAccount",
        (_, "kmsKeyRef") => "KMSCryptoKey",
        (_, "storageBucketRef") | ("pubsub" | "sql" | "storage", "bucketRef") => "StorageBucket",
        (_, "pubSubTopicRef") | ("pubsub" | "storage", "topicRef" | "deadLetterTopicRef") => "PubSubTopic",
        (_, "bigQueryDatasetRef") | ("bigquery", "datasetRef") => "BigQueryDataset",
        ("compute" | "container", "networkRef") | ("sql", "privateNetworkRef") => "ComputeNetwork",
        ("compute" | "container", "subnetworkRef") => "ComputeSubnetwork",
        ("kms", "keyRingRef") => "KMSKeyRing",
        ("logging", "bucketRef") => "LoggingLogBucket",
        ("monitoring", "serviceRef") => "MonitoringService",
        ("pubsub", "schemaRef") => "PubSubSchema",
        ("pubsub", "tableRef") => "BigQueryTable",
        ("secretmanager", "secretRef") => "SecretManagerSecret",
        ("spanner", "instanceRef") => "SpannerInstance",
        ("sql", "instanceRef" | "masterInstanceRef") => "SQLInstance",
        _ => return None,
    })
}

/// The field of the status that has the resource's ID, if the cloud chooses that.
pub(super) fn generated_id(kind: &str) -> Option<&'static str> {
    (kind == "Folder").then_some("folderId")
}
