# A plain Job on the pool that gate.yaml verified.
apiVersion: v1
kind: Service
metadata:
  name: plain
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: plain
---
apiVersion: batch/v1
kind: Job
metadata:
  name: plain
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: plain
      restartPolicy: Never
      nodeSelector:
        cloud.google.com/gke-nodepool: pool-a
        cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
        cloud.google.com/gke-tpu-topology: 2x4
      tolerations:
        - {key: google.com/tpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: main
          image: tpusystem-worker:0.2.0
          resources:
            limits: {google.com/tpu: 4}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: TPU_WORKER_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: TPU_WORKER_HOSTNAMES
              value: plain-0.plain,plain-1.plain
          command:
            - python3
            - -c
            - |
              import os
              import jax
              from jax.experimental import multihost_utils

              jax.distributed.initialize(
                  "plain-0.plain:8482",
                  num_processes=2,
                  process_id=int(os.environ["TPU_WORKER_ID"]),
                  coordinator_bind_address=os.environ["POD_IP"] + ":8482",
                  cluster_detection_method="deactivate",
              )
              print("devices on each host:", multihost_utils.process_allgather(jax.local_device_count()))
