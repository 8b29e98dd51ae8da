# What the gateway and the inference service have in common.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: nasa
          env:
            - {name: NASA_API_KEYS_FILE, value: /keys/keys}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          # /ready fails while Postgres is down, and loaded models go on deciding then.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # the pod leaves its Service before it stops listening
              exec: {command: [sleep, "5"]}
          volumeMounts:  # a secret that is mounted through a subPath would never change
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: nasa-keys}
