# A KubeRay job and its shared volume, for KubeRay 1.6 or later. README.md creates what this file names, and fills
# in __IMAGE__ and __NFS__. It has not been run on Kubernetes.
#
# The node selectors are GKE's. Elsewhere, use the labels of your spot GPU nodes, and the path of your NFS export.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: rebe
spec:
  capacity: {storage: 1Ti}
  accessModes: [ReadWriteMany]
  persistentVolumeReclaimPolicy: Retain  # Models, runs and MLflow outlive `kubectl delete`.
  storageClassName: ""
  mountOptions: [nfsvers=4.1, hard]
  nfs: {server: __NFS__, path: /rebe}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rebe
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: rebe
  resources:
    requests: {storage: 1Ti}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rebe
spec:
  entrypoint: python sweeps/bias_amplification.py
  backoffLimit: 2  # Each retry resumes from the shared volume.
  shutdownAfterJobFinishes: false  # The head stays, for further jobs and for the results. Idle workers still go.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 600}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # It runs the driver, which downloads the weights, and no model.
        dashboard-host: 0.0.0.0  # For KubeRay's submitter, which is another pod.
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          restartPolicy: Never
          containers:
            - name: ray
              image: __IMAGE__
              env:
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
                - {name: OMP_NUM_THREADS, value: "6"}  # The driver embeds sentences.
              resources:
                requests: {cpu: "6", memory: 24Gi, ephemeral-storage: 8Gi}
                limits: {cpu: "6", memory: 24Gi, ephemeral-storage: 8Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/rebe}
                - {name: hf-token, mountPath: /run/hf, readOnly: true}
                - {name: shm, mountPath: /dev/shm}
          volumes: &volumes
            - {name: shared, persistentVolumeClaim: {claimName: rebe}}
            - {name: hf-token, secret: {secretName: rebe-hf-token}}
            - {name: shm, emptyDir: {medium: Memory}}  # A container's own 64 MB is too little for NCCL.
    # Until a worker is up, ReBE reads its GPUs' memory from its accelerator_type.
    # Ray takes the other resources from the limits.
    workerGroupSpecs:
      - groupName: gpu-1
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams:
          resources: '"{\"accelerator_type:L4\": 1}"'
        template:
          spec:
            restartPolicy: Never
            nodeSelector:
              cloud.google.com/gke-accelerator: nvidia-l4
              cloud.google.com/gke-gpu-driver-version: latest
              cloud.google.com/gke-spot: "true"
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: __IMAGE__
                resources:
                  requests: {cpu: "12", memory: 48Gi, ephemeral-storage: 8Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "12", memory: 48Gi, ephemeral-storage: 8Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: gpu-8
        replicas: 0
        minReplicas: 0
        maxReplicas: 1
        rayStartParams:
          resources: '"{\"accelerator_type:A100-80G\": 1}"'
        template:
          spec:
            restartPolicy: Never
            nodeSelector:
              cloud.google.com/gke-accelerator: nvidia-a100-80gb
              cloud.google.com/gke-gpu-driver-version: latest
              cloud.google.com/gke-spot: "true"
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              - {key: cloud.google.com/gke-spot, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: __IMAGE__
                resources:
                  requests: {cpu: "88", memory: 1000Gi, ephemeral-storage: 8Gi, nvidia.com/gpu: "8"}
                  limits: {cpu: "88", memory: 1000Gi, ephemeral-storage: 8Gi, nvidia.com/gpu: "8"}
                volumeMounts: *mounts
            volumes: *volumes
