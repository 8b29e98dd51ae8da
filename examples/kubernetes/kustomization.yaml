# docs/deployment.md says which two secrets to make first. Postgres, Redis and the bucket are your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nasa
resources: [gateway.yaml, inference.yaml, worker.yaml, autoscaling.yaml]

images:  # give each build a new tag, so that it rolls out
  - {name: nasa-align, newName: your-registry/nasa-align, newTag: cpu}
  - {name: nasa-align-cuda, newName: your-registry/nasa-align, newTag: cuda}

configMapGenerator:
  - name: nasa
    literals:
      - MODEL=HuggingFaceTB/SmolLM2-360M-Instruct  # add @COMMIT, so that every pod gets the same weights
      - NASA_ALLOWED_MODELS=HuggingFaceTB/SmolLM2-360M-Instruct
      - NASA_STORAGE_URL=s3://your-bucket/nasa

patches:
  - {path: every-role.yaml, target: {kind: Deployment}}
  - {path: servers.yaml, target: {kind: Deployment, name: gateway|inference}}
