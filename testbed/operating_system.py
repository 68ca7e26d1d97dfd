"""The check for an unsupported operating system."""

import platform

from testbed.errors import InputError


def validate_operating_system() -> None:
    if platform.system() == "Windows":
        raise InputError(
            "Windows is not supported: the testbed needs POSIX signals and process sessions. "
            "Run it on Linux, for example under WSL 2."
        )
