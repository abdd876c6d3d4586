# A resizer on each node, for a driver whose node plugin also serves the CSI controller service.
# The container can as well go into the driver's own DaemonSet.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-node-resizer
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-node-resizer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: csi-node-resizer
    spec:
      serviceAccountName: csi-node-resizer
      tolerations:
        - operator: Exists
      containers:
        - name: csi-resizer
          image: csi-resizer:0.5.0
          args:
            - --csi-address=/csi/csi.sock
            - --node-deployment
            # One Lease for each node. It matters only if two of these pods can overlap, as with maxSurge.
            - --leader-election
            - --http-endpoint=:8080
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
          resources:
            requests:
              cpu: 5m
              memory: 24Mi
            limits:
              memory: 128Mi
          # It runs as root, which owns the node plugin's socket.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket
              mountPath: /csi
      volumes:
        - name: socket
          hostPath:
            # Your driver's folder.
            path: /var/lib/kubelet/plugins/local.csi.example.com
            type: DirectoryOrCreate
