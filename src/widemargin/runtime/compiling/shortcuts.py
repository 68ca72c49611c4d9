"""Work that Numba would do for our loops, and that no run needs.

It optimises each helper, and each built-in such as `min`, and turns it into machine code, only to
do so again inside every caller. It also optimises the wrapper that unpacks Python's arguments, and
looks through each function for features that plain loops do not have.
"""

import contextlib
import gc
from collections.abc import Iterator

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

_WRAPPERS = ("_ZN7cpython", "cfunc.")
_ENVIRONMENT = "_ZN08NumbaEnv"
_IDLE_PASSES = {
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "RewriteDynamicRaises"),
    *("FindLiterallyCalls", "LiteralUnroll", "LiteralPropagationSubPipelinePass"),
    *("InlineOverloads", "NopythonRewrites"),
}


class PlainLoops(CompilerBase):
    """For code without inner functions, comprehensions, `with` or expressions of whole arrays."""

    def define_pipelines(self) -> list[PassManager]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


@contextlib.contextmanager
def shortcuts() -> Iterator[None]:
    """Under Numba's compiler lock, so that other libraries' functions compile as ever."""
    cpu_target.target_context.refresh()  # which builds Numba's runtime, in the usual way
    codegen, was_collecting = cpu_target.target_context.codegen(), gc.isenabled()
    codegen._library_class = _Library
    gc.disable()  # compiling makes millions of objects, and each pass scans all of the program's
    try:
        yield
    finally:
        del codegen._library_class
        if was_collecting:
            gc.enable()


class _Library(JITCodeLibrary):
    """The code of one function. Without a wrapper, it is only ever linked into its callers."""

    _is_helper = False  # nor is one that comes from the cache

    def add_ir_module(self, module: ir.Module) -> None:
        wrappers = [f for f in module.functions if f.blocks and f.name.startswith(_WRAPPERS)]
        self._is_helper = not wrappers  # which come last
        for wrapper in wrappers:
            wrapper.attributes.add("noinline")
            wrapper.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """An early round. A helper is the better for it when inlined, but the rest get another."""
        module.data_layout = self._codegen._data_layout
        if self._is_helper:
            super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        if not self._is_helper:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if not self._is_helper:
            super()._finalize_final_module()
            return
        # Numba stores each function's environment at a global's address, so those must exist.
        stub = self._codegen._create_empty_module(self.name)
        for each in self._final_module.global_variables:
            if each.name.startswith(_ENVIRONMENT):
                slot = ir.GlobalVariable(stub, ir.IntType(8).as_pointer(), each.name)
                slot.linkage, slot.initializer = "common", slot.value_type(None)
        self._codegen._add_module(binding.parse_assembly(str(stub)))
        self._finalize_dynamic_globals()
        self._finalized = True
