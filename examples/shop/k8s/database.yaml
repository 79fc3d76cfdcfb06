apiVersion: v1
kind: Secret
metadata:
  name: database
stringData:
  password: ${{ params.databasePassword }}
---
apiVersion: v1
kind: Service
metadata:
  name: database
spec:
  clusterIP: None
  selector: {app: database}
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  serviceName: database
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
    spec:
      containers:
        - name: postgres
          image: postgres:17-alpine
          env:
            - {name: PGDATA, value: /data/postgres}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
# Runs once the database is ready, and again whenever it is edited.
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations:
    berth.dev/depends-on: StatefulSet/database
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: postgres:17-alpine
          command: [psql, --host, database, --username, postgres, --command]
          args: ["CREATE TABLE IF NOT EXISTS orders (id serial PRIMARY KEY, item text)"]
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
