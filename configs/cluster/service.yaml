# The service, which owns the ledger. Trainers and runners reach it at http://service.rollcage:8400.
apiVersion: v1
kind: Service
metadata:
  name: service
  namespace: rollcage
spec:
  # Runners must still reach it while it drains, to hand in their results.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rollcage-service
  ports:
    - { name: http, port: 8400 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: service
  namespace: rollcage
  labels:
    app.kubernetes.io/part-of: rollcage
spec:
  serviceName: service
  # Never more: a second would have a ledger of its own.
  replicas: 1
  # So that a mended recipe replaces a pod that never became ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcage-service
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcage-service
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
            - --remote-runners
            - --gateway=http://gateway-0.gateway.rollcage:8400
            - --gateway=http://gateway-1.gateway.rollcage:8400
            - --sidecar-image=$(SIDECAR_IMAGE)
            - --host=0.0.0.0
            - --port=8400
            - --store=/data/store
            - --drain-timeout=25
          ports:
            - { name: http, containerPort: 8400 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
  # SQLite, as the gateways' are. It holds a copy of all their rows.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
