"""Ways to damage a file. The structured ones make every checksum valid again."""

import copy
import hashlib
import json
import struct
import zlib
from base64 import b64encode

import numpy as np
from safetensors.numpy import load, save

from multilinear.codec import container as archive_file
from multilinear.codec.index import digest_of
from multilinear.io import model_file as container

INTEGERS = [0, 1, 2, 3, -1, 64, 65, 1000, 10**6, 2**31, 2**40, 2**63, 2**64, -(2**63), 10**400]
FLOATS = [
    0.0,
    -1.0,
    0.5,
    1.0,
    5e-324,
    1e-40,
    9e17,
    1e39,
    9e99,
    1e150,
    1e308,
    -1e308,
    np.nan,
    np.inf,
]
TEXTS = [
    *["", ".", "...", "..png", "../x", "/x", "a//b", "a/", "\0", "p0\0", "\ud800", "é", "x" * 300],
    *[
        "a/" * 1500 + "b",
        "a/" * 250 + "b",
        "{",
        "{}",
        "{a}{a:d}",
        "{a:%}/{b[0]}",
        "{a:d}/{b:ti}",
        "label",
        "light",
    ],
    *["bool", "int", "uint", "float", "str", "object", "uint8", "uint16", "int64", "float16"],
    *["float32", "float64", "pixels", "gradients", "copies", "gallery", "auto", "csa", "mpca"],
    *["pca", "lda", "mlda", "tucker", "gabor", "subspace", "tensorfaces", "eigenfaces"],
    *["lpp", "mfa", "mica", "cp"],
    *["|u1", "|b1", "<i8", ">i2", "<U0", "<U1", "<U9999999", "|O", "AAAA"],
]
OTHERS = [None, True, False, [], {}, [[]], [None], [1] * 70, {"memory": 1}, "NESTED"]
DTYPES = ["?", "u1", "i1", "i4", "i8", "u8", "f2", "f4", "f8", "c8"]


def damage_bytes(content, random):
    """Flip, overwrite, cut or insert, often near the ends, where the headers are."""
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 8])):
        near, anywhere = random.randint(0, min(64, len(content))), random.randint(0, len(content))
        at = random.choice([near, len(content) - near, anywhere, anywhere])
        length = random.choice([1, 4, 8, 100])
        match random.randrange(5):
            case 0:
                content[at : at + 1] = [b ^ 1 << random.randrange(8) for b in content[at : at + 1]]
            case 1:
                filler = random.choice([random.randbytes(length), bytes(length), b"\xff" * length])
                content[at : at + length] = filler
            case 2:
                del content[at:]
            case 3:
                del content[at : at + length]
            case 4:
                content[at:at] = random.randbytes(length)
    return bytes(content)


def _places(node):
    """Every (container, key) of a JSON tree."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])


def _similar(value, random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice([*INTEGERS, *[value + 1, value - 1, 2 * value] * 3])
    if isinstance(value, float):
        return random.choice([*FLOATS, -value, 2 * value])
    if isinstance(value, str):
        return random.choice([*TEXTS, value.upper(), value + "/x.png"])
    if isinstance(value, list):
        return copy.deepcopy(random.choice([value[1:], value[::-1], value * 2, [*value, 1], []]))
    return copy.deepcopy(random.choice(OTHERS + INTEGERS + TEXTS))


def damage_tree(tree, random):
    places = list(_places(tree))
    if not places:
        return
    # A field before an item, or long lists of names would draw most of the damage.
    weights = [3 if isinstance(node, dict) else min(3, 6 / len(node)) for node, _ in places]
    ((node, key),) = random.choices(places, weights)
    value = node[key]
    match random.randrange(10):
        case 0:
            del node[key]
        case 1:
            node[key] = copy.deepcopy(random.choice(OTHERS + INTEGERS + FLOATS + TEXTS))
        case 2 | 3:
            other, name = random.choice([p for p in places if type(p[0][p[1]]) is type(value)])
            node[key] = copy.deepcopy(other[name])
            if random.random() < 0.5:
                other[name] = copy.deepcopy(value)
        case 4:
            # The same change everywhere gets past the checks that compare two fields.
            changed = _similar(value, random)
            for other, name in places:
                if type(other[name]) is type(value) and other[name] == value:
                    other[name] = copy.deepcopy(changed)
        case 5 if isinstance(key, str) and key.isdigit():
            node[str(_similar(int(key), random))] = node.pop(key)
        case 5 if isinstance(node, dict):
            node[random.choice(["memory", "unknown"])] = _similar(None, random)
        case _:
            node[key] = _similar(value, random)


def _as_json(tree, random):
    depth = random.choice([50, 900, 100_000])
    return json.dumps(tree).replace('"NESTED"', "[" * depth + "]" * depth)


def _with_length(array, old, new):
    return np.resize(array, [new if length == old else length for length in array.shape])


def damage_arrays(document, arrays, random):
    name, other = random.choices(sorted(arrays), k=2)
    array = arrays[name]
    match random.randrange(8):
        case 0:
            del arrays[name]
        case 1:
            arrays[name], arrays[other] = arrays[other], array
        case 2:
            arrays[name] = array.real.astype(random.choice(DTYPES))
        case 3:
            shapes = [array.T, array.ravel(), array[None], array[..., None], np.resize(array, ())]
            arrays[name] = random.choice([*shapes, np.zeros((0, 10**12)), np.zeros((10**12, 0))])
        case 4 | 5 if 0 < array.size < 10**6:
            old = random.choice(array.shape or (1,))
            new = random.choice([0, 1, old - 1, old + 1, min(2 * old, old + 100)])
            everywhere = random.random() < 0.6
            for key in arrays if everywhere else [name]:
                arrays[key] = _with_length(arrays[key], old, new)
            for node, key in _places(document) if everywhere and random.random() < 0.5 else ():
                if type(node[key]) is int and node[key] == old:
                    node[key] = new
        case _ if array.size:
            values = FLOATS if array.dtype.kind == "f" else [0, 1, -1, -2, 99, 2**40, 2**63 - 1]
            where = random.choice([slice(None), random.randrange(array.size)])
            arrays[name] = array.copy()
            arrays[name].flat[where] = np.array(random.choice(values)).astype(array.dtype)


def _header_of(content):
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def damage_model(content, random):
    """A model or a gallery."""
    if random.random() < 0.1:
        return damage_bytes(content, random)
    header, data = _header_of(content)
    if random.random() < 0.1:
        if random.random() < 0.3:
            types = ["BF16", "F8_E4M3", "F8_E8M0", "F4", "F6_E2M3", "BOOL", "C64", "U64"]
            shape = random.choice([[0], [0, 2**62], [0, 2**63], [0] * 70])
            header["x"] = {"dtype": random.choice(types), "shape": shape, "data_offsets": [0, 0]}
        else:
            damage_tree(header, random)
        text = _as_json(header, random).encode()
        return struct.pack("<Q", len(text)) + text + data
    document, arrays = json.loads(header["__metadata__"]["multilinear"]), load(content)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if arrays and random.random() < 0.45:
            with np.errstate(all="ignore"):
                damage_arrays(document, arrays, random)
        else:
            damage_tree(document, random)
    text = _as_json(document, random)
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    return save(arrays, {"multilinear": text, "sha256": container._checksum(text, arrays)})


def _stored(index):
    chunks = [entry for part in index["parts"] for entry in part["chunks"]]
    return chunks + index.get("attachments", [])


def split_archive(content):
    """The index as JSON, and the bytes of each chunk and attachment."""
    length = int.from_bytes(content[-40:-32], "little")
    index, chunks, start = json.loads(zlib.decompress(content[-40 - length : -40])), [], 12
    for entry in _stored(index):
        chunks.append(content[start : start + entry["size"]])
        start += entry["size"]
    return index, chunks


def join_archive(text, chunks):
    header, packed = archive_file.header(), zlib.compress(text)
    footer = struct.pack("<Q32s", len(packed), hashlib.sha256(header + packed).digest())
    return header + b"".join(chunks) + packed + footer


def describe_chunk(entry, content):
    entry.update(size=len(content), digest=b64encode(digest_of(content)).decode())


def damage_streams(content, start, random):
    """Change bytes of the model at `start`, inside its compression, or of the streams after it."""
    unzip = zlib.decompressobj(-15)
    parts = [bytearray(unzip.decompress(content[start:])), bytearray(unzip.unused_data)]
    for part in random.choices([part for part in parts if part], k=random.choice([1, 3, 30])):
        part[random.randrange(len(part))] = random.choice([0, 1, 255, random.randrange(256)])
    return content[:start] + zlib.compress(parts[0], wbits=-15) + parts[1]


def damage_archive(content, random):
    if random.random() < 0.1:
        return damage_bytes(content, random)
    index, chunks = split_archive(content)
    entries = _stored(index)
    number = random.randrange(len(entries))
    entry, kind = entries[number], random.random()
    if "sizes" in entry.get("layout", ()) and random.random() < 0.4:
        chunks[number] = damage_streams(chunks[number], sum(entry["layout"]["sizes"]), random)
        describe_chunk(entry, chunks[number])
    elif kind < 0.2:
        chunks[number] = damage_bytes(chunks[number], random)
        if random.random() < 0.8:
            chunks[number] += bytes(-len(chunks[number]) % 4)
        describe_chunk(entry, chunks[number])
    elif kind < 0.25:
        chunks[number] = random.choice(chunks)
        entry.update(copy.deepcopy(entries[chunks.index(chunks[number])]))
    elif kind < 0.3 and "box" in entry:
        span, shift = random.choice(entry["box"]), random.choice([-1, 1])
        span[:] = [span[0] + shift, span[1] + shift]
    else:
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            damage_tree(index, random)
    text = _as_json(index, random).encode()
    return join_archive(damage_bytes(text, random) if random.random() < 0.05 else text, chunks)
