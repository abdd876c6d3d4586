# A controller Deployment in the style of the EBS driver's. The driver's other sidecars would go beside these two.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
  namespace: kube-system
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: csi-controller
    spec:
      serviceAccountName: csi-resizer
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: csi-controller
      # One user for both containers, since most drivers' sockets admit only their owner.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: driver
          image: aws-ebs-csi-driver:v1.64.0
          args:
            - controller
            - --endpoint=unix:///csi/csi.sock
          volumeMounts:
            - name: socket
              mountPath: /csi
          resources:
            requests:
              cpu: 10m
              memory: 40Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        - name: csi-resizer
          image: csi-resizer:0.5.0
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --http-endpoint=:8080
            - --timeout=60s
            - --extra-modify-metadata
            - --v=2
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz/leader-election
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
          volumeMounts:
            - name: socket
              mountPath: /csi
          # The request covers 10,000 volumes, and the limit 100,000. See docs/performance.md.
          resources:
            requests:
              cpu: 5m
              memory: 24Mi
            limits:
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: socket
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: csi-controller
  namespace: kube-system
spec:
  maxUnavailable: 1
  # A pod that is not ready resizes nothing, so it must not hold up a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
