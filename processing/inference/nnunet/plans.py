"""Parses one configuration of nnU-Net's plans.json, with dataset.json. A 2D network becomes a 3D one of depth 1."""

from typing import Any, Literal

from pydantic import BaseModel, PositiveFloat

from processing.core.errors import InputError
from processing.inference.architecture import Architecture, Triple

RESIDUAL_NETWORK = "ResidualEncoderUNet"
SUPPORTED_NETWORKS = ("PlainConvUNet", RESIDUAL_NETWORK)
SUPPORTED_NORM_PREFIXES = ("InstanceNorm", "BatchNorm")
DEFAULT_SLOPE_BY_ACTIVATION = {"LeakyReLU": 0.01, "ReLU": 0.0}
NormalizationScheme = Literal["ZScoreNormalization", "CTNormalization", "NoNormalization", "RescaleTo01Normalization"]


class Resampling(BaseModel, frozen=True):
    """The keyword arguments of nnU-Net's resampling function."""

    order: int
    order_z: int = 0
    force_separate_z: bool | None = None
    separate_z_anisotropy_threshold: float = 3


class Normalization(BaseModel, frozen=True):
    scheme: NormalizationScheme
    uses_mask: bool
    """Whether the z-score is computed and applied only inside the nonzero region."""
    statistics: dict[str, float]


class Labels(BaseModel, frozen=True):
    values: dict[str, tuple[int, ...]]
    """The label values of each name. A name with several values is a region."""
    region_order: tuple[int, ...] | None

    @classmethod
    def from_dataset_json(cls, dataset: dict[str, Any]) -> Labels:
        values_by_name = {
            name: value if isinstance(value, list) else [value]
            for name, value in dataset["labels"].items()
            if name != "ignore"
        }
        has_regions = any(len(values) > 1 for values in values_by_name.values())
        region_order = dataset["regions_class_order"] if has_regions else None
        return cls.model_validate({"values": values_by_name, "region_order": region_order})

    @property
    def all_values(self) -> list[int]:
        """The distinct label values in ascending order, including the background."""
        return sorted({value for values in self.values.values() for value in values})


class Plans(BaseModel, frozen=True):
    architecture: Architecture
    transpose: tuple[int, int, int]
    spacing: tuple[PositiveFloat, ...]
    """Two values for a 2D network, which does not resample along the slice axis."""
    patch_shape: Triple
    normalization: tuple[Normalization, ...]
    image_resampling: Resampling
    logit_resampling: Resampling
    labels: Labels
    channel_names: tuple[str, ...]
    is_reoriented: bool
    """Whether the training images were reoriented to RAS."""
    previous_stage: str | None
    """The configuration whose prediction is an input of this cascade stage."""


def read_plans(plans: dict[str, Any], dataset: dict[str, Any], configuration_name: str, *, batch_norm: bool) -> Plans:
    """Parse the content of plans.json and dataset.json. `batch_norm` comes from the checkpoint's tensors."""
    configuration = _resolve_configuration(plans["configurations"], configuration_name)
    labels = Labels.from_dataset_json(dataset)
    previous_stage = configuration.get("previous_stage")
    channel_names = dataset.get("channel_names") or dataset["modality"]
    input_count = len(channel_names)
    if previous_stage:
        input_count += len(labels.all_values) - 1
    output_count = len(labels.region_order or labels.all_values)
    architecture = _parse_architecture(configuration, input_count, output_count, batch_norm=batch_norm)
    patch_shape = _expand_to_3d(configuration["patch_size"])
    if any(size % stride for size, stride in zip(patch_shape, architecture.total_stride, strict=True)):
        raise InputError(f"its patch_size {patch_shape} is not a multiple of its strides {architecture.total_stride}")
    return Plans(
        architecture=architecture,
        transpose=plans["transpose_forward"],
        spacing=configuration["spacing"],
        patch_shape=patch_shape,
        normalization=_parse_normalization(configuration, plans.get("foreground_intensity_properties_per_channel", {})),
        image_resampling=_parse_resampling(configuration, "resampling_fn_data"),
        logit_resampling=_parse_resampling(configuration, "resampling_fn_probabilities"),
        labels=labels,
        channel_names=tuple(channel_names[key] for key in sorted(channel_names, key=int)),
        is_reoriented="Reorient" in plans.get("image_reader_writer", ""),
        previous_stage=previous_stage,
    )


def _resolve_configuration(configurations: dict[str, Any], name: str) -> dict[str, Any]:
    """Merge the configuration `name` with those that it inherits from."""
    inheritance_chain = [name]
    while parent_name := configurations[inheritance_chain[-1]].get("inherits_from"):
        if parent_name in inheritance_chain:
            raise InputError(f"the configuration {name} inherits from itself")
        inheritance_chain.append(parent_name)
    configuration: dict[str, Any] = {}
    for ancestor_name in reversed(inheritance_chain):
        configuration |= configurations[ancestor_name]
    return configuration


def _parse_normalization(configuration: dict[str, Any], statistics: dict[str, Any]) -> tuple[Normalization, ...]:
    channels = zip(configuration["normalization_schemes"], configuration["use_mask_for_norm"], strict=True)
    return tuple(
        Normalization(scheme=scheme, uses_mask=bool(uses_mask), statistics=statistics.get(str(index), {}))
        for index, (scheme, uses_mask) in enumerate(channels)
    )


def _parse_resampling(configuration: dict[str, Any], key: str) -> Resampling:
    function_name = configuration[key]
    options = configuration[f"{key}_kwargs"]
    if function_name == "resample_data_or_seg_to_shape":
        return Resampling.model_validate({"order": 3, "force_separate_z": False} | options)
    if function_name == "resample_torch_fornnunet":
        return Resampling.model_validate({"order": 1} | options)
    raise InputError(f"its resampling function {function_name} is not one of nnU-Net's defaults")


def _parse_architecture(
    configuration: dict[str, Any], input_count: int, output_count: int, *, batch_norm: bool
) -> Architecture:
    if "architecture" in configuration:
        class_path = configuration["architecture"]["network_class_name"]
        options = configuration["architecture"]["arch_kwargs"]
    else:
        class_path = configuration["UNet_class_name"]
        options = _convert_legacy_options(configuration)
    network, activation, norm = (
        str(path).rsplit(".", 1)[-1] for path in (class_path, options["nonlin"], options["norm_op"])
    )
    if (
        network not in SUPPORTED_NETWORKS
        or activation not in DEFAULT_SLOPE_BY_ACTIVATION
        or not norm.startswith(SUPPORTED_NORM_PREFIXES)
    ):
        raise InputError(
            f"its network is a {network} with {norm} and {activation}; supported are "
            f"{' and '.join(SUPPORTED_NETWORKS)} with instance or batch normalisation and (leaky) ReLU"
        )
    return Architecture(
        inputs=input_count,
        outputs=output_count,
        features=options["features_per_stage"],
        kernels=tuple(map(_expand_to_3d, options["kernel_sizes"])),
        strides=tuple(map(_expand_to_3d, options["strides"])),
        encoder_convs=options.get("n_blocks_per_stage") or options["n_conv_per_stage"],
        decoder_convs=options["n_conv_per_stage_decoder"],
        residual=network == RESIDUAL_NETWORK,
        norm="batch" if batch_norm else "instance",
        norm_eps=(options.get("norm_op_kwargs") or {}).get("eps", 1e-5),
        bias=options["conv_bias"],
        slope=(options.get("nonlin_kwargs") or {}).get("negative_slope", DEFAULT_SLOPE_BY_ACTIVATION[activation]),
    )


def _convert_legacy_options(configuration: dict[str, Any]) -> dict[str, Any]:
    """Return the `arch_kwargs` for plans from before nnU-Net 2.3."""
    encoder_convs = configuration["n_conv_per_stage_encoder"]
    base_features = configuration["UNet_base_num_features"]
    max_features = configuration["unet_max_num_features"]
    return {
        "features_per_stage": [min(base_features * 2**level, max_features) for level in range(len(encoder_convs))],
        "kernel_sizes": configuration["conv_kernel_sizes"],
        "strides": configuration["pool_op_kernel_sizes"],
        "n_conv_per_stage": encoder_convs,
        "n_conv_per_stage_decoder": configuration["n_conv_per_stage_decoder"],
        "conv_bias": True,
        "nonlin": "LeakyReLU",
        "norm_op": "InstanceNorm",
    }


def _expand_to_3d(sizes: list[int]) -> Triple:
    depth, height, width = [1, *sizes][-3:]
    return depth, height, width
