"""`python -m rollcage` is the `rollcage` command, for a machine that has no Node of its own."""

import os
import sys

from ._command import find_command
from .errors import RollcageError

if __name__ == "__main__":
    try:
        command = [*find_command(), *sys.argv[1:]]
        os.execvp(command[0], command)
    except (RollcageError, OSError) as error:
        sys.exit(f"rollcage: {error}")
