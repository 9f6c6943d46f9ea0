"""torch.distributed's default process group, made for one case's ranks."""

import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from . import _core
from ._errors import MachineError
from ._gpu import Gpu

# The supervisor keeps the real deadline, and says which rank was late.
NEVER = timedelta(days=7)


def _distributed() -> Any:
    try:
        import torch.distributed
    except ImportError:
        return None
    return torch.distributed if torch.distributed.is_available() else None


class ProcessGroup:
    def __init__(self, gpu: Gpu | None) -> None:
        self._gpu = gpu
        self._distributed: Any = None
        self._uses_nccl = False

    def join(self, task: _core.Task, share: Callable[[str], str]) -> None:
        """`share` gives every rank the text of rank 0."""
        distributed = _distributed()
        if distributed is None:
            raise MachineError("a function that takes `ranks` needs torch.distributed")
        if task.shares_gpu:
            raise MachineError("an adapter's NCCL ranks need a GPU each")
        if task.one_host:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        self._distributed = distributed
        self._uses_nccl = task.uses_nccl
        distributed.init_process_group(
            "nccl" if task.uses_nccl else "gloo",
            store=self._store(task, share),
            rank=task.rank,
            world_size=task.world_size,
            timeout=NEVER,
        )

    def _store(self, task: _core.Task, share: Callable[[str], str]) -> Any:
        if task.world_size == 1:
            return self._distributed.HashStore()
        if task.rank > 0:
            host, port = share("").split()
            return self._distributed.TCPStore(host, int(port))
        # Left to itself, the store would listen on every interface even for one machine.
        host = "127.0.0.1" if task.one_host else socket.gethostname()
        listener = socket.create_server((host if task.one_host else "", 0))
        own_port = listener.getsockname()[1]
        store = self._distributed.TCPStore(
            host,
            own_port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        share(f"{host} {own_port}")
        return store

    def line_up(self) -> None:
        """Makes the ranks start a sample together. Under NCCL, the host does not wait."""
        if self._gpu is None or not self._uses_nccl:
            self._distributed.barrier()
        else:
            self._distributed.all_reduce(self._gpu.token)

    def finish(self) -> None:
        """NCCL's ranks must leave together. Gloo's stay, as a peer may still be receiving."""
        if self._uses_nccl:
            self.leave()

    def leave(self) -> None:
        if self._distributed is not None and self._distributed.is_initialized():
            self._distributed.destroy_process_group()
        self._distributed = None
        self._uses_nccl = False
