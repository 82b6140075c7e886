"""spark-submit jobs/split.py --help"""

from mfspark.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main("split"))
