"""An S3 server and a Delta table, through Spark's own connectors. Run with scripts/storage-test."""

import json
import os
import subprocess
import sys
import uuid

import psutil
import pytest
from cluster import ROOT, SPARK_HOME, free_port, kill_tree, wait_for_port

from support import Saved, planted, write

KEY, SECRET = "drill", uuid.uuid4().hex


@pytest.fixture
def s3(tmp_path):
    """The settings that reach a new SeaweedFS on loopback."""
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{name}.port{kind}": free_port() for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = [
        "weed",
        "server",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-dir={tmp_path}",
        "-s3",
        f"-s3.config={tmp_path}/s3.json",
    ]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    with open(tmp_path / "weed.log", "w") as log:
        server = psutil.Popen(
            [*command, *(f"-{name}={port}" for name, port in ports.items())], stdout=log, stderr=log, cwd=tmp_path
        )
    try:
        wait_for_port(ports["s3.port"])
        master = f"-master=127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
        subprocess.run(
            ["weed", "shell", master], input="s3.bucket.create -name drill\n", text=True, check=True, timeout=60
        )
        hadoop = next((SPARK_HOME / "jars").glob("hadoop-client-api-*")).stem.rpartition("-")[2]
        settings = {
            "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
            "endpoint.region": "us-east-1",
            "path.style.access": "true",
            "access.key": KEY,
            "secret.key": SECRET,
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        }
        yield [
            f"spark.jars.packages=org.apache.hadoop:hadoop-aws:{hadoop}",
            *(f"spark.hadoop.fs.s3a.{k}={v}" for k, v in settings.items()),
        ]
    finally:
        kill_tree(server)


def test_the_stores_tests_pass_on_s3(s3):
    env = os.environ | {"MFSPARK_TEST_STORE": "s3a://drill", "MFSPARK_TEST_CONF": " ".join(s3)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", ROOT / "tests/test_store.py"], env=env, check=True)


def test_rows_deleted_from_a_delta_table_stay_deleted(tmp_path):
    source, table = write(planted()[0], tmp_path / "in.parquet"), tmp_path / "delta"
    (script := tmp_path / "delete.py").write_text(
        "import sys; from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.getOrCreate()\n"
        "spark.read.parquet(sys.argv[1]).write.format('delta').save(sys.argv[2])\n"
        "spark.sql(f'DELETE FROM delta.`{sys.argv[2]}` WHERE `user` < 20')\n"
    )
    submit = [SPARK_HOME / "bin/spark-submit", "--packages", "io.delta:delta-spark_4.3_2.13:4.5.0"]
    submit += ["--exclude-packages", "io.unitycatalog:unitycatalog-client,io.unitycatalog:unitycatalog-hadoop"]
    submit += [
        "--conf",
        "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension",
        "--conf",
        "spark.databricks.delta.snapshotPartitions=2",
    ]
    submit += ["--conf", "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog"]
    subprocess.run([*submit, script, source, table], check=True, cwd=tmp_path)
    subprocess.run(
        [*submit, ROOT / "jobs/als.py", "--input", table, "--output", tmp_path / "model", "--rank", "3"],
        check=True,
        cwd=tmp_path,
    )
    assert Saved.at(tmp_path / "model").users["id"].tolist() == list(range(20, 120))
