# One memtide on each node. docs/kubernetes.md says how to build the image, and explains each right.
apiVersion: v1
kind: Namespace
metadata:
  name: memtide
  labels:
    # The lower levels forbid hostPID, hostPath and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memtide
  namespace: memtide
  labels:
    app.kubernetes.io/name: memtide
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memtide
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memtide
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
      tolerations:
        - operator: Exists
      containers:
        - name: memtide
          image: localhost/memtide:0.1.0
          args:
            - watch
            - --all
            - --host-name=$(NODE_NAME)
            - --syscalls=auto
            - --interval=1m
            - --window=15m
            - --compact
            - --listen=0.0.0.0:9464
            - --output=-
            # - --output=otlp://otel-collector.monitoring:4318
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.node.name=$(NODE_NAME)
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            # No limit on CPU: a throttled memtide would take its probes off a target late.
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH]
            seccompProfile:
              type: RuntimeDefault
            # The runtimes' own profile and type forbid reading other processes' /proc.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
      volumes:
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
