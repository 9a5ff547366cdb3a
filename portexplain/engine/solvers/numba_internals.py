"""Every use of numba's private API. Look here first if a new numba fails to compile the solvers.

Both extensions shorten compilation. With plain `njit`, each function is optimised together with all
that it calls, so the innermost are processed once for every level above them; here they share one
LLVM module. And numba passes a tuple field by field; `as_reference` passes its address. Its fields
are read without reference counting, so it is only for functions compiled by `compilation`.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils, codegen, compiler, config, event, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

IS_JIT_DISABLED = bool(config.DISABLE_JIT)  # type: ignore[attr-defined]
_libraries: list[Any] = []


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """Leaves optimisation and machine code to the entry point that links it, which repeats both."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_into_library(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`function`, for compiled code to call. It takes the options of `njit`."""

    @cache
    def compile_for(argument_types: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(
            *contexts, function, argument_types, None, flags, {}, _open_library()
        )

    def infer_signature(typing_context: Any, *arguments: Any) -> Any:
        argument_types = tuple(map(types.unliteral, arguments))
        step = compile_for(argument_types)

        def emit_call(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            if context.active_code_library is not step.library:
                context.add_linking_libs([step.library])
            values = cgutils.unpack_tuple(builder, packed[0])
            return context.call_internal(builder, step.fndesc, step.signature, values)

        return step.signature.return_type(types.StarArgTuple(argument_types)), emit_call

    infer_signature.__name__ = function.__name__
    return intrinsic(infer_signature)


def _open_library() -> Any:
    """An entry point closes the module that it links, so the next one starts another."""
    if not _libraries or _libraries[-1]._finalized:
        _libraries.append(_LinkOnlyLibrary(cpu_target.target_context.codegen(), "kernel"))
    return _libraries[-1]


class Reference(types.Type):
    def __init__(self, fields: Any) -> None:
        self.fields = fields
        super().__init__(f"Reference({fields.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.fields


@register_model(Reference)
class _Address(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        pointer = manager.lookup(reference.fields).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        return reference.fields[reference.fields.fields.index(name)]


@lower_getattr_generic(Reference)
def _load_field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    index = reference.fields.fields.index(name)
    return _load_invariant(builder, cgutils.gep_inbounds(builder, address, 0, index))


def _load_invariant(builder: Any, address: Any) -> Any:
    """A tuple never changes. Saying so lets loops keep its arrays in registers, and vectorise.

    Member by member, because LLVM forgets the mark when it splits the load of a whole array.
    """
    kind = address.type.pointee
    if not isinstance(kind, ir.Aggregate):
        scalar = builder.load(address)
        scalar.set_metadata("invariant.load", builder.module.add_metadata([]))
        return scalar
    whole = ir.Constant(kind, ir.Undefined)
    for index in range(len(kind.elements)):
        member = _load_invariant(builder, cgutils.gep_inbounds(builder, address, 0, index))
        whole = builder.insert_value(whole, member, index)
    return whole


def _store_on_stack(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = cgutils.alloca_once_value(builder, arguments[0])
    # An empty barrier that hides the address, so that no invariant load moves above the store.
    barrier = ir.FunctionType(address.type, [address.type])
    return builder.asm(barrier, "", "=r,0,~{memory}", [address], side_effect=True)


if TYPE_CHECKING or IS_JIT_DISABLED:

    def as_reference[Fields](fields: Fields) -> Fields:
        """Reads like `fields`, and is valid until the calling function returns."""
        return fields

else:

    @intrinsic
    def as_reference(typing_context, fields):
        return Reference(fields)(fields), _store_on_stack


def on_first_compilation(module_prefix: str, callback: Callable[[], None]) -> None:
    """Call `callback` when a function of such a module first misses numba's cache."""

    class Listener(event.Listener):
        has_fired = False

        def on_start(self, started: event.Event) -> None:
            module = started.data["dispatcher"].py_func.__module__
            if module.startswith(module_prefix) and not self.has_fired:
                self.has_fired = True
                callback()

        def on_end(self, ended: event.Event) -> None:
            pass

    event.register("numba:compile", Listener())
