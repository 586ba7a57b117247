# What the service, the runners and the gateways have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        rollcage.sidecar-image: rollcage
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: rollcage
          env:
            - name: SIDECAR_IMAGE
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['rollcage.sidecar-image']" }
          envFrom:
            - secretRef: { name: keys }
          terminationMessagePolicy: FallbackToLogsOnError
          # Twenty minutes, for a tokenizer's download, an engine that is loading, or the first pull of the trial's pods.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # Two minutes, since a restart costs a process that is only busy its work.
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 15
            timeoutSeconds: 15
            failureThreshold: 8
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
      volumes:
        - name: config
          configMap: { name: recipe }
