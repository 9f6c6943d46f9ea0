"""Reads and writes case files, without numpy or the safetensors package."""

import ctypes
import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
HEADER_LENGTH = struct.Struct("<Q")


@dataclass
class Case:
    operation: str
    attributes: dict[str, Any]
    inputs: Tensors


def byte_count(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * tensor.element_size())


def memory_of(tensor: torch.Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which must outlive the view."""
    return memoryview((ctypes.c_char * byte_count(tensor)).from_address(tensor.data_ptr()))


def read_case(path: Path, device: str) -> Case:
    with path.open("rb") as file:
        (length,) = HEADER_LENGTH.unpack(file.read(HEADER_LENGTH.size))
        header = json.loads(file.read(length))
        metadata = header.pop("__metadata__")
        inputs = {}
        for name, entry in header.items():
            tensor = torch.empty(entry["shape"], dtype=DTYPES[entry["dtype"]])
            file.seek(HEADER_LENGTH.size + length + entry["data_offsets"][0])
            if file.readinto(memory_of(tensor)) != byte_count(tensor):
                raise OSError(f"{path} ends inside {name}")
            inputs[name.removeprefix("in.")] = tensor.to(device)
    return Case(metadata["op"], json.loads(metadata["attrs"]), inputs)


def write_answer(path: Path, case: Case, outputs: Tensors) -> None:
    tensors = {f"in.{name}": tensor for name, tensor in case.inputs.items()}
    tensors |= {f"out.{name}": tensor for name, tensor in outputs.items()}
    header: dict[str, Any] = {
        "__metadata__": {"op": case.operation, "attrs": json.dumps(case.attributes)}
    }
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + byte_count(tensor)
        header[name] = {
            "dtype": DTYPE_NAMES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(HEADER_LENGTH.pack(len(text)) + text)
        for tensor in tensors.values():
            packed = tensor.contiguous().cpu()
            file.write(memory_of(packed))
