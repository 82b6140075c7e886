"""spark-submit jobs/pca.py --help"""

from mfspark.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main("pca"))
