"""Numba's compiler, with complex products that LLVM can vectorise.

From Python 3.14, Numba follows C's Annex G: after each complex product it tests for NaN, to recover
an infinite result. That branch keeps a loop from being vectorised, and makes it several times as
slow. This compiler emits (ac - bd) + j(ad + bc), as C does under `-fcx-limited-range`. Finite
results are the same. Other code that Numba compiles in the process is not affected.
"""

import operator
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import NoPythonSupportedFeatureValidation
from numba.extending import lower_builtin, type_callable

_BINARY_OPERATIONS = ("binop", "inplace_binop")


def _multiply_complex(left: complex, right: complex) -> complex:
    """Identify the product without Annex G's recovery in Numba's intermediate representation."""
    return left * right


@type_callable(_multiply_complex)  # type: ignore[untyped-decorator]
def _type_multiply_complex(context: Any) -> Any:
    return lambda left, right: left if left == right and isinstance(left, types.Complex) else None


@lower_builtin(_multiply_complex, types.Complex, types.Complex)  # type: ignore[untyped-decorator]
def _lower_multiply_complex(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    left, right = (context.make_complex(builder, signature.return_type, arg) for arg in args)
    product = context.make_complex(builder, signature.return_type)
    product.real = builder.fsub(
        builder.fmul(left.real, right.real), builder.fmul(left.imag, right.imag)
    )
    product.imag = builder.fadd(
        builder.fmul(left.real, right.imag), builder.fmul(left.imag, right.real)
    )
    return product._getvalue()


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceComplexProducts(FunctionPass):  # type: ignore[misc]
    """Replaces `*` and `*=` between complex scalars, once the types are known."""

    _name = "csilink_replace_complex_products"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for expression, signature in state.calltypes.items():
            if not isinstance(expression, ir.Expr) or expression.op not in _BINARY_OPERATIONS:
                continue
            is_product = expression.fn in (operator.mul, operator.imul)
            if is_product and all(isinstance(operand, types.Complex) for operand in signature.args):
                expression.fn = _multiply_complex
                expression.immutable_fn = _multiply_complex
        return True


class KernelCompiler(CompilerBase):  # type: ignore[misc]
    """Numba's nopython pipeline, with `_ReplaceComplexProducts` before lowering."""

    def define_pipelines(self) -> list[Any]:
        """Return the one pipeline that Numba runs for a kernel."""
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_ReplaceComplexProducts, NoPythonSupportedFeatureValidation)
        pipeline.finalize()
        return [pipeline]
