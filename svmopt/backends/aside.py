"""Let Ctrl-C through while a solver runs that never looks for it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

_POLL = 0.1  # seconds; a signal that another thread received does not end a wait


def aside(call: Callable[[], T]) -> T:
    """`call()`, which must release the GIL. After Ctrl-C it runs on unseen, and delays no exit."""
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        return call()
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, name="svmopt solver", daemon=True).start()
    while not result.done():
        wait([result], _POLL)
    return result.result()
