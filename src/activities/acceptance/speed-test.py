"""Slipway's built-in test of speed: one process for each GPU, all at once."""
import json
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import suppress
from datetime import timedelta

SCRATCH = tempfile.mkdtemp()
# A tree, or NVLink between nodes, would hide a slow NIC.
for name, value in dict(NCCL_ALGO="Ring", NCCL_MNNVL_ENABLE="0", NCCL_DEBUG="INFO").items():
    os.environ.setdefault(name, value)
os.environ.setdefault("NCCL_DEBUG_FILE", f"{SCRATCH}/nccl-%p.log")

import torch
import torch.distributed as dist

# The CPU is only for a trial of the script, and never a fall-back.
ON_GPU = os.environ.get("SLIPWAY_DEVICE", "cuda") == "cuda"
BYTES = int(os.environ.get("SLIPWAY_MEGABYTES", "512")) * 2**20
ONLY = os.environ.get("SLIPWAY_TESTS")
MATRIX = 8192 if ON_GPU else 256
REPEATS = 10 if ON_GPU else 1
# The partner may still be pulling its image. Slipway ends a pod that hangs.
PATIENCE = timedelta(minutes=30)


def measure(test, scope, device, unit, amount, work, together):
    """Prints the best of five timings, after one that warms up."""
    if ONLY and test not in ONLY.split(","):
        return
    seconds = []
    for _ in range(6):
        together()
        start = time.perf_counter()
        for _ in range(REPEATS):
            work()
        if ON_GPU:
            torch.cuda.synchronize()
        seconds.append((time.perf_counter() - start) / REPEATS)
    result = dict(test=test, scope=scope, device=device, value=amount / min(seconds[1:]), unit=unit)
    os.write(1, f"slipway-result: {json.dumps(result)}\n".encode())


def all_reduce(test, scope, name, data, address, rank, size):
    backend = "nccl" if ON_GPU else "gloo"
    dist.init_process_group(backend, init_method=address, rank=rank, world_size=size, timeout=PATIENCE)
    data.fill_(1)
    dist.all_reduce(data)
    if not bool((data == size).all()):
        raise RuntimeError(f"{test} gave a wrong sum on {name}")
    data.zero_()
    bus_gigabytes = BYTES * 2 * (size - 1) / size / 1e9
    measure(test, scope, name, "GB/s", bus_gigabytes, lambda: dist.all_reduce(data), dist.barrier)
    dist.destroy_process_group()


def stay_near(index):
    """From the other socket's memory, a healthy GPU copies more slowly. An old PyTorch does not give the address."""
    with suppress(AttributeError, OSError):
        gpu = torch.cuda.get_device_properties(index)
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        with open(f"/sys/bus/pci/devices/{address}/local_cpus") as file:
            mask = int(file.read().replace(",", ""), 16)
        os.sched_setaffinity(0, {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1})


def run(index, count, barrier):
    device = torch.device("cuda", index) if ON_GPU else torch.device("cpu")
    if ON_GPU:
        torch.cuda.set_device(device)
        stay_near(index)
    name = f"GPU {index}" if ON_GPU else "CPU"
    matrix = torch.randn(MATRIX, MATRIX, device=device, dtype=torch.float16 if ON_GPU else torch.float32)
    data, copy = (torch.zeros(BYTES // 4, device=device) for _ in range(2))
    host = torch.zeros(BYTES // 4, pin_memory=ON_GPU)
    measure("matmul", "node", name, "TFLOP/s", 2 * MATRIX**3 / 1e12, lambda: matrix @ matrix, barrier.wait)
    measure("memory", "node", name, "GB/s", 2 * BYTES / 1e9, lambda: copy.copy_(data), barrier.wait)
    measure("host-copy", "node", name, "GB/s", BYTES / 1e9, lambda: copy.copy_(host), barrier.wait)
    if count > 1:
        all_reduce("all-reduce", "node", None, data, f"file://{SCRATCH}/store", index, count)
    if os.environ["NNODES"] == "2":
        # Two ranks for each GPU index, so that each uses only the NIC beside its GPU.
        master = os.environ["MASTER_ADDR"]
        address = f"tcp://{f'[{master}]' if ':' in master else master}:{int(os.environ['MASTER_PORT']) + index}"
        all_reduce("nic-all-reduce", "pair", f"the NIC of {name}", data, address, int(os.environ["NODE_RANK"]), 2)


def report_network():
    """Slipway reads this line of NCCL, to tell RDMA from TCP."""
    for file in os.listdir(SCRATCH):
        if file.startswith("nccl-"):
            with open(f"{SCRATCH}/{file}", errors="replace") as log:
                print(next((line for line in log if "Using network" in line), ""), end="", flush=True)


def main():
    count = torch.cuda.device_count() if ON_GPU else 1
    if count == 0:
        sys.exit("Error: PyTorch finds no GPU. Check the driver, and the image's CUDA version")
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)
    processes = [context.Process(target=run, args=(index, count, barrier), daemon=True) for index in range(count)]
    for process in processes:
        process.start()
    # After one has failed, the others would wait for it for ever.
    while any(one.is_alive() for one in processes) and not any(one.exitcode for one in processes):
        time.sleep(0.1)
    report_network()
    sys.exit(1 if any(one.exitcode for one in processes) else 0)


main()
