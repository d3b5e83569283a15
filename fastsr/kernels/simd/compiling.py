"""How kernels and their helpers are compiled: lazily, without the GIL, and cached where that is possible."""

import hashlib
import importlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def digest_of_sources() -> str:
    """Return a digest of every kernel's source. Compiled code calls nothing outside them."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]


class _Cache(FunctionCache):  # type: ignore[misc]
    """Goes stale when any kernel's source changes. Numba's own looks at one file, and misses the inlined helpers."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # The digest is in the name, since an old index may not even unpickle.
        name = f"{self._impl.filename_base}.{digest_of_sources()}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, self._impl.locator.get_source_stamp())

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process some time, and need not stop this one
            super().save_overload(signature, compiled)


class _InlinedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a helper. It only runs inlined in kernels, which optimise it and make its machine code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the kernels
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class _InlinedCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _InlinedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def _run_on_gpu(name: str, *arguments: Any) -> None:
    importlib.import_module("fastsr.kernels.cuda").run(name, *arguments)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. Its `on_gpu` runs the CUDA kernel of the same name."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled.on_gpu = partial(_run_on_gpu, function.__name__)
    with suppress(RuntimeError):  # nowhere is writable, so each process compiles for itself
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Let kernels call a function, inlined. It may not allocate: counting references would dwarf its work."""
    register = register_jitable(
        error_model="numpy", forceinline=True, no_cfunc_wrapper=True, _nrt=False, pipeline_class=_InlinedCompiler
    )
    return cast(Function, register(function))


def allocating(function: Function) -> Function:
    """Let kernels call a function that allocates."""
    return cast(Function, register_jitable(function))
