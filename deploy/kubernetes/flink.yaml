# A Flink session cluster, with labelsieve's Python workers beside each task manager.
# It keeps no state of its own worth saving: after any loss, the job starts again from the ledger.
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata:
  name: labelsieve
spec:
  image: flink:1.20.3-java17
  flinkVersion: v1_20
  mode: standalone
  serviceAccount: flink
  flinkConfiguration:
    taskmanager.numberOfTaskSlots: "1"
    taskmanager.memory.managed.size: 64m
    taskmanager.memory.task.off-heap.size: 512m
  podTemplate:
    metadata:
      labels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: flink}
    spec:
      # Kubernetes would add variables such as LABELSIEVE_REST_PORT, which labelsieve refuses as unknown settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9999
        runAsGroup: 9999
        seccompProfile: {type: RuntimeDefault}
  jobManager:
    resource: {cpu: 0.5, memory: 2048m}
  taskManager:
    replicas: 2
    resource: {cpu: 1, memory: 3072m}
    podTemplate:
      spec:
        containers:
          - name: flink-main-container
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
          - name: workers
            image: labelsieve-worker:0.4.0
            args: [workers]
            envFrom:
              - configMapRef: {name: labelsieve}
              - secretRef: {name: labelsieve}
            resources:
              requests: {cpu: 1500m, memory: 2Gi}
              limits: {memory: 4Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
