# Reserved capacity, with the host network and the privileges that Google's recipes use.
# Pod Security `baseline` and `restricted` refuse those two; the reservation needs neither.
apiVersion: tpusystem.dev/v1alpha1
kind: TPUSystem
metadata:
  name: reserved
spec:
  accelerator: v6e
  topology: 4x4
  template:
    spec:
      nodeSelector:
        cloud.google.com/reservation-name: my-reservation
      hostNetwork: true
      containers:
        - name: worker
          securityContext: {privileged: true, runAsUser: 0}
