"""Launch the pickled plan, launcher and placement that a test wrote."""

import os
import pickle
import sys
from pathlib import Path

from train.launch import launch

os.environ["LAUNCHER_PID"] = str(os.getpid())
launch(*pickle.loads(Path(sys.argv[1]).read_bytes()), cores=1)
