apiVersion: apps/v1
kind: Deployment
metadata:
  name: cronfan-web
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: web}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: web}
    spec:
      automountServiceAccountToken: false
      # The Service cronfan-web would else become CRONFAN_WEB_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: web
          image: cronfan-billing:0.1.0
          command: [cronfan, web, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef: {name: cronfan}
          env:
            - {name: CRONFAN_WEB_TOKEN_FILE, value: /etc/cronfan/web-token}
            # Add the name of your Ingress.
            - {name: CRONFAN_WEB_ALLOWED_HOSTS, value: "localhost,127.0.0.1,cronfan-web"}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/cronfan, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: cronfan, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: cronfan-web
spec:
  selector: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 8000, targetPort: http}
