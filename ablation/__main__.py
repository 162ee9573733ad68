import sys
from pathlib import Path

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a user's own analysis.py would hide our package.
    if sys.path[0] == str(Path.cwd()) and Path.cwd() != Path(__file__).resolve().parents[1]:
        sys.path.append(sys.path.pop(0))

    from ablation.cli import main

    main()
