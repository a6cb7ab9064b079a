# Ray's cluster launcher on Google Cloud. README.md creates what this file names, and fills in __IMAGE__, __NFS__
# and __PROJECT__. It has not been run on Google Cloud.
cluster_name: rebe
auth_mode: token
max_workers: 5
idle_timeout_minutes: 10

provider:
  type: gcp
  project_id: __PROJECT__
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

docker:
  image: __IMAGE__
  container_name: rebe
  run_options:
    - --volume /mnt/rebe:/mnt/rebe
    - --volume /run/hf:/run/hf:ro
    - --ulimit nofile=65536:65536
  head_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=void
  worker_run_options:
    - --gpus all
    - --shm-size 400g  # A ceiling, not a reservation. NCCL and Ray's object store share it.
    - --ulimit memlock=-1

# Until a worker is up, ReBE reads its GPUs' memory from its accelerator_type.
# `memory` is what Ray's object store leaves of a machine's own.
head_node_type: head
available_node_types:
  head:  # Ray gives it the service account ray-autoscaler-sa-v1, which may start machines.
    resources: {CPU: 0}  # It runs the driver, which downloads the weights, and no model.
    node_config:
      machineType: n2-standard-8
      <<: &machine
        disks:
          - boot: true
            autoDelete: true
            type: PERSISTENT
            initializeParams:
              diskSizeGb: "200"
              diskType: zones/us-central1-a/diskTypes/pd-ssd
              sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
        networkInterfaces:
          - subnetwork: regions/us-central1/subnetworks/default  # The network that the shared volume is on.
            accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
  gpu-1:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1, "accelerator_type:L4": 1, memory: 45000000000}
    node_config:
      <<: *machine
      machineType: g2-standard-16
      scheduling: &spot
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE
        automaticRestart: false
      serviceAccounts: &worker
        - email: rebe-worker@__PROJECT__.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  gpu-8:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 96, GPU: 8, "accelerator_type:A100-80G": 1, memory: 1000000000000}
    node_config:
      <<: *machine
      machineType: a2-ultragpu-8g
      scheduling: *spot
      serviceAccounts: *worker

# These run on each host, before its container starts. The host's image has the driver, but need not have Docker.
initialization_commands:
  - >-
    sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common
    && { command -v docker || sudo apt-get -o DPkg::Lock::Timeout=600 install -y docker.io; }
  - >-
    set -o pipefail; site=https://nvidia.github.io/libnvidia-container; key=/usr/share/keyrings/nvidia-container.asc;
    command -v nvidia-ctk || { curl -fsSL $site/gpgkey | sudo tee $key > /dev/null
    && echo "deb [signed-by=$key] $site/stable/deb/amd64 /" | sudo tee /etc/apt/sources.list.d/nvidia-container.list
    && sudo apt-get -o DPkg::Lock::Timeout=600 update
    && sudo apt-get -o DPkg::Lock::Timeout=600 install -y nvidia-container-toolkit && sudo systemctl restart docker; }
  - sudo usermod -aG docker "$USER"
  - >-
    mountpoint -q /mnt/rebe || { sudo mkdir -p /mnt/rebe
    && sudo mount -t nfs -o nfsvers=4.1,hard __NFS__:/rebe /mnt/rebe; }
  # The token goes from the secret manager to a file in memory that only root reads, and through no log.
  - >-
    set -o pipefail; sudo install -d -m 700 /run/hf
    && CLOUDSDK_CORE_DISABLE_FILE_LOGGING=true gcloud secrets versions access latest --secret rebe-hf-token
    | sudo tee /run/hf/token > /dev/null
  - image=__IMAGE__; gcloud auth configure-docker --quiet "${image%%/*}"

# The image has everything. Left out, these would be filled with Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The launcher exports OMP_NUM_THREADS=1, which would leave the driver one core to embed sentences with.
head_start_ray_commands:
  - ray stop
  - >-
    cd /opt/rebe && OMP_NUM_THREADS=8 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - cd /opt/rebe && ray start --address=$RAY_HEAD_IP:6379
