import gc
import os

gc.set_threshold(50_000)  # With torch and Ray imported, each full collection takes a third of a second.

# Set before Ray and MLflow are imported, so that the suite talks to nobody on any machine.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    OMP_WAIT_POLICY="PASSIVE",  # Or torch's idle threads spin, and starve the tests that run beside them.
)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
