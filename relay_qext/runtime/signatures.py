"""What the signatures of one model share at run time."""

from collections.abc import Sequence

from relay_qext.runtime.executor import Executor, Workspace
from relay_qext.runtime.locks import ForkSafeLock


class Signatures:
    """An executor for each signature, all over the same constants. If they have state, they have one arena too."""

    def __init__(self, executors: Sequence[Executor]) -> None:
        self.executors = tuple(executors)
        self.state_lock = ForkSafeLock()
        self.stateful_workspaces: dict[Executor, Workspace] = {}

    def stateful_workspace(self, executor: Executor) -> Workspace:
        """Call it with the lock held."""
        workspaces = self.stateful_workspaces
        if executor not in workspaces:
            earlier = next(iter(workspaces.values()), None)
            workspaces[executor] = executor.workspace_beside(earlier) if earlier else executor.new_workspace()
        return workspaces[executor]
