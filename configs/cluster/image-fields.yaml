# Has `images` set the sandboxes' sidecar image too, here and in any kustomization that builds on this one.
images:
  - path: spec/template/metadata/annotations/rollcage.sidecar-image
