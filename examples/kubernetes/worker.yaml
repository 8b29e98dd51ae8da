apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  strategy:  # an update would otherwise wait for a spare GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: nasa, role: worker}
  template:
    metadata:
      labels: {app: nasa, role: worker}
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: nasa
          image: nasa-align-cuda
          args: [worker]
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          livenessProbe:  # the image sets NASA_HOME
            exec:
              command: [sh, -c, 'find "$NASA_HOME/alive" -mmin -2 | grep -q .']
            initialDelaySeconds: 120
            periodSeconds: 30
            timeoutSeconds: 5
