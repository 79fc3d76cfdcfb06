# A deploy of this folder is refused: the pods of web.yaml do not fit the quota.
apiVersion: v1
kind: Namespace
metadata:
  name: small
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: budget
spec:
  hard: {requests.memory: 1Gi}
---
apiVersion: v1
kind: LimitRange
metadata:
  name: bounds
spec:
  limits:
    - {type: Container, defaultRequest: {memory: 256Mi}}
