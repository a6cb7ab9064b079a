# One image for the head and the workers. From the repository's root:
#   docker build --platform linux/amd64 -f cluster/Dockerfile -t rebe .
# The pinned torch is a CUDA 13 build, so a GPU host needs NVIDIA's driver 580 or later.
FROM nvidia/cuda:13.0.2-base-ubuntu24.04

# There is no CUDA toolkit: torch brings its own libraries, and ReBE uses none of DeepSpeed's compiled kernels. Triton
# needs a C compiler and Python's headers. Ray's launcher needs ssh and rsync, and KubeRay's probes need wget.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential ca-certificates openssh-client python3-dev python3-venv rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && mkdir /mnt/rebe

# GKE mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PIP_NO_CACHE_DIR=1

# A job without --working-dir runs where Ray was started, which is here.
WORKDIR /opt/rebe

# The dependencies come first, so that a change to the code does not rebuild them. The head's autoscaler uses the
# clouds' clients.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
        > /tmp/requirements.txt \
    && pip install -c constraints.txt -r /tmp/requirements.txt boto3 cryptography google-api-python-client

COPY README.md ./
COPY rebe_core rebe_core
COPY sweeps sweeps
RUN pip install --no-deps -e . && python sweeps/bias_amplification.py --help

# Ray does not forward the submitter's environment to a job, so the image says where things go. Each cluster file
# mounts a shared volume at /mnt/rebe and the Hugging Face token in /run/hf, on the head too: the driver downloads the
# weights. Xet's scratch files stay on a local disk, without a cache of chunks, which could fill the head's.
ENV HF_HOME=/mnt/rebe/models \
    HF_XET_CACHE=/tmp/xet \
    HF_XET_CHUNK_CACHE_SIZE_BYTES=0 \
    HF_TOKEN_PATH=/run/hf/token \
    REBE_RUNS=/mnt/rebe/runs \
    MLFLOW_TRACKING_URI=sqlite:////mnt/rebe/mlflow.db \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0

ENTRYPOINT []
CMD ["bash"]
