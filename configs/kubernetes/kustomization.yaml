# What sandboxes need: `kubectl apply -k configs/kubernetes`. Add gateways.yaml once you have filled it in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, runner-rbac.yaml, network-policy.yaml]
