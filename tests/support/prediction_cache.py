"""Computes each prediction and registration once per input and test run, because many tests analyse the same pixels."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from enum import Enum
from pathlib import Path

import joblib
import numpy as np
import SimpleITK as sitk

from processing.pipeline.multiphase.registration import FixedImage
from processing.pipeline.multiphase.segmentation.couinaud import CouinaudModel
from processing.pipeline.multiphase.segmentation.lesions import LesionModel
from processing.pipeline.multiphase.segmentation.organs import OrganModel

CACHE_DIRECTORY_VARIABLE = "PREDICTION_CACHE_DIRECTORY"
WORKER_SITE_DIRECTORY = Path(__file__).with_name("worker_site")
MAX_CACHE_BYTES = 8 * 10**9


def enable_prediction_cache():
    """Cache the results of this process in the directory that CACHE_DIRECTORY_VARIABLE names."""
    _cache_method(OrganModel, "predict_organs", _get_model_key)
    _cache_method(LesionModel, "predict_lesions", _get_model_key)
    _cache_method(CouinaudModel, "predict_segments", _get_model_key)
    _cache_method(FixedImage, "register", vars)


def trim_prediction_cache():
    """Delete the least recently used results above MAX_CACHE_BYTES."""
    _open_cache().reduce_size(MAX_CACHE_BYTES)


def _open_cache():
    return joblib.Memory(os.environ[CACHE_DIRECTORY_VARIABLE], verbose=0)


def _get_model_key(stage):
    return stage.model.manifest.model_dump_json()


def _cache_method(owner_class, method_name, get_instance_key):
    """`get_instance_key` returns the state of an instance that the method's result depends on."""
    method = getattr(owner_class, method_name)
    call_cached = _open_cache().cache(_call_function, ignore=["function"])

    def call_method(instance, *args, **kwargs):
        key = repr(_describe_content((method_name, get_instance_key(instance), args, kwargs)))
        return call_cached(key, lambda: method(instance, *args, **kwargs))

    setattr(owner_class, method_name, call_method)


def _describe_content(value):
    """Return `value` without object identities, lazily computed attributes and UIDs, which a pickle would include."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, hashlib.sha256(np.ascontiguousarray(value)).hexdigest()
    if isinstance(value, sitk.Transform):
        return value.GetName(), value.GetFixedParameters(), _describe_content(np.array(value.GetParameters()))
    if isinstance(value, Mapping):
        return {key: _describe_content(item) for key, item in value.items() if key != "stack_id"}
    if isinstance(value, list | tuple):
        return [_describe_content(item) for item in value]
    if dataclasses.is_dataclass(value):
        return _describe_content({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if hasattr(value, "__dict__") and not isinstance(value, Enum):
        return _describe_content(vars(value))
    return value


def _call_function(key, function):
    return function()
