# The node agent, on each Kubernetes node whose slurmd uses the host's /etc/slurm and the node's name.
# docs/guides/nodes.md says what is missing where slurmd has its own, as under Slinky.
# Set the cluster's name, the endpoint, the image and the nodeSelector, then:
#   kubectl apply -f examples/kubernetes/otel-slurm-node.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: otel-slurm-node
data:
  config.toml: |
    [[clusters]]
    name = "example" # as the cluster's own agent reports it

    [node]
    cgroup_root = "/host/cgroup"

    [server]
    listen = "0.0.0.0:9464" # where slurm.conf sets PrivateData, this answers only the probes

    [[destinations]]
    endpoint = "http://otel-gateway:4318"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: otel-slurm-node
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: otel-slurm-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-slurm-node}
    spec:
      nodeSelector: {example.org/slurm-node: "true"}
      tolerations:
        - {operator: Exists} # nodes for GPUs or for Slurm are often tainted; the nodeSelector chooses
      hostPID: true # /proc then has the jobs' processes, under the ids that cgroups and NVML give
      # runtimeClassName: nvidia # on GPU nodes, unless it is the default
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add variables that start with OTEL_SLURM_
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: otel-slurm:local # built from examples/container/Containerfile
          args: [node, --config, /etc/otel-slurm/config.toml]
          env:
            # A pod's host name is its own, and changes with each pod.
            - name: OTEL_SLURM_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: service.instance.id=$(OTEL_SLURM_NODE_NAME)}
            # NVML and every GPU, without taking one from the jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities only to root
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # With the prolog, these add only the QOS before Slurm 26.05, and whether a job has shards.
            capabilities: {drop: [ALL], add: [DAC_READ_SEARCH, SYS_PTRACE]}
            # The default profile denies reading the environment of a process outside it.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/otel-slurm, readOnly: true}
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            # Without a slurm.conf there, the agent cannot see PrivateData: then give [server] a token.
            - {name: slurm, mountPath: /etc/slurm, readOnly: true}
            - {name: notes, mountPath: /run/otel-slurm-jobs, readOnly: true} # the prolog's
            # For the users' names. Users that are only in a directory service show as their uid.
            - {name: passwd, mountPath: /etc/passwd, readOnly: true}
      volumes:
        - name: config
          configMap: {name: otel-slurm-node}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: slurm
          hostPath: {path: /etc/slurm, type: DirectoryOrCreate}
        - name: notes
          hostPath: {path: /run/otel-slurm-jobs, type: DirectoryOrCreate}
        - name: passwd
          hostPath: {path: /etc/passwd, type: File}
