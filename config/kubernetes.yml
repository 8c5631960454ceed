# Three nodes, from the image that config/Dockerfile builds.
#   kubectl create secret generic ringkv --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f config/kubernetes.yml
# To grow, raise `replicas`. To shrink, run `ringkv node leave` for the last pod first, and
# afterwards delete its volume claim: a node that has left can join again only with an empty one.
apiVersion: v1
kind: Service
metadata: {name: ringkv-peers}
spec:
  clusterIP: None
  # No pod is ready until the first three have met.
  publishNotReadyAddresses: true
  selector: {app: ringkv}
  ports: [{name: quic, port: 7400, protocol: UDP}]
---
apiVersion: v1
kind: Service
metadata: {name: ringkv}
spec:
  selector: {app: ringkv}
  ports: [{name: http, port: 7400}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ringkv}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: ringkv}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ringkv}
spec:
  serviceName: ringkv-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: ringkv}}
  template:
    metadata: {labels: {app: ringkv}}
    spec:
      # The service "ringkv" would set RINGKV_* variables of its own.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 7400, fsGroupChangePolicy: OnRootMismatch}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: ringkv}}
      containers:
        - name: ringkv
          image: ringkv
          imagePullPolicy: IfNotPresent
          env:
            - {name: RINGKV_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: RINGKV_SECRET, valueFrom: {secretKeyRef: {name: ringkv, key: secret}}}
            - {name: RINGKV_ADVERTISE, value: "$(RINGKV_NAME).ringkv-peers:7400"}
            - {name: RINGKV_JOIN, value: "ringkv-peers:7400"}
            - {name: RINGKV_BOOTSTRAP_EXPECT, value: "3"}
            - {name: RINGKV_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 7400}
            - {name: quic, containerPort: 7400, protocol: UDP}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 2}
          resources: {requests: {cpu: "1", memory: 1Gi}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 20Gi}}
