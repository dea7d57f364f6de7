# Set `image` to your registry's image, create the tokens and the specs, and apply this manifest:
#
#   kubectl create secret generic weir --from-env-file=<(
#       for name in TOKEN INGEST_TOKEN READ_TOKEN; do echo "WEIR_$name=$(openssl rand -hex 24)"; done)
#   kubectl create configmap weir-specs --from-file=deploy/specs
#   kubectl apply -f deploy/kubernetes/weir.yaml
#
# After a ConfigMap update has propagated to the pod: kubectl exec weir-0 -- weir reload
# The port serves plain HTTP. If you set WEIR_TLS_CERT and WEIR_TLS_KEY, give the probes `scheme: HTTPS`.
apiVersion: v1
kind: Service
metadata:
  name: weir
  labels:
    app.kubernetes.io/name: weir
spec:
  clusterIP: None
  # There is no other pod to fail over to, and an unready pod must stay reachable for scrapes and reloads.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weir
  ports:
    - name: http
      port: 9347
---
# A StatefulSet stops the old pod before it starts the new one, which a Deployment does not guarantee.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
  labels:
    app.kubernetes.io/name: weir
spec:
  # More replicas need `--shared` (docs/guides/group.md). Otherwise each pod consumes the whole topic into separate totals.
  replicas: 1
  serviceName: weir
  # With the default policy, an unready pod blocks the rollout that would fix it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: weir
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weir
    spec:
      automountServiceAccountToken: false
      # Service links would inject WEIR_* environment variables.
      enableServiceLinks: false
      # Allows time for the final checkpoint and for flushing the sinks.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: weir
          image: weir:0.2.0
          envFrom:
            - secretRef:
                name: weir
          ports:
            - name: http
              containerPort: 9347
          # /healthz responds while state is restored and files are read, so a slow startup is not killed.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: a system that is down keeps retrying, and a pod restart would not fix it.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # `memory_budget` defaults to 75% of the memory limit.
          resources:
            requests: { cpu: "1", memory: 3Gi }
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: /var/lib/weir }
            - { name: specs, mountPath: /etc/weir/specs, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: specs
          configMap:
            name: weir-specs
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    # The storage class must be block storage: SQLite is not safe on NFS.
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
