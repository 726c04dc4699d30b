# Flink's REST API runs any job that it is sent, and Beam's ports on a task manager have no password either.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: labelsieve-flink
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: flink}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: flink}
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: labelsieve, app.kubernetes.io/component: job}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/name: flink-kubernetes-operator}
      ports:
        - port: 8081
