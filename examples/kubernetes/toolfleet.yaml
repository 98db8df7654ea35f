# Workers, gateways and autoscaling, on a Redis that you already have. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolfleet-worker
spec:
  # No replicas: the autoscaler sets them.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: toolfleet-worker
  template:
    metadata:
      labels:
        app: toolfleet-worker
    spec:
      # Longer than TOOLFLEET_CALL_TIMEOUT, and than any tool's own: a call that may not repeat runs to its end.
      terminationGracePeriodSeconds: 330
      automountServiceAccountToken: false
      # Else a Service named toolfleet would set TOOLFLEET_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      # The pod's first process then reaps what tools and MCP servers leave behind.
      shareProcessNamespace: true
      containers:
        - name: worker
          image: toolfleet:latest
          command: [toolfleet, worker, "shop:registry"]
          envFrom:
            - secretRef:
                name: toolfleet
          env:
            - name: TOOLFLEET_CALL_TIMEOUT
              value: "300"
          resources:
            requests:
              cpu: "1"
              memory: 512Mi
            # The worker starts as many runners as this limit has use for.
            limits:
              cpu: "1"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # Not a liveness probe: it fails while Redis is away, and a restart then would end running calls.
          readinessProbe:
            exec:
              command: [toolfleet, ping]
            periodSeconds: 30
            timeoutSeconds: 15
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: toolfleet-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: toolfleet-worker
  # Workers also fire deadlines and recover each other's calls, so some must stay.
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: External
      external:
        metric:
          name: toolfleet_queue_demand
          selector:
            matchLabels:
              queue: default
        target:
          type: AverageValue
          # The calls, waiting or running, that you want on one worker.
          averageValue: "50"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolfleet-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: toolfleet-worker
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolfleet-gateway
spec:
  replicas: 2
  selector:
    matchLabels:
      app: toolfleet-gateway
  template:
    metadata:
      labels:
        app: toolfleet-gateway
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: gateway
          image: toolfleet:latest
          command: [toolfleet, serve, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef:
                name: toolfleet
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          # Requests keep coming for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          # /healthz fails while Redis is away, which a restart would not mend.
          livenessProbe:
            tcpSocket:
              port: http
            initialDelaySeconds: 30
---
apiVersion: v1
kind: Service
metadata:
  name: toolfleet-gateway
spec:
  selector:
    app: toolfleet-gateway
  ports:
    - name: http
      port: 8000
      targetPort: http
