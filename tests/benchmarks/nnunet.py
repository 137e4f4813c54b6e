"""The node's nnU-Net predictor against nnunetv2's, with the same model, image, tile step and mirroring.

python -m tests.benchmarks.nnunet [--engines]

nnU-Net plans the network for a simulated MRI at its usual size. Its weights are random, which costs the same time.
They also put class boundaries all over the image, so they test the agreement of the label maps severely.
`--engines` times one tile in each CPU engine instead, including ONNX Runtime if it is installed.
"""

import argparse
import contextlib
import functools
import importlib.util
import io
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from dicom_node.logs import configure_logging
from processing.core.masks import compute_dice
from processing.core.volume import Volume
from processing.inference.config import ModelConfig
from processing.inference.device import select_device, supports_bfloat16
from processing.inference.engines import NumpyEngine, OpenVinoEngine, TorchEngine
from processing.inference.nnunet.checkpoint import read_checkpoint
from processing.inference.nnunet.predictor import Predictor
from processing.offline.simulation.exam import ScanProtocol, simulate_exam
from processing.offline.simulation.phantom import generate_phantom
from tests.benchmarks.process_memory import read_peak_memory_bytes, run_in_new_process
from tests.support import nnunet

GPU_REPEAT_COUNT = 7
"""The first pass on a GPU is slow. On a CPU, one pass takes too long to repeat."""


def write_untrained_model(directory, rng):
    """Return the directory of a model that nnU-Net planned for a simulated MRI, with random weights."""
    case = nnunet.build_training_case(simulate_exam(rng, generate_phantom(rng), (), ScanProtocol(breathing_mm=0)))
    with contextlib.redirect_stdout(io.StringIO()):
        plans, dataset = nnunet.plan_experiment(directory, [case], ["T1"], is_narrow=False)
        return nnunet.write_model_directory(directory, plans, dataset, "3d_fullres")


def measure_prediction(predict):
    """Return the median seconds of `predict()`, the peak memory in GB, and the label map."""
    is_gpu = select_device().type == "cuda"
    durations = []
    for _ in range(GPU_REPEAT_COUNT if is_gpu else 1):
        start_time = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            labels = predict()
        durations.append(time.perf_counter() - start_time)
    peak_bytes = torch.cuda.max_memory_allocated() if is_gpu else read_peak_memory_bytes()
    return np.median(durations), peak_bytes / 1e9, labels


def measure_reference_predictor(model_directory, image_path):
    configure_logging(logging.WARNING)
    image = Volume.load(image_path)
    with contextlib.redirect_stdout(io.StringIO()):
        predict = nnunet.load_reference_predictor(model_directory, mirror=False, device=select_device().type)
    return measure_prediction(lambda: predict([image]))


def measure_node_predictor(model_directory, image_path, full_precision=False):
    configure_logging(logging.WARNING)
    image = Volume.load(image_path)
    predictor = Predictor(
        model_directory, ModelConfig(path=model_directory, mirror=False, full_precision=full_precision)
    )
    return measure_prediction(lambda: predictor.predict([image.voxels], image.grid.spacing))


def create_onnx_runtime(network, tile):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    buffer = io.BytesIO()
    torch.onnx.export(network, tile, buffer, input_names=["tile"], dynamo=False)  # type: ignore[arg-type]
    session = onnxruntime.InferenceSession(buffer.getvalue(), providers=["CPUExecutionProvider"])
    return lambda batch: session.run(None, {"tile": batch.numpy()})


def print_single_tile_times(model_directory):
    configure_logging(logging.WARNING)
    plans = Predictor(model_directory, ModelConfig(path=model_directory)).plans
    network = read_checkpoint(model_directory / "fold_0" / "checkpoint_final.pth").build_network(plans.architecture)
    tile = torch.randn(1, 1, *plans.patch_shape)
    cpu = torch.device("cpu")
    engines: dict[str, Callable] = {
        "NumPy float32": NumpyEngine(network),
        "OpenVINO float32": OpenVinoEngine(network, plans.patch_shape, bfloat16=False),
    }
    if importlib.util.find_spec("onnxruntime"):
        engines["ONNX Runtime float32"] = create_onnx_runtime(network, tile)
    if supports_bfloat16(cpu):
        engines["OpenVINO bfloat16"] = OpenVinoEngine(network, plans.patch_shape, bfloat16=True)
        engines["torch bfloat16"] = TorchEngine(network, cpu, torch.bfloat16)
    engines["torch float32"] = TorchEngine(network, cpu, torch.float32)
    for name, engine in engines.items():
        engine(tile)  # Warm-up.
        start_time = time.perf_counter()
        engine(tile)
        print(f"one tile of {plans.patch_shape}, {name}: {time.perf_counter() - start_time:.2f} s", flush=True)


def print_comparison(model_directory, image_path):
    benchmarks: dict[str, Callable] = {"lirads-node": measure_node_predictor}
    if select_device().type == "cuda" or supports_bfloat16(select_device()):
        benchmarks["lirads-node in full precision"] = functools.partial(measure_node_predictor, full_precision=True)
    reference_seconds, peak_gb, expected = run_in_new_process(measure_reference_predictor, model_directory, image_path)
    print(f"nnunetv2 on {select_device()}: {reference_seconds:.2f} s, peak {peak_gb:.2f} GB", flush=True)
    for name, run_benchmark in benchmarks.items():
        seconds, peak_gb, labels = run_in_new_process(run_benchmark, model_directory, image_path)
        min_dice = min(compute_dice(labels == value, expected == value) for value in np.unique(expected))
        print(
            f"{name} on {select_device()}: {seconds:.2f} s, peak {peak_gb:.2f} GB, "
            f"{reference_seconds / seconds:.1f} times as fast, lowest Dice of a label {min_dice:.4f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engines", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        rng = np.random.default_rng(5)
        model_directory = write_untrained_model(Path(temporary_directory), rng)
        if arguments.engines:
            print_single_tile_times(model_directory)
            return
        # This spacing differs from the model's, so that resampling is timed too.
        protocol = ScanProtocol(shape=(52, 220, 272), spacing=(3.5, 1.3, 1.3), breathing_mm=0)
        (image,), _ = nnunet.build_training_case(simulate_exam(rng, generate_phantom(rng), (), protocol))
        image_path = Path(temporary_directory, "image.nii")
        image.save(image_path)
        print_comparison(model_directory, image_path)


if __name__ == "__main__":
    main()
