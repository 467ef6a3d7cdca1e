"""Scripts that measure rudder_gym. Run one with `python -m benchmarks.NAME`."""

import os

# Cells run side by side, so each keeps to one thread. BLAS reads these when numpy is first
# imported, and worker processes inherit them.
for _variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(_variable, "1")
