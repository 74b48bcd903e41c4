"""The `opdiff` program. It takes over the signals first, since Ctrl-C may come during any import."""

import os
import signal
import sys


def _start_fork_server() -> None:
    """It has as much to import as this process, and the longer way to go. The command reports any error."""
    from contextlib import suppress

    from opdiff.engine import forkserver

    with suppress(OSError):
        forkserver.shared()


def main() -> int:
    if sys.platform == "win32":
        from opdiff import UNSUPPORTED_SYSTEM

        print(f"opdiff: {UNSUPPORTED_SYSTEM}", file=sys.stderr)
        return 2
    interrupted = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        # An extension module that is interrupted while it loads prints the error, and raises another.
        sys.excepthook = lambda *error: None
        raise KeyboardInterrupt

    def on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        # Python drops what a finalizer or an import's callback raises, so the signal is sent again.
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        else:
            sys.__unraisablehook__(unraisable)

    # A CI server cancels a job with SIGTERM, and its finished results are worth keeping too.
    stopping = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
        if signal.getsignal(number) is not signal.SIG_IGN
    ]
    try:
        for number in stopping:
            signal.signal(number, interrupt)
        sys.unraisablehook = on_unraisable
        # OpenBLAS's threads would spin beside the workers.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        # A closed stream must first be replaced, or the server would get its descriptor.
        if sys.argv[1:2] == ["run"] and sys.stdin and sys.stdout and sys.stderr:
            _start_fork_server()
        from opdiff.cli.main import program

        status = program()
    except BaseException as error:
        if isinstance(error, SystemExit):
            raise
        # Python's own status would be 1, which means a finding.
        sys.excepthook(*sys.exc_info())
        status = 3
    for number in stopping:
        signal.signal(number, signal.SIG_IGN)
    return 130 if interrupted else status


if __name__ == "__main__":
    sys.exit(main())
