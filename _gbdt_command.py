"""The ``gbdt`` command. It is outside the package so that it can act before that is imported."""

import signal


def main() -> int:
    # There is nothing to tidy yet, so Ctrl-C may end the process at once, with no traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from gbdt import cli

    signal.signal(signal.SIGINT, handler)
    return cli.main()
