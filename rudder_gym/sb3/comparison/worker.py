"""One run in a process of its own: reads a pickled job from its parent, and writes the outcome.

Unlike `multiprocessing`, this does not import the user's script again, and takes lambdas.
"""

import json
import pickle
import sys
import traceback
from pathlib import Path

if __name__ == "__main__":
    try:
        outcome = pickle.load(sys.stdin.buffer)()
    except Exception as error:
        traceback.print_exc()
        outcome = {"error": f"{type(error).__name__}: {error}"}
    Path(sys.argv[1]).write_text(json.dumps(outcome), encoding="utf-8")
