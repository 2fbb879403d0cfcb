"""Which instruction sets a binary cannot run without.

Containing an AVX instruction proves nothing, since libraries such as OpenBLAS query the CPU before
they use one. Three signs distinguish code that was compiled for a newer CPU from code that adapts
at run time.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from iced_x86 import Code, CpuidFeature, Decoder, Instruction, Mnemonic, OpKind

from tfrecipes.tools.audit.elf import Elf

#: iced's name and Linux's for each set that a compiler may use on its own, given `-march`, newest
#: first. AES, SHA and the like come only from intrinsics, which their authors guard.
_NAMES = {
    "AVX512_FP16": "avx512_fp16",
    "AVX512_BF16": "avx512_bf16",
    "AVX512_VBMI2": "avx512_vbmi2",
    "AVX512_VBMI": "avx512vbmi",
    "AVX512_BITALG": "avx512_bitalg",
    "AVX512_VPOPCNTDQ": "avx512_vpopcntdq",
    "AVX512_VNNI": "avx512_vnni",
    "AVX512VL": "avx512vl",
    "AVX512DQ": "avx512dq",
    "AVX512BW": "avx512bw",
    "AVX512CD": "avx512cd",
    "AVX512F": "avx512f",
    "AVX_VNNI": "avx_vnni",
    "XOP": "xop",
    "FMA4": "fma4",
    "TBM": "tbm",
    "SSE4A": "sse4a",
    "MOVBE": "movbe",
    "LZCNT": "abm",
    "BMI2": "bmi2",
    "BMI1": "bmi1",
    "F16C": "f16c",
    "FMA": "fma",
    "AVX2": "avx2",
    "AVX": "avx",
    "POPCNT": "popcnt",
    "SSE4_2": "sse4_2",
    "SSE4_1": "sse4_1",
    "SSSE3": "ssse3",
    "SSE3": "sse3",
}
#: Every feature that the audit looks for, oldest first.
FEATURES = tuple(reversed(_NAMES.values()))
_ICED = {number: name for name, number in vars(CpuidFeature).items() if name.isupper()}

# A function's marks are the features that it needs, and these other things that it is seen to do.
_OLD_VECTORS = "<sse>"
_NEW_VECTORS = "<vex>"
_ASKS = "<cpuid>"
_RETURNS = "<ret>"
_DATA = "<data>"
#: Imports through which a library can have another library query the CPU, and exports such as
#: Abseil's `CrcNonTemporalMemcpyAVXEngine`, whose names leave that query to the caller.
_ASKING_NAMES = re.compile(rb"cpu|ia32cap|getauxval|hwcap|avx", re.IGNORECASE)

#: Libraries that adapt reach 0.71 (numpy's `_simd`); TensorFlow's AVX builds 0.94 and more.
_AVX_SHARE = 0.9
_FEWEST_VECTOR_FUNCTIONS = 20
#: A file is cut into this many stretches. A feature is used throughout if it is in half of them.
_STRETCHES = 20
#: A library with over this many functions gets a sample of at least the second size.
_LARGE = 100_000
_LARGE_SAMPLE = 5_000
#: The most bytes to decode of a binary whose functions cannot be located.
_MAX_SWEEP = 1 << 20

#: The wording of each sign. In a message it follows a file's name and "needs avx".
AT_LOAD = "in code that runs as it loads"
THROUGHOUT = "throughout its code"
UNCHECKED = "and never asks the CPU what it has"


def needed_features(elf: Elf, sample_size: int) -> dict[str, str] | None:
    """Return each feature that the binary needs, with the sign that shows the need.

    Return None if the binary does not say where its code is.
    """
    count = elf.function_count
    if count > _LARGE:
        sample_size = max(sample_size, _LARGE_SAMPLE)
    size = min(count, sample_size)
    chosen = [index * count // size for index in range(size)]
    initialisers = elf.initialisers()
    seen = _decoded(elf, {*chosen, *initialisers})
    saw_all = size == count
    if not any(_RETURNS in marks for marks in seen.values()):  # Only stubs have unwind records.
        sections = elf.code_sections()
        if not sections:
            return None
        seen = dict(enumerate(_swept(elf, sections)))
        chosen = list(seen)
        initialisers = set()
        saw_all = sum(length for _, length in sections) <= _MAX_SWEEP
    code = {number: marks for number, marks in seen.items() if _DATA not in marks}
    sample = [code[number] for number in chosen if number in code]

    # From the weakest sign to the strongest, so that the strongest is the one that is kept.
    signs: dict[str, str] = {}
    asks = any(_ASKS in marks for marks in seen.values())
    if saw_all and not asks and not _ASKING_NAMES.search(elf.symbol_names()):
        for mark in set[str]().union(*sample):
            signs[mark] = UNCHECKED
    for mark in _throughout(sample):
        signs[mark] = THROUGHOUT
    for number in initialisers:
        if number in code and _ASKS not in code[number]:
            for mark in code[number]:
                signs[mark] = AT_LOAD
    return {feature: signs[feature] for feature in FEATURES if feature in signs}


def _decoded(elf: Elf, functions: Iterable[int]) -> dict[int, frozenset[str]]:
    """Return the marks of each of these functions."""
    seen = {}
    for number, (address, length) in sorted(elf.bounds(functions).items()):
        # This is the audit's hot loop. Each instruction costs one attribute, and only the
        # distinct forms are then looked up.
        codes = {instruction.code for instruction in Decoder(64, elf.read(address, length))}
        seen[number] = frozenset[str]().union(*map(_marks, codes))
    return seen


def _swept(elf: Elf, sections: Sequence[tuple[int, int]]) -> Iterator[frozenset[str]]:
    """Decode code that has no unwind records from start to end, splitting it at each return."""
    room = _MAX_SWEEP
    for offset, length in sorted(sections):
        text = elf.binary.read(offset, min(length, room))
        room -= len(text)
        marks: set[str] = set()
        for instruction in Decoder(64, text):
            marks |= _marks(instruction.code)
            if _RETURNS in marks:
                yield frozenset(marks)
                marks = set()
        yield frozenset(marks)


def _throughout(sample: Sequence[frozenset[str]]) -> list[str]:
    """Return the features that a whole library was compiled for, if it was compiled for AVX.

    `-mavx` re-encodes every vector instruction, even a plain copy. Newer sets show only where they
    help, but then all over the file, whereas kernels that are chosen at run time lie together.
    """
    vectors = [marks for marks in sample if _OLD_VECTORS in marks or _NEW_VECTORS in marks]
    new = sum(_NEW_VECTORS in marks for marks in vectors)
    if len(vectors) < _FEWEST_VECTOR_FUNCTIONS or new < _AVX_SHARE * len(vectors):
        return []
    stretches: dict[str, set[int]] = {}
    for index, marks in enumerate(sample):
        for mark in marks:
            stretches.setdefault(mark, set()).add(index * _STRETCHES // len(sample))
    return [mark for mark, found in stretches.items() if 2 * len(found) >= _STRETCHES]


@cache
def _marks(code: int) -> frozenset[str]:
    """Return the features that one form of an instruction needs, and what else it shows."""
    if code == Code.INVALID:
        return frozenset({_DATA})
    instruction = Instruction()
    instruction.code = code  # type: ignore[assignment]
    instruction.op1_kind = OpKind.MEMORY  # With a register, `vbroadcastss` would count as AVX2.
    if instruction.mnemonic == Mnemonic.CPUID:
        return frozenset({_ASKS})
    if instruction.mnemonic == Mnemonic.RET:
        return frozenset({_RETURNS})
    if instruction.mnemonic == Mnemonic.TZCNT:
        return frozenset()  # Compilers use `tzcnt` freely: old CPUs run it as `bsf`.
    names = [_ICED.get(feature, "") for feature in instruction.cpuid_features()]
    marks = {_NAMES[name] for name in names if name in _NAMES}
    if any(name.startswith(("AVX", "FMA", "F16C", "XOP")) for name in names):
        marks |= {_NEW_VECTORS, "avx"}
    elif any(name.startswith(("SSE", "SSSE")) for name in names):
        marks.add(_OLD_VECTORS)
    return frozenset(marks)
