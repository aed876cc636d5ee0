"""Saves each of the manual's commands its imports, which take longer than most of them run.

`python warm.py serve SOCKET` imports the installed placer once, and forks for each command.
`python warm.py ask SOCKET WORDS...` hands it the words, the folder, the variables and the streams.
"""

import json
import os
import socket
import sys


def serve(address):
    import importlib
    import signal

    for name in ("placer.cli.app", "placer.cli.loading", "placer.report.pages.writing", "numba"):
        importlib.import_module(name)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            connection, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()


def run(connection):
    from placer.cli.main import main

    request, streams, *_ = socket.recv_fds(connection, 2**16, 3)
    folder, variables, sys.argv[1:] = json.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.update(variables)
    try:
        main()
    except SystemExit as stop:
        sys.stdout.flush()
        connection.send(bytes([stop.code or 0]))


def ask(address, words):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        request = json.dumps([os.getcwd(), dict(os.environ), words])
        socket.send_fds(server, [request.encode()], [0, 1, 2])
        # A crash sends no exit code.
        return (server.recv(1) or b"\1")[0]


if __name__ == "__main__":
    role, address, *words = sys.argv[1:]
    sys.exit(run(serve(address)) if role == "serve" else ask(address, words))
