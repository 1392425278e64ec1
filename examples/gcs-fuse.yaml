# A bucket at /data on every worker of one system. For logs and results alone, `kubectl tpu storage create`
# is simpler. The cluster needs the GcsFuseCsiDriver add-on, and this service account needs
# roles/storage.objectUser on the bucket: see docs/how-to/add-storage.md. This has not run on GKE.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainer
---
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: gcs-fuse
spec:
  accelerator: v5e
  topology: 4x4
  compilationCache: /data/compilation-cache
  runsFolder: /data/runs
  template:
    metadata:
      annotations:
        gke-gcsfuse/volumes: "true"
    spec:
      serviceAccountName: trainer
      containers:
        - name: worker
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          csi:
            driver: gcsfuse.csi.storage.gke.io
            volumeAttributes:
              bucketName: my-bucket
              # With hostNetwork, the pod would otherwise act as its node's account.
              hostNetworkPodKSA: "true"
              # Orbax renames folders, no cache may hide another host's files, and any user may write.
              mountOptions: "rename-dir-limit=200000,implicit-dirs,\
                metadata-cache:ttl-secs:0,metadata-cache:negative-ttl-secs:0,\
                uid=65532,gid=65532,file-mode=777,dir-mode=777"
