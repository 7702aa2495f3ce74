"""A checkpoint: a checksum, then NumPy's archive of a model's arrays, which is quick to write."""

import io
import json
import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gbgpu.formats import model_file
from gbgpu.formats.fields import require
from gbgpu.formats.sealing import seal, unseal
from gbgpu.records.model import Forest, Model

_FORMAT = b"gbgpu checkpoint 2\n"
_ARRAYS = [each.name for each in fields(Forest) if each.name != "sets"]


def encode_checkpoint(model: Model, identity: dict[str, Any], state: dict[str, Any]) -> bytes:
    forest, first_round = model.forest, model.forest.trees(0, model.trees_per_round)
    header = {"identity": identity, "state": state}
    texts = {
        "header": json.dumps(header).encode(),
        "first_round": model_file.encode(replace(model, forest=first_round)),
        "sets": b"".join(forest.sets),
    }
    arrays: dict[str, Any] = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
    arrays |= {name: getattr(forest, name) for name in _ARRAYS}
    content = io.BytesIO()
    np.savez(content, set_sizes=np.array(list(map(len, forest.sets)), np.int64), **arrays)
    return seal(_FORMAT, [content.getvalue()])


def decode_checkpoint(path: str | os.PathLike) -> tuple[Model, dict[str, Any], dict[str, Any]]:
    """The model is checked as one from a model file is."""
    require(os.path.isfile(path), "it is not a file")
    with open(path, "rb") as file:
        start = file.read(len(_FORMAT))  # a file of another kind may be too large to read
        content = unseal(_FORMAT, start + file.read() if start == _FORMAT else start)
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        header = json.loads(stored["header"].tobytes())
        joined, ends = stored["sets"].tobytes(), np.cumsum(stored["set_sizes"]).tolist()
        sets = tuple(joined[a:b] for a, b in zip([0, *ends], ends, strict=False))
        forest = Forest(sets=sets, **{name: stored[name] for name in _ARRAYS})
        model = replace(model_file.decode(stored["first_round"].tobytes()), forest=forest)
    return model_file.checked(model), header["identity"], header["state"]
