"""Starts `topicbus` by forking a warm interpreter, one that has already imported it.

Imports are most of the cost of a start. A forked process is still a process of its own, with its own session,
environment, directory, standard streams and exit status, as test_warm.py checks.

One server, which runs this file, serves all of a test run's workers. A client connects and sends the three
standard streams, the arguments, the environment and the directory. It is told the pid, and later the exit
status.

The children of `topicbus up` must be its own, since it waits for them. So `up` has a server to itself.
"""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import types

PACKAGES = ("topicbus_protocol", "topicbus_shared", "topicbus_leader", "topicbus_follower", "topicbus")
# These are imported only on first use.
LIBRARIES = ("filelock", "concurrent.futures.thread", "encodings.idna", "encodings.utf_16_le")
# Slow to import, and of no use to most processes. A process that needs one imports it as usual.
NOT_PRELOADED = ("topicbus.__main__", "topicbus.pytest_plugin", "topicbus.testing", "topicbus.demo")
NOT_PRELOADED += ("topicbus_follower.voice.audio", "topicbus_follower.voice.models")  # They need an extra.
# The variables that are read on import. A forked process that has one set runs that module again.
READ_ON_IMPORT = {
    "TOPICBUS_CRASH_AT": "topicbus_shared.base.crash",
    "TOPICBUS_LIFELINE": "topicbus_shared.process.supervision",
    "TOPICBUS_STARTED": "topicbus_shared.process.supervision",
}
SERVER_VARIABLE = "TEST_WARM_SERVER"  # The path of the server's socket, for workers to inherit.
_MODULE = [sys.executable, "-P", "-m", "topicbus"]
_ENVIRONMENT_BYTES = 16_384
_NUMBER_BYTES = 16
_MAX_DESCRIPTORS = 16
_PR_SET_CHILD_SUBREAPER = 36


class Fork:
    """As much of `subprocess.Popen` as the tests and the product use. No stream can be `PIPE`."""

    def __init__(self, command, *, env, stdin, stdout, stderr, cwd=None, server_path=None):
        self.args = command
        self.returncode = None
        self._channel = socket.socket(socket.AF_UNIX)
        self._channel.connect(server_path or os.environ[SERVER_VARIABLE])
        self.pid = _ask(self._channel, command, env, cwd, {0: stdin, 1: stdout, 2: stderr})

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            self.returncode = _receive_number(self._channel)
            self._channel.close()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _ask(channel, command, env, cwd, files):
    """Sends a request, with `files` by the descriptors that they are to have. Returns the pid."""
    with open(os.devnull, "r+b", 0) as nothing:
        streams = [nothing if each == subprocess.DEVNULL else each for each in files.values()]
        descriptors = [each if isinstance(each, int) else each.fileno() for each in streams]
        socket.send_fds(channel, [b"."], descriptors)
    request = [list(map(os.fspath, command)), dict(env), os.fspath(cwd or os.getcwd()), list(files)]
    channel.sendall(json.dumps(request).encode() + b"\n")
    pid = _receive_number(channel)
    assert pid > 1, f"the fork failed before it could run {command}"  # That was an exit status.
    return pid


def _receive_number(channel):
    return int(channel.recv(_NUMBER_BYTES, socket.MSG_WAITALL))


def run_to_end(popen, command, stdin, timeout_s=60, **options):
    """As `subprocess.run`, with text streams, for a `popen` that may be `Fork`."""
    reading, writing = os.pipe()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = popen(command, stdin=reading, stdout=stdout, stderr=stderr, **options)
        os.close(reading)
        threading.Thread(target=_feed, args=(writing, stdin), daemon=True).start()
        try:
            status = process.wait(timeout_s)
        finally:
            process.kill()
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def _feed(pipe, text):
    with contextlib.suppress(BrokenPipeError), open(pipe, "w") as file:
        file.write(text)


@contextlib.contextmanager
def server(**variables):
    """Runs the server for this process and those that it starts. It also ends if this process is killed.

    One with further `variables`, such as LD_PRELOAD, serves only a `Fork` that is given the path yielded.
    """
    env = {"ROOM": "." * _ENVIRONMENT_BYTES, "LANG": "C.UTF-8", **variables}  # See _replace_environment.
    # Only this user can enter the directory. It is not in $TMPDIR, which may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp") as directory:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := f"{directory}/socket")
            listener.listen(128)
            process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(listener.fileno())],
                env=env,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # After Ctrl-C, the tests still need it to end their processes.
            )
        if not variables:
            os.environ[SERVER_VARIABLE] = path
        with process:
            yield path


def preload():
    for package in map(importlib.import_module, PACKAGES):
        _import_all(package)
    for library in LIBRARIES:
        importlib.import_module(library)
    keep_build()
    sys.modules["topicbus_protocol.envelope"].sign(b"key", [])  # OpenSSL sets itself up on first use.


def keep_build():
    """Stops this process from hashing the checkout's source again every few seconds. No test changes it."""
    importlib.import_module("topicbus_shared.process.build")._FRESH_S = float("inf")


def _import_all(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name not in NOT_PRELOADED:
            module = importlib.import_module(found.name)
            if found.ispkg:
                _import_all(module)


def _serve(listener):
    """Forks for each request, and passes on exit statuses. Returns only in a child, with its channel."""
    exits, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    channels = {}
    while True:
        ready = select.select([sys.stdin, listener, exits], [], [])[0]
        if sys.stdin in ready:  # It was closed: the test run is over.
            for pid in channels:
                os.kill(pid, signal.SIGKILL)
            os._exit(0)
        if exits in ready:
            exits.recv(4096)
            while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with channels.pop(ended[0]) as channel:
                    _send_number(channel, os.waitstatus_to_exitcode(ended[1]))
            continue
        channel, _ = listener.accept()
        if not (pid := os.fork()):
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (listener, exits, wakeup, *channels.values()):
                each.close()
            return channel
        channels[pid] = channel


def _send_number(channel, number):
    with contextlib.suppress(OSError):  # The client may be gone.
        channel.sendall(b"%*d" % (_NUMBER_BYTES, number))


def _set_up(channel):
    """Reads the request, and gives this child what `exec` and the interpreter's start would have given it."""
    sources = socket.recv_fds(channel, 1, _MAX_DESCRIPTORS)[1]
    with channel.makefile("rb") as lines:
        command, env, cwd, targets = json.loads(lines.readline())
    import_path = list(filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    is_another_build = any(os.path.isdir(f"{each}/topicbus") for each in import_path)
    if command[1:] == ["up"] and sys.platform == "linux" and not is_another_build:
        supervisor, server = socket.socketpair()
        if not os.fork():
            for descriptor in (channel.detach(), supervisor.detach(), *sources):
                os.close(descriptor)
            _set_up(_serve_supervisor(server))
            return
        server.close()
        _fork_children(supervisor)
    # Each moves out of the way first, since it may have a descriptor that another is to have.
    held, *sources = (_move_above(max(targets), each) for each in (channel.detach(), *sources))
    channel = socket.socket(fileno=held)
    for source, target in zip(sources, targets, strict=True):
        os.dup2(source, target)
        os.close(source)
    sys.stdin = sys.__stdin__ = _text_stream(0, "r", sys.stdin)
    sys.stdout = sys.__stdout__ = _text_stream(1, "w", sys.stdout)
    sys.stderr = sys.__stderr__ = _text_stream(2, "w", sys.stderr)
    os.chdir(cwd)
    _replace_environment(env)
    sys.argv, sys.orig_argv = command, [sys.executable, *command]
    sys.path[:0] = import_path
    # Only now does the client learn the pid, so it never sees a process that is half set up.
    _send_number(channel, os.getpid())
    channel.close()


def _move_above(highest, descriptor):
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD, highest + 1)
    os.close(descriptor)
    return moved


def _text_stream(descriptor, mode, old):
    """A new one, since the old one remembers whether the server's was a terminal and could seek."""
    by_line = descriptor == 2 or os.isatty(descriptor)
    return open(descriptor, mode, 1 if by_line else -1, old.encoding, old.errors, "\n", closefd=False)


def _replace_environment(env):
    """Also as other processes see it, which is how the product and the tests find what they started.

    They see the block of memory that `exec` filled, whatever `os.environ` says. The server's block starts
    with a long variable, to leave room for writing over it.
    """
    address = ctypes.POINTER(ctypes.c_void_p).in_dll(ctypes.CDLL(None), "environ")[0]
    os.environ.clear()
    os.environ.update(env)
    block = b"".join(b"%s=%s\0" % pair for pair in os.environb.items())
    assert len(block) < _ENVIRONMENT_BYTES
    ctypes.memmove(address, block.ljust(_ENVIRONMENT_BYTES, b"\0"), _ENVIRONMENT_BYTES)


def _fork_successors(server_path):
    """Has the server also fork each topicbus that this one starts in a new session, as a promoted leader."""
    usual = {"env", "stdin", "stdout", "stderr", "start_new_session"}

    class Popen(subprocess.Popen):
        def __new__(cls, args, *more, **options):
            if list(args[:4]) != _MODULE or more or options.keys() - {"cwd"} != usual:
                return super().__new__(cls)
            del options["start_new_session"]
            return Fork(args[3:], server_path=server_path, **options)

    subprocess.Popen = Popen


def _serve_supervisor(supervisor):
    """Makes an orphan for each channel that `up` sends, until `up` ends or restarts. Returns only in one."""
    os.setsid()
    with contextlib.suppress(ConnectionError):
        while channels := socket.recv_fds(supervisor, 1, 1)[1]:
            if not (parent := os.fork()):
                if os.fork():
                    os._exit(0)
                os.setsid()
                supervisor.close()
                return socket.socket(fileno=channels[0])
            os.close(channels[0])
            os.waitpid(parent, 0)
            supervisor.send(b".")
    os._exit(0)


def _fork_children(server):
    """Has `up` get each child from its own server, by adopting orphans for the moment that this takes."""
    usual = {"cwd", "env", "stdin", "stderr", "start_new_session", "pass_fds"}
    start_as_usual, prctl = subprocess.Popen, ctypes.CDLL(None).prctl

    def start(command, *, cwd, env, stdin, stderr, start_new_session, pass_fds):
        os.listdir(cwd)  # Raises what `Popen` would for a directory that is missing.
        channel, other_end = socket.socketpair()
        with channel:
            with other_end:
                prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                socket.send_fds(server, [b"."], [other_end.fileno()])
                server.recv(1)
                prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
            files = {0: stdin, 1: 1, 2: stderr} | {each: each for each in pass_fds}
            return types.SimpleNamespace(pid=_ask(channel, command, env, cwd, files))

    class Popen(start_as_usual):
        def __new__(cls, args, *more, **options):
            if list(args[:4]) == _MODULE and not more and options.keys() == usual:
                return start(args[3:], **options)
            return super().__new__(cls, args, *more, **options)

    subprocess.Popen = Popen


def _import_again(module):
    """Also renews the constants that other modules have imported from it."""
    before = vars(module).copy()
    importlib.reload(module)
    for name, value in vars(module).items():
        if name.isupper() and not name.startswith("_") and value != before[name]:
            for other_name, other in sys.modules.items():
                if other_name.startswith("topicbus") and name in vars(other):
                    setattr(other, name, value)


def _run_command():
    """Runs the command, and returns the exit status that the interpreter would give."""
    try:
        for variable, module in READ_ON_IMPORT.items():
            if variable in os.environ:
                _import_again(sys.modules[module])
        if step := os.environ.get("TEST_LAG"):
            importlib.import_module("lag").slow_process(step, sys.argv)
        if os.environ.get("TEST_SHORT_INTERVALS"):
            importlib.import_module("short_intervals").allow()
        if os.environ.get("TEST_HIDE_ENVIRONMENTS"):
            importlib.import_module("hidden_environments").emulate()
        sys.exit(sys.modules["topicbus.cli"].main())
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or 0
        print(end.code, file=sys.stderr)
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        if isinstance(error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
    return 1


def _exit(status):
    """Does what the interpreter does at its end, but for freeing every module, which is slow."""
    threading._shutdown()
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = 120
    os._exit(status)


if __name__ == "__main__":
    gc.disable()
    listener = socket.socket(fileno=int(sys.argv[1]))
    if listener in select.select([sys.stdin, listener], [], [])[0]:  # Some runs start no process at all.
        preload()
    gc.freeze()  # Or a child's first collection would write to every page that it shares, and so copy it.
    gc.enable()
    _fork_successors(listener.getsockname())
    _set_up(_serve(listener))
    _exit(_run_command())
