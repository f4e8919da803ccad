"""Compiles a function only as far as its callers need.

numba optimises every function together with all that it calls, and makes machine code of it, although only
an entry's is ever run. Leaving both to the entry halves the time that a first run waits.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Bitcode(JITCodeLibrary):  # type: ignore[misc]
    # With no machine code, there is no variable to point at the function's environment.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class PartCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Bitcode(target.codegen(), "part"), *rest)
