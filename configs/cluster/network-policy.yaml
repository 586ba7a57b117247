# Who can reach Rollcage's own pods. ../kubernetes/network-policy.yaml says what a sandbox can reach.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients-only
  namespace: rollcage
spec:
  podSelector:
    matchExpressions:
      - { key: app.kubernetes.io/name, operator: In, values: [rollcage-service, rollcage-runner, rollcage-gateway] }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        # Trainers and Prometheus. For one on its node's network, or outside the cluster, add an ipBlock.
        - namespaceSelector:
            matchLabels:
              rollcage.client: "true"
      ports:
        - { protocol: TCP, port: 8400 }
