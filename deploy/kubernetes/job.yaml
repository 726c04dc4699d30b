# The settings, the command that submits the job and stays with it, and the exporter.
# The Secret `labelsieve` holds LABELSIEVE_LEDGER, and LABELSIEVE_KAFKA__SASL_PLAIN_PASSWORD if Kafka needs one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: labelsieve
data:
  LABELSIEVE_BOOTSTRAP_SERVERS: kafka:9092
  LABELSIEVE_MAX_PER_DAY: "2000"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: labelsieve-job
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: job}
  template:
    metadata:
      labels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: job}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: job
          image: labelsieve-job:0.4.0
          args: [run, --runner=FlinkRunner, "--flink_master=labelsieve-rest:8081", --parallelism=2]
          envFrom:
            - configMapRef: {name: labelsieve}
            - secretRef: {name: labelsieve}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: labelsieve-exporter
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: exporter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: exporter}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: exporter
          image: labelsieve-worker:0.4.0
          args: [metrics, --host, 0.0.0.0, --port, "9464"]
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            tcpSocket: {port: metrics}
          envFrom:
            - configMapRef: {name: labelsieve}
            - secretRef: {name: labelsieve}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: labelsieve-exporter
spec:
  selector: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: exporter}
  ports:
    - {name: metrics, port: 9464}
