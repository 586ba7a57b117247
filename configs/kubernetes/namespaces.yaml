# The service, the runners, the gateways and their secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: rollcage
---
# Sandboxes and nothing else: whoever can create a pod here can read every secret here.
apiVersion: v1
kind: Namespace
metadata:
  name: rollcage-sandboxes
  labels:
    # Without this, the right to create a pod is the right to take over its node.
    pod-security.kubernetes.io/enforce: baseline
