apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  replicas: 2
  selector:
    matchLabels: {app: nasa, role: gateway}
  template:
    metadata:
      labels: {app: nasa, role: gateway}
    spec:
      containers:
        - name: nasa
          image: nasa-align
          args: [serve, --host, 0.0.0.0]
          env:
            - {name: NASA_INFERENCE_URL, value: "http://inference:8000"}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 6Gi}  # two uploads may be read at once
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: nasa, role: gateway}
  ports:
    - {name: http, port: 8000, targetPort: http}
