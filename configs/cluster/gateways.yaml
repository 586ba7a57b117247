# Gateway shards. A session lives on one shard, so each has its own name and volume, and nothing balances between them.
apiVersion: v1
kind: Service
metadata:
  name: gateway
  namespace: rollcage
spec:
  clusterIP: None
  # A shard keeps its name while it restarts, so that callers get a refusal and not a cached DNS failure.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rollcage-gateway
  ports:
    - { name: http, port: 8400 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
  namespace: rollcage
  labels:
    app.kubernetes.io/part-of: rollcage
spec:
  serviceName: gateway
  # service.yaml names each one.
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcage-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcage-gateway
    spec:
      # Keep it above --drain-timeout.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      containers:
        - name: rollcage
          image: rollcage
          args:
            - serve
            - /config/recipe.yaml
            - --gateway-only
            - --host=0.0.0.0
            - --port=8400
            - --store=/data/store
            - --drain-timeout=25
          env:
            # The tokenizer is downloaded there, once.
            - { name: ROLLCAGE_CACHE, value: /data/.cache/rollcage }
          ports:
            - { name: http, containerPort: 8400 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
  # The store is SQLite, which needs a block device or a local disk, not a network file system.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
