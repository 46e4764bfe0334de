"""The host's own API, as a user of either TVM would call it."""

import os

import numpy as np
import pytest
import tvm

from relay_qext.host.dialect import regions
from relay_qext.runtime.tvm_runtime import NAME

os.environ["TOPHUB_LOCATION"] = "NONE"  # otherwise relay.build tries to download tuning logs

IS_RELAY = NAME == "relay"
only_relay = pytest.mark.skipif(not IS_RELAY, reason="needs TVM 0.19")
only_relax = pytest.mark.skipif(IS_RELAY, reason="needs TVM 0.27")

if IS_RELAY:
    from tvm import relay as ir
    from tvm.contrib import graph_executor
else:
    from tvm import relax as ir


def variable(shape, dtype, name="x"):
    return ir.var(name, shape=shape, dtype=dtype) if IS_RELAY else ir.Var(name, ir.TensorType(shape, dtype))


def constant(value):
    value = np.asarray(value)
    return ir.const(value, value.dtype.name)


def module_of(body, *examples):
    """A typed module whose `main` applies `body` to one parameter for each example array."""
    parameters = [variable(array.shape, array.dtype.name, f"x{index}") for index, array in enumerate(examples)]
    if IS_RELAY:
        return ir.transform.InferType()(tvm.IRModule.from_expr(ir.Function(parameters, body(*parameters))))
    builder = ir.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            result = builder.emit_output(body(*parameters))
        builder.emit_func_output(result)
    return builder.get()


def operator_names(module):
    """The operators that `main` calls, in order, without Relax's prefix."""
    names = []

    def visit(expression):
        if isinstance(expression, ir.Call) and isinstance(expression.op, tvm.ir.Op):
            names.append(expression.op.name.removeprefix("relax."))

    ir.analysis.post_order_visit(module["main"], visit)
    return names


def region_count(module):
    return len(regions.symbols(module))


def stock_build(module, target="llvm", opt_level=3, virtual_machine=False):
    """Build with TVM's own pipeline. Returns a function from arrays to a list of arrays."""
    with tvm.transform.PassContext(opt_level=opt_level):
        if not IS_RELAY:
            main = ir.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
            return lambda *arrays: _arrays(main(*map(tvm.runtime.tensor, arrays)))
        if virtual_machine:
            machine = tvm.runtime.vm.VirtualMachine(ir.vm.compile(module, target), tvm.cpu())
            return lambda *arrays: _arrays(machine.run(*arrays))
        executor = graph_executor.GraphModule(ir.build(module, target)["default"](tvm.cpu()))

    def run(*arrays):
        executor.run(**{parameter.name_hint: x for parameter, x in zip(module["main"].params, arrays, strict=True)})
        return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]

    return run


def _arrays(result):
    return [result.numpy()] if hasattr(result, "numpy") else [field.numpy() for field in result]
