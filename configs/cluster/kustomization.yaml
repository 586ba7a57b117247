# The service, runners and gateways, with what sandboxes need: `kubectl apply -k configs/cluster`. See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes, service.yaml, runners.yaml, gateways.yaml, network-policy.yaml]
configurations: [image-fields.yaml]

# Yours, from the Dockerfile. Give each build a new tag, since a node keeps the image that a tag once named.
images:
  - { name: rollcage, newName: rollcage, newTag: 0.1.0 }

# These are at /config in each pod. Add the files that the recipe names.
configMapGenerator:
  - { name: recipe, namespace: rollcage, files: [recipe.yaml] }

# Each pod's environment: ROLLCAGE_ADMIN_KEY, and any of HF_TOKEN, ROLLCAGE_ENGINE_KEY and the like.
secretGenerator:
  - { name: keys, namespace: rollcage, envs: [keys.env] }

patches:
  - path: every-pod.yaml
    target: { kind: StatefulSet|Deployment, labelSelector: app.kubernetes.io/part-of=rollcage }
