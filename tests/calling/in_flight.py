"""Forks, exits or interrupts while a call is held in flight: `in_flight.py EVENT CALL PLUGINS`.

A class below is one kind of call. `begin` makes one that stops at the gate of plugins/gate.h, and
`check` asserts what must be true afterwards. This prints "passed" last, or fails.
"""

import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np

import pyffiops

X = np.arange(8.0)
PLUGINS = Path(sys.argv[-1])


def exists(flag):
    return os.access(flag, os.F_OK)


def wait_for(flag):
    while not exists(flag):
        if not sys.is_finalizing():  # by when Windows can no longer sleep
            time.sleep(0.001)


def set_flag(flag):
    os.close(os.open(flag, os.O_CREAT | os.O_WRONLY))


def gate():
    set_flag("inside"), wait_for("open"), set_flag("left")


def start(function, *arguments):
    """With the long switch interval, this returns only once the new thread blocks."""
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def error_of(function):
    try:
        function()
    except (RuntimeError, ValueError) as error:
        return str(error)
    return ""


class Plain:
    name = "plain"
    delays_fork = False

    def __init__(self):
        self.op = getattr(pyffiops.register(PLUGINS / "libgated.so"), self.name)
        self.prepare()

    def prepare(self):
        self.call(hold=False)

    def call(self, hold):
        assert self.op(X, hold).tolist() == (2 * X).tolist()

    def begin(self):
        self.call(hold=True)

    def check(self):
        self.call(hold=False)

    def in_child(self):
        self.check()

    def at_exit(self):
        self.check()

    def after_interrupt(self):
        self.check()


class ParallelFor(Plain):
    name = "parallel"


class Elementwise(Plain):
    name = "elementwise"


class Dynamic(Plain):
    name = "dynamic"


class Reading(Plain):
    name, count = "counter", 0

    def prepare(self):
        self.counter = self.op()

    def begin(self):
        self.counter.get(hold=True)

    def check(self):
        self.counter.step()
        assert self.counter.get() == self.count + 1
        self.counter.close()
        assert exists("destroyed")
        os.remove("destroyed")

    def at_exit(self):
        assert self.counter.get() == 0
        self.close_unseen()

    def close_unseen(self):
        self.counter.close()
        assert self.counter.closed and not exists("destroyed")


class Writing(Reading):
    count = 1

    def begin(self):
        self.counter.step(hold=True)

    def in_child(self):
        for use in (self.counter.get, self.counter.step):
            assert "another thread was changing self when" in error_of(use)
        self.close_unseen()

    def at_exit(self):
        assert "self is in use by a daemon thread" in error_of(self.counter.get)
        self.close_unseen()


class Waiting(Reading):
    """A writer waits for a reader."""

    count = 1

    def prepare(self):
        super().prepare()
        self.op().step()
        os.remove("destroyed")
        self.reader = start(self.counter.get, True)
        wait_for("inside")

    def begin(self):
        self.counter.step()

    def in_child(self):
        self.count = 0
        self.check()

    def after_interrupt(self):
        assert self.counter.get() == 0, "the reader is still held, and nothing waits behind it"
        set_flag("open")
        self.in_child()


class WaitingToClose(Waiting):
    def begin(self):
        self.counter.close()

    def check(self):
        assert self.counter.closed and exists("destroyed")

    def in_child(self):
        Path("destroyed").unlink(missing_ok=True)
        self.count = 0
        Reading.check(self)


class Closing(Reading):
    def prepare(self):
        self.counter = self.op(hold_when_destroyed=True)

    def begin(self):
        self.counter.close()

    def check(self):
        assert "self is closed" in error_of(self.counter.get)
        self.counter.close()

    def at_exit(self):
        self.close_unseen()


class FirstCall(Plain):
    """It is held while it imports a module of ours."""

    delays_fork = True

    def prepare(self):
        assert "pyffiops.calling.plan" not in sys.modules

    def is_the_place(self, frame):
        return frame.f_globals["__name__"] == "pyffiops.calling.plan"

    def begin(self):
        def hold(frame, *_):
            if self.is_the_place(frame):
                sys.setprofile(None)
                gate()

        sys.setprofile(hold)
        self.call(hold=False)

    def at_exit(self):
        """Nothing can be imported now."""


class FirstCallParsing(FirstCall):
    """It is held in a cached property, since libquant's signatures are parsed on first use."""

    delays_fork = False

    def prepare(self):
        self.op = pyffiops.register("quant").quantize

    def call(self, hold):
        assert self.op(np.float32([1, 2]), 0.5).tolist() == [2, 4]

    def is_the_place(self, frame):
        return frame.f_back.f_code.co_name == "__get__" and frame.f_code.co_name == "signature"


class ImportingAnother(FirstCall):
    """It is held while pyffiops imports a module that is not its own."""

    delays_fork = False

    def prepare(self):
        self.image = self.op.library.__image__
        sys.modules.pop("hashlib", None)

    def call(self, hold):
        assert self.image.digest

    def is_the_place(self, frame):
        return frame.f_globals["__name__"] == "hashlib"


class Register(Plain):
    """It is held in the plugin's static initialiser."""

    delays_fork = True

    def call(self, hold):
        self.op = pyffiops.register(PLUGINS / "libslow.so").plain
        super().call(hold=False)

    def prepare(self):
        pass

    def at_exit(self):
        """Nothing can be imported now."""


class Load(Register):
    """It is held in the compiler."""

    delays_fork = False

    def prepare(self):
        Path("cc").write_text(
            '#!/bin/sh\ncase "$*" in *" -c "*)\n'
            f"  cd '{Path.cwd()}'; : >inside\n"
            "  until [ -e open ]; do sleep 0.01; done; : >left; cd - >/dev/null\n"
            'esac\nexec cc "$@"\n'
        )
        Path("cc").chmod(0o755)
        os.environ |= {"CC": os.path.abspath("cc"), "PYFFIOPS_CACHE_DIR": os.path.abspath("cache")}

    def call(self, hold):
        text = """PFO_OP(seven, "() -> (n: int)");
        static int seven(const PfoCall *call) { pfo_set_int(call, 0, 7); return PFO_OK; }
        PFO_KERNEL(seven, cpu, "", seven);"""
        assert pyffiops.load_inline("seven", c=text).seven() == 7


def fork(call):
    thread, forking = start(call.begin), threading.Event()
    wait_for("inside")
    if call.delays_fork:
        start(lambda: forking.wait() and set_flag("open"))
        os.register_at_fork(before=forking.set)
    if os.fork() == 0:
        signal.alarm(100)
        wait_for("parent is done")
        start(lambda: None).join()  # it gets the stack and the identity of a thread that is gone
        call.in_child()
        sys.exit(7)
    set_flag("open")
    thread.join()
    call.check()
    set_flag("parent is done")
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    print("passed")


def exit_(call):
    class Last:
        def __del__(self):
            try:
                assert sys.is_finalizing()
                call.at_exit()
            finally:
                set_flag("open"), wait_for("left" if holds_without_python else "open")
            os.write(1, b"passed")

    holds_without_python = not isinstance(call, FirstCall)
    start(call.begin)
    wait_for("inside")
    sys.modules["last"] = Last()  # the thread keeps this module's own globals alive


def interrupt(call):
    def send():
        begun.wait(), wait_for("inside")
        signal.raise_signal(signal.SIGINT)
        if not isinstance(call, Waiting):
            set_flag("open")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    begun = threading.Event()
    sender = start(send)
    try:
        begun.set()
        call.begin()
        sender.join()
    except KeyboardInterrupt:
        sender.join()
        call.after_interrupt()
        print("passed")


def fail(arguments):
    sys.__excepthook__(*arguments[:3])
    os._exit(1)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    sys.setswitchinterval(1000)
    threading.excepthook = fail
    pyffiops.set_num_threads(3)
    events = {"fork": fork, "exit": exit_, "interrupt": interrupt}
    events[sys.argv[1]](globals()[sys.argv[2]]())
