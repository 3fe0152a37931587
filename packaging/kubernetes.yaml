# Three nodes with TLS and logins. They need the Secret called plaitmq; docs/install.md has the commands.
apiVersion: v1
kind: Service
metadata:
  name: plaitmq-nodes
spec:
  # It gives each node a name, by which the nodes find each other before they are ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: plaitmq}
  ports:
    - {name: peer, port: 9801}
---
apiVersion: v1
kind: Service
metadata:
  name: plaitmq
spec:
  # Clients begin here. Those of Kafka, RocketMQ and the Go SDK then go to the nodes' own names.
  selector: {app.kubernetes.io/name: plaitmq}
  ports:
    - {name: amqp, port: 5672}
    - {name: rocketmq-grpc, port: 8081}
    - {name: kafka, port: 9092}
    - {name: https, port: 9800}
    - {name: nameserver, port: 9876}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plaitmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: plaitmq}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: plaitmq
spec:
  serviceName: plaitmq-nodes
  replicas: 3
  # A new cluster forms only once all its nodes run.
  podManagementPolicy: Parallel
  # A node that is back takes its shards again before the next one goes.
  minReadySeconds: 15
  selector:
    matchLabels: {app.kubernetes.io/name: plaitmq}
  template:
    metadata:
      labels: {app.kubernetes.io/name: plaitmq}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9800
        runAsGroup: 9800
        fsGroup: 9800
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # Two nodes on one machine would fail together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: plaitmq}
      containers:
        - name: plaitmq
          image: plaitmq
          imagePullPolicy: IfNotPresent
          args: [serve]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: NODES
              value: plaitmq-nodes.$(NAMESPACE).svc
            - name: PLAITMQ_PEERS
              value: plaitmq-0.$(NODES),plaitmq-1.$(NODES),plaitmq-2.$(NODES)
            - name: PLAITMQ_ADVERTISE
              value: $(POD).$(NODES)
            - name: PLAITMQ_TLS_NAMES
              value: plaitmq,plaitmq.$(NAMESPACE),plaitmq.$(NAMESPACE).svc,plaitmq.$(NAMESPACE).svc.cluster.local
            - name: PLAITMQ_CLUSTER_KEY_FILE
              value: /etc/plaitmq/cluster.key
            - name: PLAITMQ_ADMIN_PASSWORD_FILE
              value: /etc/plaitmq/admin-password
            - name: PLAITMQ_LOG_FORMAT
              value: json
          ports:
            - {name: https, containerPort: 9800}
          # There is no liveness probe: a node that cannot go on exits, and one that waits for its peers must not be killed.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            failureThreshold: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/plaitmq}
            - {name: secrets, mountPath: /etc/plaitmq, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: plaitmq, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
