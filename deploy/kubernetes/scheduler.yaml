apiVersion: apps/v1
kind: Deployment
metadata:
  name: cronfan-scheduler
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: scheduler}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: scheduler}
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
        - name: scheduler
          image: cronfan-billing:0.1.0
          command: [cronfan, scheduler]
          envFrom:
            - configMapRef: {name: cronfan}
          # No liveness probe: `cronfan health` fails while the database is away, and a restart would not help.
          readinessProbe:
            exec:
              command: [cronfan, health]
            periodSeconds: 20
            timeoutSeconds: 15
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
