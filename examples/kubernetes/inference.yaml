apiVersion: apps/v1
kind: Deployment
metadata: {name: inference}
spec:
  replicas: 1
  strategy:  # an update would otherwise wait for a spare GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: nasa, role: inference}
  template:
    metadata:
      labels: {app: nasa, role: inference}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: nasa
          image: nasa-align-cuda
          args: [serve, --host, 0.0.0.0, --model, $(MODEL)]
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Service
metadata: {name: inference}
spec:
  selector: {app: nasa, role: inference}
  ports:
    - {name: http, port: 8000, targetPort: http}
