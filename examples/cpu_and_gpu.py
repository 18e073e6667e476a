"""The same call on the CPU and, where there is one, on the GPU."""

import numpy as np

import xkmeans

rng = np.random.default_rng(0)
X = (rng.normal(size=(20_000, 16)) + 4 * rng.normal(size=(8, 16))[rng.integers(8, size=20_000)]).astype(np.float32)

cpu = xkmeans.kmeans(X, 8, random_state=0)
print(f"CPU: inertia {cpu.inertia:.1f}, {cpu.kernels} kernels")

status = xkmeans.backends()["cupy"]
if status.available:
    import cupy

    gpu = xkmeans.kmeans(cupy.asarray(X), 8, random_state=0, backend="cupy")  # or so small a job would go to the CPU
    print(f"GPU: inertia {gpu.inertia:.1f}, {gpu.kernels} kernels")
    print("Same labels:", np.array_equal(gpu.labels.get(), cpu.labels))
else:
    print(f"GPU: none. {status.detail}")
