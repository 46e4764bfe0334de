"""Calling one signature of a file by the names of its inputs."""

from typing import Any

from numpy.typing import NDArray

from relay_qext.errors import RunError
from relay_qext.interpreter.records import Signature
from relay_qext.interpreter.subgraph import Subgraph


class SignatureRunner:
    """Made by `Interpreter.get_signature_runner`. Inputs may have any shapes, and each new set of them is compiled."""

    def __init__(self, subgraph: Subgraph, signature: Signature) -> None:
        self._subgraph = subgraph
        self._inputs, self._outputs = signature.inputs, signature.outputs

    def __call__(self, /, **inputs: NDArray[Any]) -> dict[str, Any]:
        subgraph, indices = self._subgraph, self._inputs
        if inputs.keys() != indices.keys():
            raise ValueError(f"the signature takes the inputs {list(indices)}, got {list(inputs)}")
        for name, value in inputs.items():
            subgraph.resize(indices[name], tuple(value.shape))
        subgraph.allocate()
        for name, value in inputs.items():
            subgraph.set(indices[name], value)
        try:
            subgraph.run(())
        except RunError as error:
            raise RuntimeError(str(error)) from error
        return {name: subgraph.get(index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}
