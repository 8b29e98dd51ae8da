# One worker for each job that is queued or running, and none when there is no job. It needs KEDA in the cluster.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: worker}
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 0
  maxReplicaCount: 4
  pollingInterval: 10
  cooldownPeriod: 600
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Kubernetes may stop a busy worker in place of an idle one. Its job is then handed back, and resumes.
        scaleDown: {stabilizationWindowSeconds: 1800}
  triggers:
    - type: postgresql
      metadata:
        connectionFromEnv: NASA_DATABASE_URL
        query: SELECT count(*) FROM jobs WHERE status IN ('queued', 'running')
        targetQueryValue: "1"
