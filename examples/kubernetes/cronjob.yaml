# Checks GPU nodes every night, one pod to a node, and keeps the captures on a shared volume.
# Then, wherever that volume is mounted:
#
#   linkprobe fleet /captures --expect hosts.txt --max-age 2d --prometheus fleet.prom
#
# Set the image, the claim, the GPUs of a node, and both `completions` and `parallelism` to the number of nodes.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: linkprobe
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      completions: 4
      parallelism: 4
      completionMode: Indexed
      # A faulty node exits 1. It is not tried again, and the other pods go on (Kubernetes 1.29 and later).
      backoffLimitPerIndex: 0
      activeDeadlineSeconds: 1800
      template:
        metadata:
          labels:
            app: linkprobe
        spec:
          restartPolicy: Never
          # Gives the pod its node's host name, by which `fleet` and `history` know the node.
          hostNetwork: true
          # This keeps running pods on separate nodes. A pod that starts late may repeat a node that is done,
          # and `--expect` or `--max-age` then names the node that was missed.
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels:
                      app: linkprobe
          tolerations:
            - key: nvidia.com/gpu
              operator: Exists
              effect: NoSchedule
          containers:
            - name: linkprobe
              # Any image with Python and `pip install ".[cuda12]"` of this project.
              image: registry.example.com/linkprobe:latest
              command: ["linkprobe", "check", "-o", "/captures/{host}/{time}"]
              # Puts the end of the report in a failed pod's status.
              terminationMessagePolicy: FallbackToLogsOnError
              resources:
                limits:
                  # All of a node's GPUs, so that the pod never runs beside a job.
                  nvidia.com/gpu: 8
              volumeMounts:
                - name: captures
                  mountPath: /captures
          volumes:
            - name: captures
              persistentVolumeClaim:
                claimName: linkprobe-captures # ReadWriteMany
