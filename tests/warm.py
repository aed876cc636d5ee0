"""Saves a program its imports, which take longer than most tests' commands run.

`python warm.py serve SOCKET MODULE...` imports the modules once, and forks to run the first one's
`main` for each command. `python warm.py ask SOCKET WORDS...` hands it the words, the folder, the
variables, the host's name and the streams.
"""

import json
import os
import socket
import sys

CLONE_NEWUTS = 0x04000000


def serve(address, modules):
    import importlib
    import signal

    program, *_ = map(importlib.import_module, modules)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            connection, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return run(program.main, connection)
            connection.close()


def run(main, connection):
    import ctypes

    request, streams, *_ = socket.recv_fds(connection, 2**16, 3)
    folder, variables, host, sys.argv[1:] = json.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.update(variables)
    if host != socket.gethostname():
        assert not ctypes.CDLL(None).unshare(CLONE_NEWUTS)
        socket.sethostname(host)
    try:
        code = main()
    except SystemExit as stop:
        code = stop.code
    sys.stdout.flush()
    connection.send(bytes([code or 0]))


def ask(address, words):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        request = json.dumps([os.getcwd(), dict(os.environ), socket.gethostname(), words])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        # A crash sends no exit code.
        return (server.recv(1) or b"\1")[0]


if __name__ == "__main__":
    role, address, *words = sys.argv[1:]
    sys.exit(serve(address, words) if role == "serve" else ask(address, words))
