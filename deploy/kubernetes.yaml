# Workers of `stream-engine cluster`. Set the image (built from deploy/Dockerfile) and the two addresses.
# A login, if the brokers need one, goes in a secret named stream-engine-kafka, with the keys
# STREAM_ENGINE_KAFKA_SASL_USERNAME and STREAM_ENGINE_KAFKA_SASL_PASSWORD.
# A volume that outlives its pod spares a restarted worker from reading the whole changelog.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-engine
spec:
  replicas: 2 # at most the number of the source's partitions
  serviceName: stream-engine
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-engine
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stream-engine
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would begin with STREAM_ENGINE_, like our options
      terminationGracePeriodSeconds: 120 # for the last commit
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: stream-engine:0.1.0
          command: [stream-engine]
          args:
            - cluster
            - kafka://kafka:9092/ticks
            - --to=kafka://kafka:9092/forecasts
            - --state=/state
          envFrom:
            - secretRef:
                name: stream-engine-kafka
                optional: true
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /state
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-engine
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: stream-engine
