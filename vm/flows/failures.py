"""What a run does about an error: try again if that may help, or else say why in one line."""

import errno
import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.client.schemas.objects import State, TaskRun
from prefect.states import Failed

from vm.errors import OutageError, VmError

P = ParamSpec("P")
R = TypeVar("R")

RETRY_DELAYS_S = [2.0, 10.0, 30.0]
# Someone has to act on these.
_LASTING = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG),
}

log = logging.getLogger(__name__)


def is_transient(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    """A share or a server that dropped out, or a file that changed under the reader. Bad data is neither."""
    error: object = state.data
    if not isinstance(error, OSError | OutageError) or getattr(error, "errno", None) in _LASTING:
        return False
    log.warning("Trying again after: %s", error)
    return True


def failing_plainly(job: Callable[P, R]) -> Callable[P, R]:
    """Make an expected error the failed run's whole message. Prefect still raises it to the caller."""

    @wraps(job)
    def explained(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return job(*args, **kwargs)
        except (VmError, OSError) as error:
            return cast(R, Failed(message="; ".join(str(error).splitlines()), data=error))

    return explained
