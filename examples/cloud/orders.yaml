apiVersion: pubsub.cnrm.cloud.google.com/v1beta1
kind: PubSubTopic
metadata:
  name: orders
  annotations:
    cnrm.cloud.google.com/project-id: p1
---
apiVersion: pubsub.cnrm.cloud.google.com/v1beta1
kind: PubSubSubscription
metadata:
  name: billing
  annotations:
    cnrm.cloud.google.com/project-id: p1
spec:
  topicRef: {name: orders}
