import sys

from simnet.cli import run_command
from simnet.vqa import main

run_command(main, sys.argv[1:])
