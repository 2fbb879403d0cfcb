"""The parsers: they read what an independent writer wrote, and damage ends in a clear error."""

import random
import struct
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.audit import MODULE, MODULE_ID, PLUGIN, dylib, elf, wheel
from tfrecipes.model import BadInput
from tfrecipes.tools.audit import binaries, cpu, metal
from tfrecipes.tools.audit.binaries import Binary, Malformed, Tree, WheelTree
from tfrecipes.tools.audit.macho import FLAT, Image, Import, find_export

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
symbols = st.text("_abTF", min_size=1, max_size=6)
#: Overwrites: which of the file's meaningful bytes, and with what.
edits = st.lists(
    st.tuples(
        st.integers(0, 1 << 16),
        st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\x80" * 12]) | st.binary(min_size=1, max_size=4),
    ),
    min_size=1,
    max_size=6,
)


class Bytes(Binary):
    def __init__(self, name, data):
        super().__init__(name, len(data), "memory")
        self.data = data

    def head(self):
        return self.data[:64]

    def finish(self):
        pass

    def _read(self, offset, size):
        return self.data[offset : offset + size]


class Files(Tree):
    def __init__(self, files):
        super().__init__("memory")
        self.files = files

    def names(self, folder=""):
        return (name for name in self.files if name.startswith(folder))

    def find(self, name):
        return Bytes(name, self.files[name]) if name in self.files else None


def damaged(data, changes):
    """Most of a small binary is zero padding, so the changes aim at the other bytes."""
    places = [at for at, byte in enumerate(data) if byte]
    result = bytearray(data)
    for place, new in changes:
        at = places[place % len(places)]
        result[at : at + len(new)] = new
    return bytes(result)


def trie_of(names):
    """An export trie with a node for each character, and an empty edge before each ending."""
    data = bytearray()

    def node(rests):
        start = len(data)
        if rests == {""}:
            data.extend(b"\2\0\0\0")
            return start
        slots = {}
        data.extend([0, len({rest[:1] for rest in rests})])
        for edge in sorted({rest[:1] for rest in rests}):
            data.extend(edge.encode() + b"\0..")
            slots[edge] = len(data) - 2
        for edge, slot in slots.items():
            child = node({rest[1:] for rest in rests if rest[:1] == edge})
            data[slot : slot + 2] = [child & 0x7F | 0x80, child >> 7]
        return start

    node(set(names))
    return bytes(data)


def with_chained_fixups(imports, form):
    """A library that loads TensorFlow's module, with its imports as `fixup-chains.h` lays out."""
    rows, names = b"", b""
    for item in imports:
        if form == 3:
            rows += struct.pack("<HHIQ", item.ordinal & 0xFFFF, item.weak, len(names), 7)
        else:
            row = item.ordinal & 0xFF | item.weak << 8 | len(names) << 9
            rows += struct.pack("<I", row) + b"\7\0\0\0" * (form == 2)
        names += item.symbol.encode() + b"\0"
    table = struct.pack("<7I", 0, 28, 28, 28 + len(rows), len(imports), form, 0) + rows + names
    commands = struct.pack("<6I40s", 0xC, 64, 24, 0, 0, 0, MODULE_ID.encode())
    commands += struct.pack("<4I", 0x80000034, 16, 32 + 80, len(table))
    return struct.pack("<8I", 0xFEEDFACF, 0x0100000C, 0, 6, 2, 80, 0, 0) + commands + table


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    module = dylib(folder / "module.dylib", MODULE_ID, exports=["_TF_A", "_TF_AB", "_TF_B"])
    plugin = dylib(folder / "plugin", "p", calls=["_TF_AB"], pointers=["_TF_B"], links=[module])
    source = "float x; __attribute__((constructor)) void early(void) { x *= x; }"
    library = elf(folder / "e.so", source, "-march=sandybridge")
    chained = with_chained_fixups([Import("_TF_A", 1), Import("_TF_B", 1)], 1)
    files = {"module": module, "opcodes": plugin, "elf": library}
    return {"chained": chained, **{name: path.read_bytes() for name, path in files.items()}}


@seeded
@given(st.sets(symbols, min_size=1, max_size=20), symbols)
def test_a_trie_holds_exactly_its_names(names, other):
    trie = trie_of(names)
    assert all(find_export(trie, name) == Import(name, 0) for name in names)
    assert (find_export(trie, other) is not None) == (other in names)


def test_a_trie_that_loops_is_refused():
    with pytest.raises(Malformed, match="loop"):
        find_export(b"\0\1\0\0", "_TF_A")


@seeded
@given(
    st.lists(st.builds(Import, symbols, st.sampled_from([0, 1, FLAT, -3]), st.booleans())),
    st.sampled_from([1, 2, 3]),
)
def test_chained_fixups_in_each_format(imports, form):
    image = Image(Bytes("p", with_chained_fixups(imports, form)))
    assert image.imports() == list(dict.fromkeys(imports))


def test_a_plugin_with_chained_fixups_gets_a_verdict(real):
    plugin = with_chained_fixups([Import("_TF_A", 1), Import("_TF_C", 1)], 1)
    report = metal.audit(Files({MODULE: real["module"]}), Files({PLUGIN: plugin}))
    assert [problem.name for problem in report.problems] == ["_TF_C"]


@pytest.mark.parametrize("target", ["module", "opcodes", "chained"])
@seeded
@given(changes=edits)
def test_damaged_macho_gives_a_verdict_or_a_clear_error(real, target, changes):
    files = {MODULE: real["module"], PLUGIN: real["chained" if target == "chained" else "opcodes"]}
    assert metal.audit(Files(files), Files(files)).ok
    files[MODULE if target == "module" else PLUGIN] = damaged(real[target], changes)
    try:
        report = metal.audit(Files(files), Files(files))
    except BadInput as error:
        assert error.problems[0].fix
    else:
        assert report.ok == ("will load" in report.summary)


@pytest.mark.parametrize(
    ("trie", "cause"),
    [
        (b"\0\1\0\0", "has a loop"),  # The root's one edge is empty, and leads to the root.
        (b"\0\2\0\0\0\0", "has a loop"),  # With two such edges, the paths double at each step.
        (b"\x7f\0", "ends too early"),  # The root claims 127 bytes.
    ],
)
def test_a_broken_trie_is_refused_with_its_cause(trie, cause):
    with pytest.raises(Malformed, match=cause):
        find_export(trie, "_TF")


@seeded
@given(st.sets(symbols, min_size=1, max_size=5), symbols, st.integers(1, 200))
def test_a_trie_that_is_cut_short_gives_the_right_answer_or_a_clear_error(names, other, length):
    trie = trie_of(names)[:length]
    for symbol in (*names, other):
        try:
            found = find_export(trie, symbol)
        except Malformed:
            assert trie != trie_of(names)
        else:
            assert (found is not None) == (symbol in names)


@settings(seeded, max_examples=400)
@given(changes=edits)
@pytest.mark.needs("x86_64")
def test_damaged_elf_gives_a_verdict_or_a_clear_error(real, changes):
    try:
        report = cpu.audit(Files({"e.so": damaged(real["elf"], changes)}), "westmere")
    except BadInput as error:
        assert error.problems[0].fix
    else:
        assert report.ok != ("will not run" in report.summary)


@seeded
@given(changes=edits)
@pytest.mark.needs("x86_64")
def test_a_damaged_wheel_never_passes_for_a_good_one(real, tmp_path_factory, changes):
    path = wheel(tmp_path_factory.getbasetemp(), "damaged", {"e.so": real["elf"]})
    path.write_bytes(damaged(path.read_bytes(), changes))
    with suppress(BadInput):
        assert not cpu.audit_wheel(path, "westmere").ok


@pytest.mark.parametrize("stored", [False, True])
def test_reads_in_any_order_match_the_file(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(binaries, "_BLOCK", 5000)
    monkeypatch.setattr(binaries, "_INPUT", 700)
    rng = random.Random(0)
    data = b"".join(rng.randbytes(900) + bytes(rng.randrange(30_000)) for _ in range(20))
    member = WheelTree(wheel(tmp_path, "w", {"w-1.0.data/platlib/f": data}, stored=stored)).find(
        "f"
    )
    for _ in range(300):
        offset = rng.randrange(len(data))
        size = rng.randrange(min(50_000, len(data) - offset + 1))
        assert member.read(offset, size) == data[offset : offset + size]
    member.finish()


@pytest.mark.needs("x86_64")
def test_a_wrong_checksum_is_reported(real, tmp_path):
    path = wheel(tmp_path, "w", {"e.so": real["elf"]})
    with zipfile.ZipFile(path) as archive:
        crc = struct.pack("<I", archive.getinfo("e.so").CRC)
    path.write_bytes(path.read_bytes().replace(crc, b"oops"))
    with pytest.raises(BadInput, match=r"e\.so in .* its checksum is wrong"):
        cpu.audit_wheel(path, "haswell")


@pytest.mark.needs("x86_64")
def test_files_that_are_no_wheel_say_what_they_are(real, tmp_path):
    whole = wheel(tmp_path, "w", {"e.so": real["elf"]}).read_bytes()
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("cat.jpg", b"cat")
    contents = {
        r"is empty \(0 bytes\)": b"",
        "is an empty archive": b"PK\5\6" + bytes(18),
        "is truncated": whole[: len(whole) // 2],
        "it is a web page": b"\n<!DOCTYPE html>",
        "it is not a zip file": real["elf"],
        "a zip file, but not a wheel": (tmp_path / "photos.zip").read_bytes(),
    }
    for said, data in contents.items():
        (tmp_path / "x.whl").write_bytes(data)
        with pytest.raises(BadInput, match=said):
            cpu.audit_wheel(tmp_path / "x.whl", "haswell")
    for said, path in {"is a folder": tmp_path, "There is no wheel": tmp_path / "gone"}.items():
        with pytest.raises(BadInput, match=said):
            WheelTree(path)
