# Ray's cluster launcher on AWS. README.md creates what this file names, and fills in __IMAGE__, __NFS__ and
# __GROUP__. It has not been run on AWS.
cluster_name: rebe
auth_mode: token
max_workers: 5
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # So that `ray down` leaves no disks behind.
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

# Until a worker is up, ReBE reads its GPUs' memory from its accelerator_type. Ray fills in each machine's own memory.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver, which downloads the weights, and no model.
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: rebe-head}
      <<: &machine
        # The Deep Learning base image has the driver, Docker, NVIDIA's container toolkit and the AWS command.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        SecurityGroupIds: [__GROUP__]  # Without one, Ray makes a group that opens SSH to everyone.
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Throughput: 500, Encrypted: true, DeleteOnTermination: true}
  gpu-1:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1, "accelerator_type:L4": 1}
    node_config:
      <<: *machine
      InstanceType: g6.4xlarge
      IamInstanceProfile: {Name: rebe-worker}
      InstanceMarketOptions: {MarketType: spot}
  gpu-8:
    min_workers: 0
    max_workers: 1
    resources: {CPU: 96, GPU: 8, "accelerator_type:A100-80G": 1}
    node_config:
      <<: *machine
      InstanceType: p4de.24xlarge
      IamInstanceProfile: {Name: rebe-worker}
      InstanceMarketOptions: {MarketType: spot}

# These run on each host, before its container starts.
initialization_commands:
  - >-
    test -x /sbin/mount.nfs || { sudo apt-get -o DPkg::Lock::Timeout=600 update
    && sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common; }
  - >-
    mountpoint -q /mnt/rebe || { sudo mkdir -p /mnt/rebe
    && sudo mount -t nfs -o nfsvers=4.1,hard,noresvport,rsize=1048576,wsize=1048576 __NFS__:/ /mnt/rebe; }
  # The token goes from the secret manager to a file in memory that only root reads, and through no log.
  - >-
    set -o pipefail; sudo install -d -m 700 /run/hf
    && aws secretsmanager get-secret-value --region us-east-1 --secret-id rebe-hf-token --query SecretString
    --output text | sudo tee /run/hf/token > /dev/null
  - >-
    image=__IMAGE__;
    aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin "${image%%/*}"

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
