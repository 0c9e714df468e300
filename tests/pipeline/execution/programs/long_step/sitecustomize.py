"""Makes one step of a run last as long as a test likes, in every Python that has this on its path.

The step after the one in the file $LONG_STEP waits until that file changes. Meanwhile each rank
leaves a file beside it, and another once it has been asked to stop.
"""

import os
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path


def _wait(step, stop):
    path = Path(os.environ["LONG_STEP"])
    while path.read_text() == str(step):
        state = "stopping" if stop.is_set() else "waiting"
        path.with_name(f"{state}-{step}-{os.environ.get('RANK', 0)}").touch()
        time.sleep(0.2)


class _Finder:
    """Patches the module as it is imported, so that processes which do not train stay light."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "train.stepper":
            return None
        spec = PathFinder.find_spec(name, path, target)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            advance = module.Stepper.advance
            module.Stepper.advance = lambda own, stop: _wait(own.step, stop) or advance(own, stop)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _Finder)
