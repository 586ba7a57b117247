# What sandboxes need: `kubectl apply -k configs/kubernetes`. ../cluster adds Rollcage itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, runner-rbac.yaml, network-policy.yaml]
