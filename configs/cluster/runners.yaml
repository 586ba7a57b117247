# Runners, which keep nothing and can come and go.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner
  namespace: rollcage
  labels:
    app.kubernetes.io/part-of: rollcage
spec:
  replicas: 2
  # All at once, since a service with a new recipe or image refuses the old ones.
  strategy:
    rollingUpdate: { maxUnavailable: 100% }
  # Above the time that every-pod.yaml gives a start.
  progressDeadlineSeconds: 1500
  selector:
    matchLabels:
      app.kubernetes.io/name: rollcage-runner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rollcage-runner
    spec:
      # Keep it above --drain-timeout. The cluster autoscaler waits no longer than this.
      terminationGracePeriodSeconds: 600
      serviceAccountName: runner
      containers:
        - name: rollcage
          image: rollcage
          args:
            - runner
            - /config/recipe.yaml
            - --service=http://service.rollcage:8400
            - --sidecar-image=$(SIDECAR_IMAGE)
            - --metrics-host=0.0.0.0
            - --metrics-port=8400
            - --drain-timeout=540
          ports:
            - { name: http, containerPort: 8400 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
