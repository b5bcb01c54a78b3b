apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [config.yaml, migrate.yaml, scheduler.yaml, worker.yaml, web.yaml]
images:
  # Set newName to your own image.
  - {name: cronfan-billing, newName: cronfan-billing, newTag: 0.1.0}
