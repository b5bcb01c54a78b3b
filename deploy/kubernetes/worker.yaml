apiVersion: apps/v1
kind: Deployment
metadata:
  name: cronfan-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: worker}
    spec:
      # Running items get 25 s, and handing back the rest takes up to 4 s more.
      terminationGracePeriodSeconds: 35
      # Makes the pod's pause process the init, which reaps what command jobs leave behind.
      shareProcessNamespace: true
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
        - name: worker
          image: cronfan-billing:0.1.0
          command: [cronfan, worker, --processes, "2"]
          envFrom:
            - configMapRef: {name: cronfan}
          # No liveness probe: `cronfan health` fails while the database is away, and a restart would not help.
          readinessProbe:
            exec:
              command: [cronfan, health]
            periodSeconds: 20
            timeoutSeconds: 15
          resources:
            requests: {cpu: "1", memory: 512Mi}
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
