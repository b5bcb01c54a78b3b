# For a release with a new format, first delete the schedulers and workers, or this fails; see docs/upgrading.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: cronfan-migrate
spec:
  backoffLimit: 10
  # A Job's image cannot be changed, so this one clears the way for the next release's.
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app.kubernetes.io/name: cronfan, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # The Service cronfan-web would else become CRONFAN_WEB_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      # The services wait for the migration, so none starts before the example has its customers.
      # With your own jobs, delete this, or run your own migration here.
      initContainers:
        - name: seed
          image: cronfan-billing:0.1.0
          command: [python, billing.py]
          envFrom:
            - configMapRef: {name: cronfan}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /etc/cronfan, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: migrate
          image: cronfan-billing:0.1.0
          command: [cronfan, migrate]
          envFrom:
            - configMapRef: {name: cronfan}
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
