# A bucket at /data on every worker. The cluster needs the GcsFuseCsiDriver add-on, and this service
# account needs roles/storage.objectUser on the bucket: see docs/install.md.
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
              # The default image's user.
              mountOptions: implicit-dirs,uid=65532,gid=65532
