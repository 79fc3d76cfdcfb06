apiVersion: v1
kind: ConfigMap
metadata:
  name: web-pages
data:
  index.html: |
    <h1>The shop</h1>
    <p>Rope, anchors and charts.</p>
    <p>Served at ${{ ref("Service/web").spec.clusterIP }}</p>
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    berth.dev/depends-on: Job/migrate
spec:
  replicas: ${{ params.replicas }}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: ${{ params.web }}
      containers:
        - name: web
          image: nginx:1.27-alpine
          ports:
            - {name: http, containerPort: 80}
          readinessProbe:
            httpGet: {path: /, port: http}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          volumeMounts:
            - {name: pages, mountPath: /usr/share/nginx/html}
      volumes:
        - name: pages
          configMap: {name: web-pages}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - {name: http, port: 80, targetPort: http}
