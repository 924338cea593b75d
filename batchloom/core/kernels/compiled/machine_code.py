"""Numba compiles a loop once for each machine. The result is kept as bytecode is, and llvmlite alone loads it.

Numba's own cache needs Numba, whose import takes ten times as long, and refuses to work where nothing can be written.
"""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import xxhash

_HERE = Path(__file__).parent
_CHECKSUM_BYTES = 16
_ENGINES: list[Any] = []  # each owns the memory of its loop


def entry_point(name: str, types: Sequence[str]) -> int:
    """`types`: of each argument, that of an array's items, or nothing for an integer."""
    file = f"{name}-{xxhash.xxh3_64_hexdigest(repr([types, _fingerprint()]).encode())}.loop"
    code = _find(file) or _keep(file, _compile(name, types))
    llvm.check_jit_execution()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _ENGINES.append(engine)
    return int(engine.get_function_address(name))


def folders() -> list[Path]:
    """The second is for an installation that cannot be written to."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "batchloom")
    return [_HERE / "__pycache__", *[users] * users.is_absolute()]  # it is not, for a user without a home


def _find(file: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            content = (folder / file).read_bytes()
            if xxhash.xxh3_128_digest(code := content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]:
                return code
    return None


def _keep(file: str, code: bytes) -> bytes:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = folder / f"{file}.{secrets.token_hex(4)}"
            unfinished.write_bytes(xxhash.xxh3_128_digest(code) + code)
            unfinished.replace(folder / file)
            break
    return code


def _compile(name: str, types: Sequence[str]) -> bytes:
    import numba

    from batchloom.core.kernels.compiled import loops, text_loops

    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise OSError("Numba is switched off.")
    signature = numba.int64(*(numba.types.CPointer(getattr(numba, kind)) if kind else numba.int64 for kind in types))
    # No fastmath, which would reorder sums. With NumPy's error model, no loop can raise and so none calls Python.
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
    function = numba.cfunc(signature, **options)((vars(loops) | vars(text_loops))[name])
    module = llvm.parse_assembly(function.inspect_llvm())
    module.get_function(function.native_name).name = name
    calls = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
    if calls:
        raise OSError(f"The loop {name} calls {calls}, which a process without Numba lacks.")
    return bytes(_machine().emit_object(module))


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*_cpu(), opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


def _cpu() -> tuple[str, str]:
    with suppress(RuntimeError):
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), ""


@cache
def _fingerprint() -> list[object]:
    """Machines of several kinds may share one installation."""
    sources = [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in sorted(_HERE.glob("*.py"))]
    return [sources, llvmlite.__version__, llvm.get_process_triple(), _cpu()]
