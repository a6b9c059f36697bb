"""An event loop on which waits take no time, so that a test can say exactly when things happen."""

import asyncio
import selectors


class SkippingLoop(asyncio.SelectorEventLoop):
    """Where it would sleep, its clock jumps. Nothing on it may wait for a thread or a socket."""

    def __init__(self):
        self.now, loop = 0.0, self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task is waiting for another"
                loop.now += timeout and timeout + 1e-9
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now


def skipping(work):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(work)


def now():
    return round(asyncio.get_running_loop().time(), 3)
