# The agent, reading slurmrestd. Set the url and the image, then:
#   kubectl create secret generic otel-slurm --from-file=token=FILE_WITH_THE_JWT
#   kubectl apply -f examples/kubernetes/otel-slurm.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: otel-slurm
data:
  config.toml: |
    [[clusters]]
    [clusters.rest]
    url = "https://slurm.example.org:6820"
    user = "otel-slurm"
    token_file = "/var/run/secrets/otel-slurm/token"

    [server]
    listen = "0.0.0.0:9464"
    # Where Slurm sets PrivateData, add the key scrape-token to the Secret, and give Prometheus that token.
    # token_file = "/var/run/secrets/otel-slurm/scrape-token"
---
# Counters, history and unsent readings, so that a new pod carries on where the last one stopped.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: otel-slurm
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-slurm
spec:
  replicas: 1
  strategy:
    type: Recreate # only one agent can hold the state directory, so the old pod must stop first
  selector:
    matchLabels: {app.kubernetes.io/name: otel-slurm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-slurm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add variables that start with OTEL_SLURM_
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # files that change their owner look like a restored backup
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: otel-slurm:local # built from examples/container/Containerfile
          args: [run, --config, /etc/otel-slurm/config.toml]
          env:
            # The default is the pod's name, which would start new pushed series with each pod.
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: service.instance.id=otel-slurm}
          ports:
            - {name: metrics, containerPort: 9464}
          # Fails when the agent's loop has stopped, and not when Slurm is down.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 5
          # Passes once there is a reading to serve.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/otel-slurm, readOnly: true}
            # A whole folder: a subPath would not follow the Secret when the token is renewed.
            - {name: token, mountPath: /var/run/secrets/otel-slurm, readOnly: true}
            - {name: state, mountPath: /var/lib/otel-slurm} # the image's OTEL_SLURM_STATE_DIR
      volumes:
        - name: config
          configMap: {name: otel-slurm}
        - name: token
          secret: {secretName: otel-slurm, defaultMode: 0440}
        - name: state
          persistentVolumeClaim: {claimName: otel-slurm}
---
apiVersion: v1
kind: Service
metadata:
  name: otel-slurm
  labels: {app.kubernetes.io/name: otel-slurm}
spec:
  selector: {app.kubernetes.io/name: otel-slurm}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
